"""What users call: agents, and the jobs that train and evaluate them."""
