"""Learned models, each beside its loss."""
