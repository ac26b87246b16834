"""Makes any planner judge its candidates in many scenarios, and obey vetoes."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from imwm_jax.core.ensemble import Ensemble, average, is_ensemble, is_real, over_members, stack
from imwm_jax.core.errors import InputError, check_count, check_number
from imwm_jax.core.trees import Node, PyTree, as_pytree, static, take
from imwm_jax.costs.combine import CONSTRAINT, VETO
from imwm_jax.costs.risks import Risk, mean, worst
from imwm_jax.costs.vetoes import Veto
from imwm_jax.planning.planner import Planner, Rollout, Seeder, Term
from imwm_jax.solvers.loop import FirstSeed, Solver

Jitter = Callable[[jax.Array, PyTree], PyTree]  # (key, state) -> what it might really be


class Scenarios(Node):
    """Rolls out each of J copies of the start in each of M members, to paths [J, M, ...]."""

    rollout: Rollout

    @property
    def block(self) -> int:
        return self.rollout.block  # type: ignore[attr-defined]

    def __call__(self, starts: PyTree, actions: jax.Array) -> PyTree:
        return jax.vmap(lambda x: over_members(lambda one: one(x, actions), self.rollout))(starts)

    def advance(self, start: PyTree, actions: jax.Array) -> PyTree:
        return average(over_members(lambda one: one.advance(start, actions), self.rollout))


class _Copies(Node):
    """Prepares J copies of the start, of which the first is the one seen."""

    prepare: Callable | None
    jitter: Jitter | None
    count: int = static()

    def __call__(self, key: jax.Array, start: PyTree, goal: PyTree) -> tuple[PyTree, PyTree]:
        key, *keys = jax.random.split(key, self.count)
        starts = [start, *(self.jitter(x, start) for x in keys if self.jitter)]
        if any(jax.tree.map(jnp.shape, x) != jax.tree.map(jnp.shape, start) for x in starts):
            raise InputError("jitter must return a state shaped like the one it takes.")
        pairs = [self.prepare(key, x, goal) if self.prepare else (x, goal) for x in starts]
        return stack([x for x, _ in pairs]), pairs[0][1]


class _Reduced(Node):
    term: Term
    risk: Risk

    def __call__(
        self, starts: PyTree, paths: PyTree, actions: jax.Array, goal: PyTree
    ) -> jax.Array:
        def copy(start: PyTree, paths: PyTree) -> jax.Array:
            return jax.vmap(lambda path: self.term(start, path, actions, goal))(paths)

        values = jnp.float32(jax.vmap(copy)(starts, paths))
        # The planner refuses a term that is not a scalar, so that must keep its shape.
        return self.risk(values.ravel()) if values.ndim == 2 else values[0, 0]


class _FromSeen(Node):
    seeder: Seeder

    @property
    def rollouts(self) -> int:
        return getattr(self.seeder, "rollouts", 0)

    def __call__(self, starts: PyTree, goal: PyTree) -> jax.Array:
        return self.seeder(take(starts, 0), goal)


def cautious(
    planner: Planner,
    ensemble: Ensemble | None = None,
    *,
    risk: Risk = mean,
    jitter: Jitter | float | None = None,
    copies: int = 5,
    vetoes: Mapping[str, Veto] | None = None,
) -> Planner:
    """Returns a planner that tries each candidate in every member, from every copy of the state.

    Args:
        planner: any. If its model is an ensemble, each member now follows its own path.
        ensemble: takes the place of the one part of the planner's model that is like a member,
            such as an agent's predictor or a simulator's MJX model.
        risk: reduces the costs: `mean`, `worst` or `cvar(share)`. A constraint must always hold.
        jitter: (key, state) -> state, or a deviation to add to each of its real numbers. The
            copies are drawn once for a whole search.
        copies: of the state if there is a jitter, counting the one that was seen.
        vetoes: by name, from `limit`, `chance`, `disagreement` and `novelty`.
    """
    if not isinstance(planner, Planner) or isinstance(planner.rollout, Scenarios):
        raise InputError("cautious takes a planner, and only once: give all its settings together.")
    if vetoes and type(planner.solver) not in (Solver, FirstSeed):
        raise InputError(
            "This planner's solver returns actions that it never scored, so no veto would hold. "
            "Use planner.replace(solver=...) with one from imwm_jax.solvers."
        )
    risk = as_pytree("risk", risk)
    terms: dict[str, Term] = {
        name: _Reduced(term, Partial(worst) if name == CONSTRAINT else risk)
        for name, term in planner.terms.items()
    }
    if not isinstance(vetoes or {}, Mapping):
        raise InputError('vetoes must have names, as in {"wall": limit(function)}.')
    for name, veto in (vetoes or {}).items():
        if not isinstance(veto, Veto) or name == CONSTRAINT:
            raise InputError(
                f"The veto {name!r} must come from limit, chance, disagreement or novelty, under "
                f"any name but {CONSTRAINT!r}."
            )
        terms[VETO + name] = veto
    if jitter is not None and not callable(jitter):
        jitter = Partial(_shaken, jnp.float32(check_number("jitter", jitter)))
    copies = 1 if jitter is None else check_count("copies", copies, least=2)
    surrogate = planner.surrogate
    return planner.replace(
        surrogate=surrogate and surrogate.replace(rollout=Scenarios(surrogate.rollout)),
        rollout=Scenarios(planner.rollout if ensemble is None else _put(ensemble, planner.rollout)),
        terms=terms,
        seeders=tuple(map(_FromSeen, planner.seeders)),
        prepare=_Copies(planner.prepare, jitter and as_pytree("jitter", jitter), copies),
    )


def _put(ensemble: Ensemble, rollout: Rollout) -> Rollout:
    if not is_ensemble(ensemble):
        raise InputError(f"ensemble must come from make_ensemble, got {type(ensemble).__name__}.")

    shapes = [jnp.shape(x)[1:] for x in jax.tree.leaves(ensemble)]

    def fits(part: PyTree) -> bool:
        alike = type(part) is type(ensemble.members)
        return is_ensemble(part) or (alike and [*map(jnp.shape, jax.tree.leaves(part))] == shapes)

    if (found := sum(map(fits, jax.tree.leaves(rollout, is_leaf=fits)))) != 1:
        raise InputError(
            f"The planner's model has {found} parts of the members' class and sizes, "
            f"{type(ensemble.members).__name__}, and needs one. Build it from a member."
        )
    return jax.tree.map(lambda part: ensemble if fits(part) else part, rollout, is_leaf=fits)


def _shaken(deviation: jax.Array, key: jax.Array, state: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(state)
    if not any(map(is_real, leaves)):
        raise InputError("The state holds no real number to jitter. Give it as floats.")
    shaken = [
        x + deviation * jax.random.normal(key, jnp.shape(x)) if is_real(x) else x
        for x, key in zip(leaves, jax.random.split(key, len(leaves)), strict=True)
    ]
    return jax.tree.unflatten(structure, shaken)
