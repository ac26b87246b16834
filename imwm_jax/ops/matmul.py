"""Matmul and GELU in the precision of the weights. Activations stay in float32."""

import functools

import jax
import jax.numpy as jnp

# The normal distribution function is 0.5 plus an odd polynomial with these coefficients, up to
# CDF_LIMIT. GELU is then within 0.0013.
CDF_LIMIT = 3.375
CDF_COEFFICIENTS = (9.6467839e-6, -3.9078240e-4, 6.4936408e-3, -0.059062726, 0.39352249)


def matmul(x: jax.Array, kernel: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    """Returns x [..., I] @ kernel [I, O] + bias [O] as float32, computed in `kernel.dtype`."""
    if kernel.dtype != jnp.bfloat16:
        return _multiply(x, kernel, bias, jnp.float32)
    # An accelerator is bound by memory traffic, so its matmuls also write bfloat16.
    on_accelerator = functools.partial(_multiply, output_dtype=jnp.bfloat16)
    return jax.lax.platform_dependent(x, kernel, bias, cpu=_multiply_on_cpu, default=on_accelerator)


def gelu(x: jax.Array, dtype: jnp.dtype) -> jax.Array:
    """Applies GELU before a matmul in `dtype`: exactly, unless that is bfloat16."""
    if dtype != jnp.bfloat16:  # `jax.nn.gelu` would call erfc, which is several times slower.
        return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))
    return jax.lax.platform_dependent(x, cpu=_apply_polynomial_gelu, default=_apply_tanh_gelu)


def _multiply(
    x: jax.Array, kernel: jax.Array, bias: jax.Array | None, output_dtype: jnp.dtype
) -> jax.Array:
    output = jnp.matmul(x.astype(kernel.dtype), kernel, preferred_element_type=output_dtype)
    if bias is not None:
        output += bias.astype(output_dtype)
    return output.astype(jnp.float32)


def _multiply_on_cpu(x: jax.Array, kernel: jax.Array, bias: jax.Array | None) -> jax.Array:
    """A CPU's bfloat16 matmuls are fast only when they write float32."""
    rounded = _round_to_bfloat16(x) if x.dtype == jnp.float32 else x
    return _multiply(rounded, kernel, bias, jnp.float32)


@jax.custom_jvp
def _round_to_bfloat16(x: jax.Array) -> jax.Array:
    """Rounds ties away from 0. On a CPU, ties to even make a rollout 10% slower."""
    bits = jax.lax.bitcast_convert_type(x, jnp.uint32) + 0x8000
    return jax.lax.bitcast_convert_type((bits >> 16).astype(jnp.uint16), jnp.bfloat16)


_round_to_bfloat16.defjvps(lambda tangent, *_: tangent.astype(jnp.bfloat16))


def _apply_polynomial_gelu(x: jax.Array) -> jax.Array:
    clipped = jnp.clip(x, -CDF_LIMIT, CDF_LIMIT)
    return x * (0.5 + clipped * jnp.polyval(jnp.float32(CDF_COEFFICIENTS), clipped * clipped))


def _apply_tanh_gelu(x: jax.Array) -> jax.Array:
    """cuBLAS can apply this form as it writes the preceding matmul's output."""
    return jax.nn.gelu(x.astype(jnp.bfloat16)).astype(x.dtype)
