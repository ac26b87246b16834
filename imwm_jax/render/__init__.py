"""Rendering in plain JAX, so that frames never leave the device."""
