"""IMWM's oracle study: one search on the predictor, and the same search on the simulator."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.core import keys, trees
from imwm_jax.envs.base import Env
from imwm_jax.models.encoder import Encoder
from imwm_jax.planning.planner import Planner
from imwm_jax.planning.simulated import observe, reaches, simulate, simulated
from imwm_jax.runtime.pairs import Pairs
from imwm_jax.runtime.progress import progress
from imwm_jax.runtime.scoring import rate


def oracle_study(
    env: Env, encoder: Encoder, planner: Planner, pairs: Pairs, key: jax.Array
) -> dict[str, Any]:
    """Plays one whole plan from each start, with no second try."""
    count, rows = len(pairs.start), []
    with progress("oracle study", count, "episode") as bar:
        for number, episode_key in enumerate(keys.numbered(key, np.arange(count))):
            pair = trees.take(pairs, number)
            rows.append(jax.device_get(_study(env, encoder, planner, pair, episode_key)))
            bar.update()
    learned, true, found, ranks = map(np.array, zip(*rows, strict=True))
    return {
        "samples": planner.solver.samples,
        "rollouts": planner.rollouts,
        "predictor": rate(learned),
        "simulator": rate(true),
        "any_candidate": rate(found | true),
        "failures_with_no_candidate": int((~true & ~found).sum()),
        "ranks_in_other_failures": sorted(ranks[~true & found].tolist()),
    }


@jax.jit
def _study(env: Env, encoder: Encoder, planner: Planner, pair: Pairs, key: jax.Array) -> tuple:
    start, goal = env.from_vector(pair.start), env.from_vector(pair.goal)
    learned = planner(key, observe(env, encoder, start), observe(env, encoder, goal))
    true, terms = simulated(planner, env, encoder).survey(key, start, goal)
    plans = jnp.stack([learned.actions, true.actions])
    outcomes = jax.vmap(lambda actions: reaches(env, simulate(env, start, actions), goal))(plans)
    costs, reached = terms["distance"], terms["reached"] > 0
    rank = 1 + jnp.sum(costs < costs.min(where=reached, initial=jnp.inf))
    return *outcomes, reached.any(), rank
