"""One decision of `veto` at a table of glasses, against its matrix products alone.

python -m benchmarks.decision --out=runs/decision.json
"""

import functools
import statistics

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags

from benchmarks.measure import new_file, timings
from imwm_jax.core.glasses_config import GlassesConfig
from imwm_jax.envs import tableware
from imwm_jax.methods import glasses
from imwm_jax.models.pushes import initial
from imwm_jax.runtime import machine

WIDTHS = flags.DEFINE_list("widths", "128,256", "Of the members: ours, and the published one.")
SECONDS = flags.DEFINE_float("seconds", 4.0, "Spent on each timing.")
OUT = flags.DEFINE_string("out", None, "A new JSON file.", required=True)
GLASSES, COPIES, CANDIDATES = 4, 5, 1500


def products(kernels: list[jax.Array], inputs: jax.Array) -> jax.Array:
    """Takes each block of `inputs` through each member's `kernels`, and does nothing else."""

    def block(x: jax.Array) -> jax.Array:
        return jax.lax.map(lambda layers: functools.reduce(jnp.matmul, layers, x), kernels)

    return jax.lax.map(block, inputs)


def measure(width: int) -> dict:
    key, table = jax.random.key(0), tableware.lay(np.random.default_rng(0))
    ensemble = initial(GlassesConfig(member_width=width), key)
    kernels = [x for x in jax.tree.leaves(ensemble) if x.ndim == 3]
    rows = GLASSES * COPIES * CANDIDATES

    def seconds(function: object, *arguments: object) -> float:
        compiled = jax.jit(function).lower(*arguments).compile()
        calls = timings(lambda: jax.block_until_ready(compiled(*arguments)), SECONDS.value)
        return statistics.median(calls)

    # The products get the best of several block sizes.
    blocks = [np.ones((rows // n, n, kernels[0].shape[1]), np.float32) for n in (300, 1500, 7500)]
    alone = min(seconds(products, kernels, jax.device_put(x)) for x in blocks)
    veto, allowed = glasses.policy(ensemble, "veto"), np.arange(tableware.SLOTS) < GLASSES
    whole = seconds(type(veto).__call__, veto, key, table, allowed)
    return {
        "flops": 2 * rows * sum(kernel.size for kernel in kernels),
        "product_seconds": alone,
        "decision_seconds": whole,
        "ratio": whole / alone,
    }


def main(_: list[str]) -> None:
    with new_file(OUT.value) as results:
        results |= {"machine": machine.describe(), "glasses": GLASSES}
        for width in WIDTHS.value:
            results[width] = measure(int(width))
            print(width, results[width])


if __name__ == "__main__":
    app.run(main)
