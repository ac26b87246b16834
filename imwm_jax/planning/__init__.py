"""Planners: a rollout, a cost and a solver put together."""
