"""Ways to choose a push at a table of glasses with no learned model."""

import jax
import jax.numpy as jnp

from imwm_jax.core.trees import Node
from imwm_jax.envs import tableware
from imwm_jax.envs.tableware import HIGH, LOW, SLOTS, Table
from imwm_jax.solvers.loop import Plan

SPARE = 0.004  # More room than racking needs, since a push never ends quite where it should.
HEADINGS = 72


def missing_room(table: Table) -> jax.Array:
    """Adds up how far the glasses are from having room, and from standing in the zone."""
    lacking = jnp.maximum(SPARE - table.room(), 0) + jnp.maximum(
        tableware.outside(table.centres), 0
    )
    return jnp.where(table.present, lacking, 0.0).sum()


class Noop(Node):
    def __call__(self, key: jax.Array, table: Table, allowed: jax.Array) -> tuple[jax.Array, Plan]:
        never = {"never pushes": jnp.float32(1)}
        return jnp.int32(0), Plan(jnp.zeros((1, 3)), jnp.float32(0), jnp.zeros((), bool), never)


class Random(Node):
    """Any push at any glass that is left."""

    def __call__(self, key: jax.Array, table: Table, allowed: jax.Array) -> tuple[jax.Array, Plan]:
        glass_key, push_key = jax.random.split(key)
        push = jax.random.uniform(push_key, (1, 3), minval=LOW, maxval=HIGH)
        glass = jax.random.categorical(glass_key, jnp.where(allowed, 0.0, -jnp.inf))
        return glass, Plan(push, jnp.float32(0), allowed.any())


class Nudge(Node):
    """Pushes through a glass's centre by a fixed travel, as if it slid straight and alone.

    It takes the glass and the heading that would leave the least room missing.

    Attributes:
        travel: [4] for each kind of glass.
        reluctance: [4] added to the missing room, for kinds that are better left alone.
        berth: how far the glass must pass from the others; below 0 it may brush them.
        margin: more room for the jaw to come down, against the camera's noise.
    """

    travel: jax.Array
    reluctance: jax.Array
    berth: jax.Array
    margin: jax.Array

    def __call__(self, key: jax.Array, table: Table, allowed: jax.Array) -> tuple[jax.Array, Plan]:
        glasses, turns = jnp.divmod(jnp.arange(SLOTS * HEADINGS), HEADINGS)
        headings = LOW[0] + 2 * jnp.pi * turns / HEADINGS
        plans = jax.vmap(self._plan, (None, 0, 0))(table, glasses, headings)
        best = jnp.lexsort((plans.cost, ~plans.feasible, ~allowed[glasses]))[0]
        return glasses[best], jax.tree.map(lambda x: x[best], plans)

    def _plan(self, table: Table, glass: jax.Array, heading: jax.Array) -> Plan:
        centre, slide = table.centres[glass], self.travel[table.kinds[glass]]
        push = jnp.stack([heading, 0.0, slide])
        end = centre + tableware.turned(jnp.stack([slide, 0.0]), heading)
        along, left = tableware.turned(table.centres - centre, -heading).T
        gaps = jnp.hypot(along - jnp.clip(along, 0, slide), left) - table.radii - table.radii[glass]
        ahead = table.present & (jnp.arange(SLOTS) != glass) & (along > 0)
        vetoes = {
            "jaw": tableware.hindrance(table, glass, push) + self.margin,
            "zone": tableware.outside(end) + 0.005,
            "neighbour": self.berth - jnp.where(ahead, gaps, 1.0).min(),
        }
        cost = missing_room(table.replace(centres=table.centres.at[glass].set(end)))
        cost += self.reluctance[table.kinds[glass]]
        return Plan(push[None], cost, jnp.stack(list(vetoes.values())).max() <= 0, vetoes)
