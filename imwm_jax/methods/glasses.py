"""The planners that push glasses apart with an ensemble."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from imwm_jax.control import push_terms
from imwm_jax.control.learned_pushers import Explorer, Pusher
from imwm_jax.control.pushers import Noop, Nudge, Random
from imwm_jax.core.actions import action_space
from imwm_jax.core.ensemble import Ensemble
from imwm_jax.core.errors import lookup
from imwm_jax.costs import Combine
from imwm_jax.costs.vetoes import Veto, chance, limit
from imwm_jax.envs.tableware import HIGH, LOW, Table
from imwm_jax.models.pushes import aimed
from imwm_jax.planning.cautious import cautious
from imwm_jax.planning.planner import PathTerm, Planner
from imwm_jax.runtime.tables import Policy
from imwm_jax.solvers import Solver, staged


def explorer(ensemble: Ensemble) -> Explorer:
    return Explorer(pusher(ensemble, published(0.05), staged(128, 48, 2, 8), copies=1))


def pusher(
    ensemble: Ensemble, vetoes: dict[str, Veto], solver: Solver | None = None, copies: int = 5
) -> Pusher:
    planner = Planner(
        rollout=ensemble,
        terms={"cost": PathTerm(Partial(push_terms.cost))},
        combine=Combine({"cost": jnp.float32(1)}),
        solver=solver or staged(600, 300, 3, 30),
        space=action_space(LOW, HIGH, circular=[0]),
        steps=1,
    )
    jitter = push_terms.jitter if copies > 1 else None
    return Pusher(cautious(planner, jitter=jitter, copies=copies, vetoes=vetoes))


def published(most: float = 0.01) -> dict[str, Veto]:
    """No member may give a topple more than this chance, on any copy of the table."""
    return {
        "topple": chance(push_terms.topple, most),
        "zone": limit(push_terms.zone),
        "jaw": limit(push_terms.jaw),
    }


def strict() -> dict[str, Veto]:
    """Most tables can be cleared far from any fall, so caution costs little."""
    return published(0.001) | {
        "lean": chance(push_terms.leaning, 0.005),
        "graze": limit(push_terms.graze),
    }


def nudge(
    steady: float = 0.06,
    tippy: float = 0.01,
    berth: float = -0.01,
    margin: float = 0.002,
    reluctance: float = 0.01,
) -> Nudge:
    """As tuned on validation tables. Pints and wine glasses are tippy, and the others steady."""
    travel = jnp.float32([steady, steady, tippy, tippy])
    return Nudge(travel, reluctance * jnp.float32([0, 0, 1, 1]), *jnp.float32([berth, margin]))


FLOORS: dict[str, Callable] = {"noop": lambda _: Noop(), "random": lambda _: Random()}
PLANNERS: dict[str, Callable] = {
    "nudge": lambda _: nudge(),
    "no_veto": lambda ensemble: pusher(ensemble, {}),
    "veto": lambda ensemble: pusher(ensemble, strict()),
}


def policy(ensemble: Ensemble, name: str) -> Policy:
    return lookup("planner for glasses", name, FLOORS | PLANNERS)(ensemble)


def survey(pusher: Pusher, table: Table, glass: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns a sample of pushes [N, 3] at `glass`, and for each veto those [N] that it forbids."""
    pushes = np.random.default_rng(0).uniform(LOW, HIGH, (80, 3)).astype(np.float32)
    scores = pusher.planner.score(aimed(table, glass), None, jnp.asarray(pushes[:, None]))
    return pushes, {name: ~np.asarray(x <= 0) for name, x in (scores.vetoes or {}).items()}
