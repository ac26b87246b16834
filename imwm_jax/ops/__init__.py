"""Matmul, MLP and attention: one plain JAX definition each, and kernels chosen by platform."""
