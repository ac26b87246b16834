"""What is measured: the sweeps, and who takes part in each."""

import dataclasses
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass(frozen=True)
class Case:
    """One measurement. In a training case, `problems` is the number of clips in a batch."""

    model: str
    solver: str
    candidates: int
    iterations: int
    problems: int = 1
    horizon: int = 5

    @property
    def elites(self) -> int:
        return self.candidates // (8 if self.model in CRITICS else 10)

    @property
    def rollouts(self) -> int:
        return self.candidates * self.iterations * self.problems


@dataclasses.dataclass(frozen=True)
class Setting:
    """One way to run one library."""

    library: str
    precision: str = "float32"
    compiled: bool = True
    batched: bool = True
    variant: str = ""  # Our `kernels`, or how the peer uses CUDA graphs.
    sharded: bool = False  # Over all accelerators, or with each core of a CPU as a device.

    def __str__(self) -> str:
        notes = ["eager"] * (not self.compiled) + ["looped"] * (not self.batched)
        notes += ["sharded"] * self.sharded + [self.variant] * bool(self.variant)
        return ", ".join([self.library, self.precision, *notes])


@dataclasses.dataclass(frozen=True)
class Contender:
    """A library made ready for a case.

    Attributes:
        run: does the timed work to its end. A planner returns actions [problems, T, A].
        costs: scores candidates [N, T, A] of the first problem; in training, gives the loss.
        flops: counts those in the matrix products of one run.
        step_count: the training steps in one run, among which its time is divided.
    """

    run: Callable[[], np.ndarray]
    costs: Callable[[np.ndarray], np.ndarray]
    flops: Callable[[], float] | None = None
    step_count: int = 1


@dataclasses.dataclass(frozen=True)
class Sweep:
    """`base` with one `axis` set to each of `values`, ascending."""

    base: Case
    axis: str
    values: tuple[int, ...]
    peers: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.base.model}-{self.base.solver}-{self.axis}"

    def cases(self) -> list[Case]:
        return [dataclasses.replace(self.base, **{self.axis: value}) for value in self.values]


OURS, SWM, MPPI, EVOSAX = "imwm_jax", "stable-worldmodel", "pytorch-mppi", "evosax"
CRITICS = {"5m": 5, "5m_two_critics": 2}  # TD-MPC2 at its default size.
CANDIDATES = (64, 256, 1024, 4096, 16_384, 65_536)
PROBLEMS = (1, 4, 16, 64, 256, 1024)


def _toy_sweeps() -> list[Sweep]:
    return [
        Sweep(Case(model, solver, 256, 3, horizon=20), axis, values, (peer,))
        for model in ("pendulum", "mlp")
        for solver, peer in (("mppi", MPPI), ("cem", EVOSAX))
        for axis, values in (("candidates", CANDIDATES), ("problems", PROBLEMS))
    ]


SUITES = {
    "headline": [
        Sweep(Case(model, solver, 300, 30), "iterations", (30,), (SWM,))
        for model, solver in [
            ("paper", "cem"),
            ("small", "cem"),
            ("small", "mppi"),
            ("shipped", "cem"),
        ]
    ]
    + [Sweep(Case("shipped", "fast", 300, 30), "problems", (1, 50), ())],
    "distilled": [
        Sweep(Case("trained", "cem", 300, 30), "iterations", (30,), (SWM,)),
        Sweep(Case("trained", "distilled", 300, 30), "problems", (1,), ()),
    ],
    "toys": _toy_sweeps(),
    "precisions": [Sweep(Case("paper", "mppi", 64, 1), "iterations", (1,), (SWM,))],
    "scaling": [
        Sweep(Case("paper", "cem", 300, 1), "candidates", (64, 512, 2048), (SWM,)),
        Sweep(Case("paper", "cem", 300, 1), "problems", (1, 8), (SWM,)),
        Sweep(Case("paper", "cem", 300, 1), "horizon", (5, 10, 20), ()),
        Sweep(Case("small", "cem", 256, 1), "candidates", (64, 2048, 65_536), (SWM,)),
        Sweep(Case("small", "cem", 64, 1), "problems", (1, 32, 1024), (SWM,)),
    ],
    "memory": [Sweep(Case("paper", "mppi", 300, 1), "candidates", (65_536,), ())],
    "training": [Sweep(Case("paper", "train", 0, 0), "problems", (8,), (SWM,))],
    "tdmpc2": [
        Sweep(Case(model, solver, *budget, horizon=3), "problems", (problems,), (SWM,))
        for model in CRITICS
        for solver, budget, problems in [("tdmpc2", (512, 6), 1), ("train", (0, 0), 256)]
    ],
    "accelerator": [
        Sweep(Case("paper", "cem", 300, 30), "problems", (1, 50), (SWM,)),
        Sweep(Case("paper", "train", 0, 0), "problems", (64,), (SWM,)),
        Sweep(Case("mlp", "mppi", 256, 3, horizon=20), "candidates", (65_536,), (MPPI,)),
        Sweep(Case("mlp", "cem", 256, 3, horizon=20), "candidates", (65_536,), (EVOSAX,)),
    ],
}


def settings(library: str, sweep: Sweep, device: str) -> list[Setting]:
    """Returns every way worth trying on `device`, with the plain float32 one first."""
    variants = []
    if device.startswith("NVIDIA") and sweep.base.model == "paper":
        is_planning = sweep.base.solver != "train"
        variants = {
            OURS: ["fused"] * is_planning,
            SWM: ["graphs", *["rollout_graph"] * is_planning],
        }[library]
    return _list_portable_settings(library, sweep) + [
        Setting(library, "bfloat16", variant=x) for x in variants
    ]


def _list_portable_settings(library: str, sweep: Sweep) -> list[Setting]:
    networks = sweep.base.model in ("paper", "small")
    precisions = ["float32", "bfloat16"] if networks else ["float32"]
    if library == EVOSAX or (library == OURS and sweep.base.solver == "train"):
        return [Setting(library, precision) for precision in precisions]
    if library == OURS:
        return [Setting(library, p, sharded=s) for p in precisions for s in (False, True)]
    # stable-worldmodel can take problems one by one, which suits a CPU's cache.
    loops = library == SWM and sweep.axis == "problems" and sweep.base.solver != "train"
    return [
        Setting(library, precision, compiled, batched)
        for precision in precisions
        for compiled in (False, True)
        for batched in ((True, False) if loops else (True,))
    ]
