"""The cases in evosax, whose SimpleES is CEM once it refits its deviation fully."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from evosax.algorithms import SimpleES

from benchmarks import inputs
from benchmarks.cases import Case, Contender, Setting
from benchmarks.with_imwm import toy_step, toy_weights


def cost(weights: list | None, start: jax.Array, actions: jax.Array) -> jax.Array:
    def advance(state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = toy_step(weights, state, action)
        return state, inputs.toy_cost(state, action)

    return jax.lax.scan(advance, start, jnp.clip(actions, -inputs.LIMIT, inputs.LIMIT))[1].sum()


costs = jax.jit(jax.vmap(cost, (None, None, 0)))


def build(case: Case, setting: Setting, folder: Path) -> Contender:
    rest, weights = jnp.zeros(inputs.action_shape(case)), toy_weights(case)
    strategy = SimpleES(case.candidates, rest)
    strategy.elite_ratio = 0.1
    params = strategy.default_params.replace(std_init=inputs.LIMIT, c_std=1.0)

    def solve(weights: list | None, key: jax.Array, start: jax.Array) -> jax.Array:
        def generation(state: object, key: jax.Array) -> tuple:
            population, state = strategy.ask(key, state, params)
            fitness = costs(weights, start, population)
            return strategy.tell(key, population, fitness, state, params)[0], None

        state = strategy.init(key, rest, params)
        state, _ = jax.lax.scan(generation, state, jax.random.split(key, case.iterations))
        return strategy.get_mean(state)

    # One key for all problems, as in `planner.batch`: the noise is then drawn once.
    solve_all, key = jax.jit(jax.vmap(solve, (None, None, 0))), jax.random.key(0)
    starts = jax.device_put(inputs.problems(case)[0])
    return Contender(
        run=lambda: np.asarray(solve_all(weights, key, starts)),
        costs=lambda candidates: np.asarray(costs(weights, starts[0], candidates)),
    )
