"""A planner: a model to roll out, terms to score with, and a solver to search with."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.tree_util import Partial
from jax.typing import ArrayLike

from imwm_jax.core import batching, devices
from imwm_jax.core.actions import ActionSpace
from imwm_jax.core.batching import ChunkSizes
from imwm_jax.core.cuda_graphs import call_with_cuda_graphs
from imwm_jax.core.errors import InputError, check_shape
from imwm_jax.core.rows import count_rows
from imwm_jax.core.scores import Scores
from imwm_jax.core.trees import Node, PyTree, copy_buffers, static, take
from imwm_jax.costs.combine import Combine, vetoes_of
from imwm_jax.costs.terms import EXECUTED_STEPS
from imwm_jax.solvers.loop import FirstSeed, Plan, Solver, Terms, check_solver

T = TypeVar("T")
Rollout = Callable[[PyTree, jax.Array], PyTree]  # (start, actions [T, A]) -> path
Term = Callable[[PyTree, PyTree, jax.Array, PyTree], jax.Array]  # (start, path, actions, goal)
Seeder = Callable[[PyTree, PyTree], jax.Array]  # (start, goal) -> [S, T, A]


class Surrogate(Node):
    """A cheap model to search with. The planner's own model then scores each search's plan.

    Attributes:
        rollout: approximates the planner's.
        search_count: independent searches, which end in different local minima.
    """

    rollout: Rollout
    search_count: int = static()


class Planner(Node):
    """Plans for one problem. It is a pytree: pass it through `jit`, `vmap` and `scan`.

    Attributes:
        rollout: predicts the path that actions lead along.
        terms: the scalars that each candidate is judged by.
        combine: turns a population's terms into scores.
        solver: the search.
        space: action bounds, and where the search starts without seeds.
        seeders: sources of first candidates. The search centres on the very first.
        steps: environment steps in a plan.
        prepare: (key, start, goal) -> (start, goal), checked and completed before anything else
            sees them. What it draws holds for the whole search.
        memory: bytes that the rollouts of one device may hold; None for the device's default.
        chunk: if set, the candidates rolled out at once, whatever they take.
        mesh: if set, the devices that share the candidates.
        surrogate: if set, the solver searches with it in place of `rollout`.
        uses_cuda_graphs: on a GPU, launch the solver's whole loop as one graph.
    """

    rollout: Rollout
    terms: Mapping[str, Term]
    combine: Combine
    solver: Solver | FirstSeed
    space: ActionSpace
    steps: int = static()
    seeders: tuple[Seeder, ...] = ()
    prepare: Callable[[jax.Array, PyTree, PyTree], tuple[PyTree, PyTree]] | None = None
    memory: int | None = static(default=None)
    chunk: int | None = static(default=None)
    mesh: Mesh | None = static(default=None)
    surrogate: Surrogate | None = None
    uses_cuda_graphs: bool = static(default=False)

    @property
    def rollouts(self) -> int:
        """Model rollouts that one plan costs, those spent on making seeds included."""
        count = self.solver.rollouts + sum(getattr(s, "rollouts", 0) for s in self.seeders)
        return count if self.surrogate is None else self.surrogate.search_count * (count + 1)

    def __call__(
        self, key: jax.Array, state: PyTree, goal: PyTree = None, warm: jax.Array | None = None
    ) -> Plan:
        """Searches for actions from `state`. `warm` [steps, A] is a guess to start from."""
        state, goal, warm = copy_buffers((state, goal, warm))
        return self._run(_plan, key, state, goal, None if warm is None else jnp.asarray(warm))

    def batch(self, key: jax.Array, states: PyTree, goals: PyTree = None) -> Plan:
        """Plans for problems stacked along a first axis, as many at a time as suits the device.

        Each plan is the one that `planner(key, state, goal)` returns.
        """
        count_rows("states and goals", (states, goals))
        return self._run(_batch, key, *copy_buffers((states, goals)))

    def choose(
        self, key: jax.Array, states: PyTree, goals: PyTree = None, *, mask: ArrayLike | None = None
    ) -> tuple[jax.Array, Plan]:
        """Plans as `batch` does for K options, such as the objects that could be moved.

        Returns the number and the plan of the best among those that `mask` [K] admits: the
        cheapest that is feasible, if any is. If it admits none, the plan is not feasible.
        """
        count = count_rows("states and goals", (states, goals))
        mask = jnp.ones(count, bool) if mask is None else jnp.asarray(mask, bool)
        check_shape("mask", mask.shape, (count,))
        if getattr(self.combine, "standardise", False):
            raise InputError("Z-scored costs of two searches do not compare. Use plain costs.")
        return self._run(_choose, key, *copy_buffers((states, goals)), mask)

    def idle(self) -> Plan:
        """Returns what stands for a plan where none has been made. It is not feasible."""
        vetoes = vetoes_of(dict.fromkeys(self.terms, jnp.float32(0)))
        return Plan(self.space.rest(self.steps), jnp.float32(jnp.inf), jnp.zeros((), bool), vetoes)

    def sharded(self, over: Sequence[jax.Device] | None = None) -> "Planner":
        """Returns a planner that splits its candidates `over` devices, by default all of them."""
        mesh = devices.mesh(over)
        return devices.copied(self, mesh).replace(mesh=mesh)

    def score(
        self, state: PyTree, goal: PyTree, candidates: jax.Array, key: jax.Array | None = None
    ) -> Scores:
        """Scores given `candidates` [N, steps, A] as the search with this `key` would."""
        check_shape("candidates", candidates.shape, ("N", self.steps, self.space.size))
        state, goal, candidates = copy_buffers((state, goal, candidates))
        return _score(self, jax.random.key(0) if key is None else key, state, goal, candidates)

    def survey(self, key: jax.Array, state: PyTree, goal: PyTree) -> tuple[Plan, Terms]:
        """Returns the plan, with the terms [iterations, samples] of every candidate."""
        problem = self.problem(key, state, goal)
        return check_solver(self.solver).survey(key, problem, problem.seeds(), self.space.deviation)

    def sample_candidates(self, key: jax.Array, state: PyTree, goal: PyTree) -> jax.Array:
        """Returns candidates [K, steps, A] from every iteration of one search."""
        problem, solver = self.problem(key, state, goal), check_solver(self.solver)
        return solver.sample_candidates(key, problem, problem.seeds(), self.space.deviation)

    def capacity(self, state: PyTree, goal: PyTree) -> int:
        """Returns how many candidates one device rolls out at a time."""
        return self.estimate_chunk_sizes(state, goal).get_local()

    def estimate_chunk_sizes(self, state: PyTree, goal: PyTree) -> ChunkSizes:
        if self.chunk is not None:
            return ChunkSizes(self.chunk, self.chunk)
        terms = Partial(_terms, self, *self._prepared(jax.random.key(0), state, goal))
        return batching.estimate_chunk_sizes(terms, self.space.rest(self.steps)[None], self.memory)

    def executing(self, steps: int) -> "Planner":
        """Tells every `Distance` that a term calls how many actions of a plan are executed."""
        terms = {
            name: _ExecutedTerm(term.term if isinstance(term, _ExecutedTerm) else term, steps)
            for name, term in self.terms.items()
        }
        return self.replace(terms=terms)

    def shift(self, actions: jax.Array, executed: int) -> jax.Array:
        """Returns the warm start that is left of `actions` after `executed` steps."""
        return jnp.concatenate([actions[executed:], self.space.rest(executed)])

    def _run(self, function: Callable[..., T], *arguments: PyTree) -> T:
        if self.uses_cuda_graphs:
            return call_with_cuda_graphs(function, self, *arguments)
        return function(self, *arguments)

    def _prepared(self, key: jax.Array, start: PyTree, goal: PyTree) -> tuple[PyTree, PyTree]:
        if self.prepare is None:
            return start, goal
        return self.prepare(jax.random.fold_in(key, 2**31), start, goal)  # No round has this key.

    def problem(self, key: jax.Array, start: PyTree, goal: PyTree) -> "_Problem":
        """Returns the objective that a search with this `key` is given."""
        chunk_sizes = self.estimate_chunk_sizes(start, goal)
        return _Problem(self, *self._prepared(key, start, goal), chunk_sizes)


class PathTerm(Node):
    """A term from a function of (path, actions, goal), which does not need the start."""

    function: Callable[[PyTree, jax.Array, PyTree], jax.Array]

    def __call__(self, start: PyTree, path: PyTree, actions: jax.Array, goal: PyTree) -> jax.Array:
        return self.function(path, actions, goal)


class _ExecutedTerm(Node):
    """Evaluates `term` with `EXECUTED_STEPS` set, for any `Distance` that it calls."""

    term: Term
    executed_steps: int = static()

    def __call__(self, start: PyTree, path: PyTree, actions: jax.Array, goal: PyTree) -> jax.Array:
        with EXECUTED_STEPS(self.executed_steps):
            return self.term(start, path, actions, goal)


class _Problem(Node):
    """A planner bound to a start and a goal: the solver's objective."""

    planner: Planner
    start: PyTree
    goal: PyTree
    chunk: ChunkSizes = static()

    @property
    def space(self) -> ActionSpace:
        return self.planner.space

    def seeds(self, warm: jax.Array | None = None) -> jax.Array:
        rest = self.planner.space.rest(self.planner.steps)
        seeds = [seeder(self.start, self.goal) for seeder in self.planner.seeders]
        if warm is not None:
            check_shape("warm", warm.shape, rest.shape)
            seeds.append(warm[None].astype(rest.dtype))
        first = jnp.concatenate(seeds or [rest[None]])
        return jnp.where(jnp.isfinite(first), first, rest)  # The fallback plan must be finite.

    def project(self, candidates: jax.Array) -> jax.Array:
        return self.planner.space.clip(candidates)

    def combine(self, terms: Terms) -> Scores:
        return self.planner.combine(terms)

    def evaluate(self, candidates: jax.Array) -> Terms:
        terms = Partial(_terms, self.planner, self.start, self.goal)
        return batching.mapped(terms, candidates, self.chunk, self.planner.mesh, axis=2)


