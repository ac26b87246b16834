"""One launcher for each table of results."""
