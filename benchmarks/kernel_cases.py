"""Random inputs for the fused operations."""

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.core.trees import PyTree
from imwm_jax.ops import fused, packing
from imwm_jax.ops.attention import AttentionWeights
from imwm_jax.ops.dispatch import Operation
from imwm_jax.ops.mlp import MlpWeights
from imwm_jax.ops.normalization import ModulationWeights


def make_cases(
    row_count: int, width: int = 192, hidden_size: int = 2048, head_count: int = 16
) -> dict[str, tuple[Operation, PyTree, PyTree]]:
    """Returns each operation with its weights and inputs. The default sizes are LeWM's."""
    rng = np.random.default_rng(0)

    def draw(*shape: int, dtype: jnp.dtype = jnp.float32, std: float = 1.0) -> jax.Array:
        return jnp.asarray((std * rng.normal(size=shape)).astype(dtype))

    def draw_kernel(*shape: int) -> jax.Array:
        return draw(*shape, dtype=jnp.bfloat16, std=shape[0] ** -0.5)

    modulation = ModulationWeights(
        draw_kernel(width, 3 * width), draw(3 * width, std=0.3), draw(width), draw(width)
    )
    up, down = draw_kernel(width, hidden_size), draw_kernel(hidden_size, width)
    mlp = MlpWeights(up, draw(hidden_size), down, draw(width))
    projections = [draw_kernel(width, head_count, 64) for _ in range(3)]
    attention = AttentionWeights(*projections, draw_kernel(64 * head_count, width), draw(width))
    x = draw(row_count, width)
    condition, *past = (draw(row_count, width, dtype=jnp.bfloat16) for _ in range(3))

    mlp_branch = modulation, mlp, jax.jit(packing.pack_mlp_branch)(modulation, mlp)
    branch = modulation, attention, jax.jit(packing.pack_attention_branch)(modulation, attention)
    return {
        "mlp": (fused.apply_mlp, (mlp, jax.jit(packing.pack_mlp)(mlp)), x),
        "mlp_branch": (fused.apply_mlp_branch, mlp_branch, (x, condition)),
    } | {
        f"attention_branch_{n + 1}": (
            fused.apply_attention_branch,
            branch,
            (x, condition, past[:n]),
        )
        for n in range(3)
    }
