"""Control at a fixed rate, while plans are made in the background."""

import collections
import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from imwm_jax.control.senses import Senses
from imwm_jax.core import keys
from imwm_jax.core.errors import InputError, check_count, check_number, check_shape
from imwm_jax.core.trees import PyTree, copy_buffers, stepper
from imwm_jax.planning.planner import Planner
from imwm_jax.solvers.loop import Plan

# A plan gets MARGIN times what the second slowest of the RECENT ones took, so that a single stall
# does not slow all those after it.
MARGIN, RECENT = 1.5, 10

SafeAction = ArrayLike | Callable[[PyTree], ArrayLike]  # [A], or a function of the observation


class Clock:
    """Time, and work in the background. To test a robot's program, give a runner a fake one."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1)

    def now(self) -> float:
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def submit(self, job: Callable[[], Any]) -> Future:
        return self._worker.submit(job)


@dataclasses.dataclass
class _Log:
    tick_seconds: list[float] = dataclasses.field(default_factory=list)
    plan_seconds: list[float] = dataclasses.field(default_factory=list)
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    reasons: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    def report(self) -> dict[str, Any]:
        names = ["ticks", "missed_ticks", "safe_ticks", "plans", "late_plans", "infeasible_plans"]
        times = {"tick_seconds": self.tick_seconds, "plan_seconds": self.plan_seconds}
        why = {"infeasible_because": dict(self.reasons)} if self.reasons else {}
        return (
            {name: self.counts[name] for name in names}
            | why
            | {
                name: {f"p{q}": float(np.percentile(values, q)) for q in (50, 95, 99, 100)}
                for name, values in times.items()
                if values
            }
        )


class Runner:
    """Sends an action at every tick, and never waits for a plan.

    A plan is made for the tick at which it will be ready: the model first plays the actions that
    are sent until then. One that comes later is dropped; if that recurs, plans get more time.
    A tick that no feasible plan covers gets the safe action. For a robot that takes position
    targets, that is a function of the observation, which returns the measured position.
    """

    def __init__(
        self,
        planner: Planner,
        *,
        rate: float,
        safe_action: SafeAction,
        execute: int = 1,
        senses: Senses | None = None,
        clock: Clock | None = None,
        seed: int = 0,
    ) -> None:
        """Prepares to take `rate` steps a second, and `execute` or more between two plans."""
        if not isinstance(planner, Planner):
            raise InputError(f"A runner takes a planner, got {type(planner).__name__}.")
        if not hasattr(planner.rollout, "advance"):
            raise InputError(
                f"A runner must predict the state that a plan starts from, but this planner's "
                f"rollout, a {type(planner.rollout).__name__}, has no advance(state, actions). "
                "Build the planner with make_planner, or step it with make_mpc."
            )
        self._execute = check_count("execute", execute, most=planner.steps)
        planner = planner.executing(execute)
        self._action_size = planner.space.size
        self._safe_action = safe_action if callable(safe_action) else self._check_safe(safe_action)
        self._period = 1 / check_number("rate", rate, least=1e-3)
        self._senses, self._clock = senses or Senses(), clock or Clock()
        self._senses.check_rate(rate)
        self._key = keys.stream(seed, "runner")
        self._rest = np.asarray(planner.space.rest(planner.steps))
        self._block: int = planner.rollout.block  # type: ignore[attr-defined]
        self._advance = stepper(lambda rollout, *x: rollout.advance(*x), planner.rollout)
        self._plan = stepper(
            lambda planner, key, tick, *x: planner(jax.random.fold_in(key, tick), *x), planner
        )

    def run(
        self,
        observe: Callable[[], PyTree],
        act: Callable[[np.ndarray], object],
        goal: PyTree = None,
        *,
        steps: int,
        until: Callable[[PyTree], bool] | None = None,
    ) -> dict[str, Any]:
        """Runs for `steps` ticks, or `until(observation)`. Returns counts and latencies.

        The safe action is also sent before warming up, and last of all, whatever happens. If it
        is a function and the last `observe` fails, its most recent value is sent.
        """
        check_count("steps", steps)
        log, goal = _Log(), copy_buffers(goal)
        safe = None if callable(self._safe_action) else self._safe_action

        def observe_with_safe_action() -> tuple[PyTree, np.ndarray]:
            nonlocal safe
            observation = copy_buffers(observe())  # A driver may fill the same buffer again.
            if callable(self._safe_action):
                safe = self._check_safe(self._safe_action(observation))
            assert safe is not None
            return observation, safe

        def send_safe_action() -> None:
            try:
                if callable(self._safe_action):
                    observe_with_safe_action()
            finally:
                if safe is not None:
                    act(safe.copy())

        try:
            send_safe_action()
            self._loop(observe_with_safe_action, act, self._senses.goal(goal), steps, until, log)
        finally:
            send_safe_action()
        return log.report()

    def _check_safe(self, action: ArrayLike) -> np.ndarray:
        action = np.array(action, np.float32)
        check_shape("safe_action", action.shape, (self._action_size,))
        if not np.isfinite(action).all():
            raise InputError(f"safe_action must be finite, got {action}.")
        return action

    def _loop(
        self, observe: Callable, act: Callable, goal: PyTree, steps: int, until: Any, log: _Log
    ) -> None:
        clock, span = self._clock, self._senses.span
        observation, safe = observe()
        seen = collections.deque([observation] * (span + 1), span + 1)
        sent = collections.deque([safe] * (span + 1), span + 1)
        recent = collections.deque(self._warm_up(list(seen), safe, goal), RECENT)
        schedule: dict[int, np.ndarray] = {}
        job, start, origin, tick, began = None, -self._execute, None, 0, clock.now()
        asked, lag = 0, 0.0  # The tick of the newest job, and how long after it that began.

        while tick < steps:
            clock.sleep(max(began + tick * self._period - clock.now(), 0.0))
            (observation, safe), due = observe(), tick
            tick = max(tick, int((clock.now() - began) / self._period))
            for _ in range(min(tick - due, span)):  # The robot held its last action meanwhile.
                seen.append(seen[-1])
                sent.append(sent[-1])
            log.counts["missed_ticks"] += min(tick, steps) - due
            if tick >= steps or (until and until(observation)):
                return
            seen.extend([observation] * (1 if log.counts["ticks"] else span + 1))

            if job is not None and job.done():
                (plan, seconds), job = job.result(), None
                # A plan is late only if an action has already been sent in its place.
                late, failed = due > start, not plan.feasible
                recent.append(max(lag + seconds, late * (due - asked) * self._period))
                log.plan_seconds.append(seconds)
                log.counts.update(plans=1, late_plans=int(late), infeasible_plans=int(failed))
                log.reasons.update(plan.why())
                if failed or not late:  # If nothing is allowed any more, the old plan ends too.
                    first = max(tick, start)
                    schedule = {t: x for t, x in schedule.items() if tick <= t < first}
                if late or failed:
                    start = tick - self._execute
                else:
                    schedule |= dict(enumerate(plan.actions, start))
                    origin = start if origin is None else origin

            sent.append(schedule.get(tick, safe))
            act(sent[-1].copy())
            log.tick_seconds.append(clock.now() - began - due * self._period)
            log.counts.update(ticks=1, safe_ticks=int(tick not in schedule))

            delay = self._delay(recent)
            if job is None and tick >= start and tick + delay >= start + self._execute:
                start, asked, lag = tick + delay, tick, clock.now() - began - tick * self._period
                committed = [schedule.get(t, safe) for t in range(tick, start)]
                warm = [schedule.get(start + i, rest) for i, rest in enumerate(self._rest)]
                age = tick - (start if origin is None else origin)
                job = self._submit(list(seen), list(sent)[:-1], committed, warm, goal, age, tick)
            tick += 1

    def _delay(self, recent: Sequence[float]) -> int:
        """Returns the ticks that the next plan may take, in whole steps of the model."""
        ticks = MARGIN * sorted(recent)[-2] / self._period
        return self._block * max(math.ceil(ticks / self._block), 1)

    def _warm_up(self, seen: list, safe: np.ndarray, goal: PyTree) -> list[float]:
        """Compiles everything, and returns the seconds that a plan then takes."""
        past, committed = [safe] * self._senses.span, [safe] * (2 * self._block)
        jobs = (self._submit(seen, past, committed, self._rest, goal, 0, 0) for _ in range(4))
        return [job.result()[1] for job in jobs][1:]

    def _submit(
        self, seen: list, past: list, committed: list, warm: Any, goal: PyTree, age: int, tick: int
    ) -> Future:
        asked = self._clock.now()

        def solve() -> tuple[Plan, float]:
            start = self._senses.start(seen, np.reshape(past, (-1, self._action_size)), age)
            for actions in np.reshape(committed, (-1, self._block, self._action_size)):
                start = self._advance(start, actions)
            plan = self._plan(self._key, np.uint32(tick), start, goal, np.array(warm))
            return jax.device_get(plan), self._clock.now() - asked

        return self._clock.submit(solve)
