"""Plans of subgoals, by a search over a diffusion model's noise. Costs are in typical leaps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from imwm_jax.core.rewriting import vectorisable
from imwm_jax.core.trees import Node, as_pytree
from imwm_jax.costs import Distance
from imwm_jax.planning.custom import make_planner
from imwm_jax.planning.planner import Planner
from imwm_jax.planning.stepping import StepRollout
from imwm_jax.solvers import Solver

VISITS = 80
# A weaker penalty lets the search find noise that leaps through walls.
PENALTY = 5.0
RADIUS = 1.0  # Of free noise, beyond its typical length.
DELAY = 0.03  # What each subgoal before the nearest costs.


class Aim(Node):
    """The goal [D] of the search, and the latents [VISITS, D] that it has started from so far."""

    goal: jax.Array
    visited: jax.Array

    @classmethod
    def fresh(cls, goal: jax.Array) -> "Aim":
        return cls(goal, jnp.full((VISITS, len(goal)), 1e9, jnp.float32))


class Terminal(Node):
    """ID-WM's cost: the squared distance of the last subgoal."""

    leap: jax.Array

    def __call__(self, subgoals: jax.Array, noise: jax.Array, aim: Aim) -> jax.Array:
        return Distance("terminal")(subgoals, noise, aim.goal) / self.leap**2 + _prior(noise)


class Nearest(Node):
    """The distance, with `weights` [D], where the subgoals come nearest to the goal."""

    leap: jax.Array
    weights: jax.Array

    def __call__(self, subgoals: jax.Array, noise: jax.Array, aim: Aim) -> jax.Array:
        gaps = jnp.linalg.norm(self.weights * (subgoals - aim.goal), axis=1) / self.leap
        # Each visit makes a place less attractive, which leads out of a dead end beside the goal.
        apart = sum((subgoals[:, None, i] - x) ** 2 for i, x in enumerate(aim.visited.T))
        stale = jax.nn.relu(1 - apart / self.leap**2).sum(axis=1)
        return jnp.min(gaps + stale + DELAY * jnp.arange(len(gaps))) + _prior(noise)


def _prior(noise: jax.Array) -> jax.Array:
    excess = jnp.linalg.norm(noise, axis=1) - noise.shape[1] ** 0.5 - RADIUS
    return PENALTY * jnp.sum(jax.nn.relu(excess) ** 2)


def noise_planner(step: Callable, cost: Callable, count: int, size: int, solver: Solver) -> Planner:
    """Plans the noise [count, size] of a chain of `step(latent, noise) -> latent`."""
    high = jnp.full(size, jnp.inf)
    step, cost = (Partial(vectorisable, as_pytree("function", x)) for x in (step, cost))
    planner = make_planner(step, cost, horizon=count, low=-high, high=high, solver=solver)
    # The search centres on the prior. What is left of the last plan is only a candidate.
    centre = Partial(_centre, planner.space.rest(count))
    rollout = StepRollout(step, block=1, precision=None)  # A network keeps JAX's default.
    return planner.replace(rollout=rollout, seeders=(centre,), prepare=Partial(_aimed))


def _centre(zeros: jax.Array, start: jax.Array, aim: Aim) -> jax.Array:
    return zeros[None]


def _aimed(key: jax.Array, start: jax.Array, goal: Aim | jax.Array) -> tuple[jax.Array, Aim]:
    return start, goal if isinstance(goal, Aim) else Aim.fresh(goal)
