"""Ways to choose a push at a table of glasses with a planner."""

import jax
import jax.numpy as jnp

from imwm_jax.control.pushers import Random
from imwm_jax.core.trees import Node
from imwm_jax.envs.tableware import SLOTS, Table
from imwm_jax.models.pushes import aimed
from imwm_jax.planning.planner import Planner
from imwm_jax.solvers.loop import Plan


class Pusher(Node):
    """Plans a push at each glass that may be pushed, and takes the best."""

    planner: Planner

    def __call__(self, key: jax.Array, table: Table, allowed: jax.Array) -> tuple[jax.Array, Plan]:
        return self.among(jnp.arange(SLOTS), key, table, allowed)

    def among(
        self, glasses: jax.Array, key: jax.Array, table: Table, allowed: jax.Array
    ) -> tuple[jax.Array, Plan]:
        options = jax.vmap(aimed, (None, 0))(table, glasses)
        best, plan = self.planner.choose(key, options, mask=jnp.asarray(allowed)[glasses])
        return glasses[best], plan


class Explorer(Node):
    """Collects data: a quick and bold search at two of the glasses, or sometimes a random push.

    It also makes the pushes that are vetoed least, to learn where the vetoes were right.
    """

    pusher: Pusher

    def __call__(self, key: jax.Array, table: Table, allowed: jax.Array) -> tuple[jax.Array, Plan]:
        key, pick_key, random_key, coin_key = jax.random.split(key, 4)
        two = jax.lax.top_k(jax.random.uniform(pick_key, (SLOTS,)) + allowed, 2)[1]
        glass, plan = self.pusher.among(two, key, table, allowed)
        planned = glass, Plan(plan.actions, plan.cost, allowed.any())
        random = Random()(random_key, table, allowed)
        return jax.lax.cond(jax.random.bernoulli(coin_key, 0.1), lambda: random, lambda: planned)
