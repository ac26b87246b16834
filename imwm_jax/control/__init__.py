"""Controllers: what to do at each environment step."""