@jax.jit  # Its trace then serves the memory estimate, the rounds and the final pick.
def _terms(planner: Planner, start: PyTree, goal: PyTree, actions: jax.Array) -> Terms:
    path, values = planner.rollout(start, actions), {}
    for name, term in planner.terms.items():
        values[name] = jnp.asarray(term(start, path, actions, goal), jnp.float32)
        if values[name].shape != ():
            raise InputError(
                f"{name} must return a scalar for one candidate, got shape "
                f"{list(values[name].shape)}. Reduce it with sum or max."
            )
    return values


@jax.jit
def _score(
    planner: Planner, key: jax.Array, start: PyTree, goal: PyTree, candidates: jax.Array
) -> Scores:
    problem = planner.problem(key, start, goal)
    return planner.combine(problem.evaluate(jnp.moveaxis(candidates, 0, -1)))


@jax.jit
def _batch(planner: Planner, key: jax.Array, starts: PyTree, goals: PyTree) -> Plan:
    one = Partial(lambda alone, key, pair: alone(key, *pair), planner.replace(mesh=None), key)
    return batching.mapped(one, (starts, goals), _together(planner, starts, goals), planner.mesh)


def _together(planner: Planner, starts: PyTree, goals: PyTree) -> ChunkSizes:
    """Returns how many of the stacked problems one device solves at a time."""
    return planner.estimate_chunk_sizes(*take((starts, goals), 0)).divide(planner.solver.samples)


