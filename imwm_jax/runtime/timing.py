"""Planning time, measured apart from simulation, rendering, encoding and compilation."""

import math
import statistics
import time

import jax

from imwm_jax.control.mpc import MPC
from imwm_jax.runtime.pairs import Pairs

REPEATS = 5


def plan_seconds(mpc: MPC, features: Pairs, looped: bool = False, seconds: float = 2.0) -> float:
    """Returns one episode's share of one plan for all `features` together.

    A plan's work is fixed by its shapes, so the first plan's time stands for all of them. If
    `looped`, plans are timed inside a compiled loop. That suits only a planner that draws all its
    seeds, since the compiler would make the others once.
    """
    compiled = _replan.lower(mpc, features, 1 if looped else None).compile()

    def timed(plans: int) -> float:
        began = time.perf_counter()
        jax.block_until_ready(compiled(mpc, features, plans if looped else None))
        return time.perf_counter() - began

    # The first call is slow. Sized by it, a loop would be too short to hide the cost of a call.
    plans = math.ceil(seconds / REPEATS / min(timed(1), timed(1))) if looped else 1
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < seconds:
        times.append(timed(plans))
    return statistics.median(times) / plans / len(jax.tree.leaves(features)[0])


@jax.jit
def _replan(mpc: MPC, features: Pairs, plans: jax.Array | None) -> jax.Array:
    def replan(key: jax.Array, pair: Pairs) -> jax.Array:
        return mpc.replan(key, mpc.init(), pair.start, pair.goal).actions

    def batch(number: jax.Array | int) -> jax.Array:
        keys = jax.random.split(jax.random.key(number), len(jax.tree.leaves(features)[0]))
        return jax.vmap(replan)(keys, features)

    if plans is None:
        return batch(0)
    return jax.lax.fori_loop(0, plans, lambda i, total: total + batch(i).sum(), 0.0)