@jax.jit
def _choose(
    planner: Planner, key: jax.Array, starts: PyTree, goals: PyTree, mask: jax.Array
) -> tuple[jax.Array, Plan]:
    def solve(row: tuple) -> Plan:
        return jax.lax.cond(row[0], lambda: planner(key, *row[1:]), planner.idle)

    # Where one search fills the device, options are solved in turn, and masked ones are skipped.
    def solve_all(problem_count: int) -> Plan:
        if problem_count == 1:
            return jax.lax.map(solve, (mask, starts, goals))
        return _batch(planner, key, starts, goals)

    counts = ChunkSizes(*(min(count, 2) for count in _together(planner, starts, goals)))
    plans = batching.select_by_platform(solve_all, counts)
    broken = sum(jnp.maximum(value, 0.0) for value in (plans.vetoes or {}).values())
    violation, cost = Scores(plans.cost, broken + jnp.zeros(len(mask))).badness()
    best = jnp.lexsort((cost, violation, ~plans.feasible, ~mask))[0]
    return best, jax.lax.cond(mask[best], lambda: take(plans, best), planner.idle)


@jax.jit
def _plan(
    planner: Planner, key: jax.Array, start: PyTree, goal: PyTree, warm: jax.Array | None
) -> Plan:
    problem = planner.problem(key, start, goal)
    if planner.surrogate is None:
        return planner.solver(key, problem, problem.seeds(warm), planner.space.deviation)
    # Start and goal are already prepared, so that what was drawn holds for every search.
    changes = {"rollout": planner.surrogate.rollout, "surrogate": None, "prepare": None}
    approximate = planner.replace(**changes, mesh=None)
    search = Partial(_search_once, approximate, problem.start, problem.goal, warm)
    chunk_sizes = approximate.estimate_chunk_sizes(problem.start, problem.goal)
    keys = jax.random.split(key, planner.surrogate.search_count)
    finalists = batching.mapped(
        search, keys, chunk_sizes.divide(planner.solver.samples), planner.mesh
    )
    scores = problem.combine(problem.evaluate(jnp.moveaxis(finalists, 0, -1)))
    best = scores.best(1)[0]
    return Plan.of(finalists[best], take(scores, best))


def _search_once(
    planner: Planner, start: PyTree, goal: PyTree, warm: jax.Array | None, key: jax.Array
) -> jax.Array:
    return _plan(planner, key, start, goal, warm).actions
