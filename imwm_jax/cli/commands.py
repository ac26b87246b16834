"""The commands: a dataclass of flags each, over one library call."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from simple_parsing import field

import imwm_jax as iw
from imwm_jax.cli import summaries
from imwm_jax.core.config import DistillationConfig, ModelConfig
from imwm_jax.core.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hosts:
    coordinator: str | None = None  # For several hosts: host:port of process 0, or auto.
    processes: int | None = None  # How many take part, unless the cluster says.
    process: int | None = None  # The number of this one, from 0.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    size: str | None = None  # small; paper, for LeWM at its published size; 1m or 5m for TD-MPC2.
    observations: str | None = None  # What the model sees: pixels, state, or columns by name.
    # Each setting is a flag of its own. Only those that are given land here.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict, metadata={"cmd": False})


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Conventions:
    pixel_range: str | None = None  # Black and white, if ambiguous, as in --pixel_range=-1,1.
    channel_axis: int | None = None  # Of a frame, if ambiguous: 0 for first, -1 for last.
    continuous_actions: bool = field(default=False, action="store_true")  # Integers are quantities.

    def get_conventions(self) -> dict[str, Any]:
        """Returns the arguments of `load_dataset` that the user has set."""
        conventions = {
            "pixel_range": self.pixel_range and _numbers("pixel_range", self.pixel_range),
            "channel_axis": self.channel_axis,
            "continuous_actions": self.continuous_actions or None,
        }
        return {name: value for name, value in conventions.items() if value is not None}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Scoring:
    planners: str | None = None  # Comma-separated; noop and random are always added.
    protocol: str | None = None  # strict, paper or long; by default the task's own.
    episodes: int | None = None  # For each planner: by default 200, or 32 with a reward.

    def request(self) -> dict[str, Any]:
        return {
            "planners": _names(self.planners),
            "protocol": self.protocol,
            "episodes": self.episodes,
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Output:
    out: Path  # The folder to write to.
    overwrite: bool = False  # Replace what an earlier job wrote there.
    seed: int = 0  # Of everything random.

    def output(self) -> dict[str, Any]:
        return {"out": self.out, "overwrite": self.overwrite, "seed": self.seed}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run(Hosts, Training, _Scoring, _Output):
    """Collect experience, train, plan, and write a report."""

    task: str  # A task's name, such as two_room or reacher.
    demonstrations: int | None = None  # Episodes to train on; by default the task's own number.

    def execute(self) -> None:
        results = iw.run(
            self.task,
            demonstrations=self.demonstrations,
            observations=_names(self.observations),
            size=self.size,
            **self.settings,
            **self.request(),
            **self.output(),
        )
        print(summaries.scores(results, self.out))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Collect:
    """Write a task's demonstrations to an HDF5 file."""

    task: str  # A task's name, such as two_room, or a Gymnasium id, played at random.
    out: Path  # The new file.
    episodes: int  # How many to collect.
    image_size: int = ModelConfig.image_size  # Pixels a side; 0 stores states alone.
    seed: int = 0  # Of everything random.

    def execute(self) -> None:
        iw.collect(self.task, self.episodes, self.out, seed=self.seed, image_size=self.image_size)
        print(f"Wrote {self.episodes} episodes to {self.out}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Train(Hosts, Training, _Conventions, _Output):
    """Train on a dataset, with no simulator. The same command resumes."""

    data: Path  # An HDF5 or .npz file, or a Lance, Minari, LeRobot or Zarr directory.
    cache: Path | None = None  # A folder that keeps the latents for other trainings on one base.
    task: str | None = None  # The task that the data comes from, if the file does not say.
    base: str | None = None  # A checkpoint to keep frozen, training only intuition and proposal.

    def execute(self) -> None:
        agent = iw.train(
            self.data,
            observations=_names(self.observations),
            cache=self.cache,
            task=self.task,
            size=self.size or "small",
            base=self.base,
            **self.get_conventions(),
            **self.settings,
            **self.output(),
        )
        described = agent.describe()
        print(summaries.lines({x: described[x] for x in ("observes", "held_out", "gate")}))
        print(f"Checkpoint: {self.out / 'checkpoint'}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Distill(Hosts, _Conventions, _Output):
    """Fit a small predictor to a checkpoint's, for the planner `distilled`."""

    checkpoint: str  # A directory, or a task's name for the checkpoint bundled with the package.
    data: Path  # A dataset of the checkpoint's task, which supplies starts and goals.
    width: int = DistillationConfig.width  # Hidden units of the student.
    rollouts: int = (
        DistillationConfig.rollouts
    )  # Candidates that the checkpoint's predictor labels.
    steps: int = DistillationConfig.steps  # Updates of the student.

    def execute(self) -> None:
        sizes = {"width": self.width, "rollouts": self.rollouts, "steps": self.steps}
        agent = iw.distill(
            self.checkpoint, self.data, **sizes, **self.get_conventions(), **self.output()
        )
        print(summaries.lines({"held_out": agent.record["distillation"]["held_out"]}))
        print(f"Checkpoint: {self.out / 'checkpoint'}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Eval(Hosts, _Scoring, _Output):
    """Score planners on fresh episodes, and write a report."""

    checkpoint: str  # A folder, or a task's name for the checkpoint shipped with the package.
    task: str | None = None  # A task's name or a Gymnasium id, if not that of the data.
    tolerance: float | None = None  # With a Gymnasium id: the distance of states that meets a goal.
    goal_offset: int | None = None  # Steps to the goal, in place of 25; the budget is twice that.
    precision: str = "float32"  # Of the predictor; or bfloat16.

    def execute(self) -> None:
        agent = iw.load(self.checkpoint)
        if self.precision != "float32":
            from imwm_jax.api.agent import for_goals  # Here, so that --help loads no JAX.

            agent = for_goals(agent).with_precision(self.precision)
        task: Any = self.task
        if self.tolerance is not None:
            if task is None or task in iw.envs.TASKS:
                raise InputError("--tolerance goes with a Gymnasium id as --task.")
            task = iw.envs.from_gymnasium(task, tolerance=self.tolerance)
        results = iw.evaluate(
            agent, task=task, goal_offset=self.goal_offset, **self.request(), **self.output()
        )
        print(summaries.scores(results, self.out))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Diagnose(Hosts, _Output):
    """Say whether the encoder, the predictor, the cost or the search is at fault."""

    checkpoint: str  # A folder, or a task's name for the checkpoint shipped with the package.
    task: str | None = None  # The simulator, if the checkpoint's data did not name one.
    episodes: int = 20  # Of the oracle study.
    samples: int = 100  # Candidates a round of its search; the paper has 300.
    iterations: int = 10  # Rounds of its search; the paper has 30.

    def execute(self) -> None:
        study = {name: getattr(self, name) for name in ("episodes", "samples", "iterations")}
        found = iw.diagnose(iw.load(self.checkpoint), task=self.task, **study, **self.output())
        print(summaries.verdict(found["verdict"], self.out))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inspect(_Conventions):
    """Describe a dataset or a checkpoint."""

    path: str = field(positional=True)  # A dataset, a checkpoint folder or a shipped checkpoint.
    observations: str | None = None  # A dataset's columns to check, as for train.
    json: bool = field(default=False, action="store_true")  # Print JSON.
    seed: int = 0  # Accepted as by every command; nothing here is random.

    def execute(self) -> None:
        description = summaries.describe(
            self.path, _names(self.observations), **self.get_conventions()
        )
        print(json.dumps(description) if self.json else summaries.lines(description))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImportLewm:
    """Turn LeWM weights into a checkpoint."""

    source: str = field(positional=True)  # A folder or a Hugging Face name.
    out: Path  # The folder to write `checkpoint` to.
    data: Path | None = None  # The training dataset, for action statistics and bounds.
    task: str | None = None  # A built-in task, for bounds and evaluation.
    action_mean: str | None = None  # Comma-separated, as in --action_mean=-0.01,0.01.
    action_std: str | None = None  # Comma-separated.
    low: str | None = None  # Comma-separated lower bounds.
    high: str | None = None  # Comma-separated upper bounds.
    seed: int = 0  # Accepted as by every command; nothing here is random.

    def execute(self) -> None:
        names = ["action_mean", "action_std", "low", "high"]
        given = {name: _numbers(name, text) for name in names if (text := getattr(self, name))}
        iw.load_lewm(self.source, data=self.data, task=self.task, **given).save(
            self.out / "checkpoint"
        )
        print(f"Checkpoint: {self.out / 'checkpoint'}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Export(_Output):
    """Write a planner, with its weights, as programs that need only JAX."""

    checkpoint: str  # A folder, or a task's name for the checkpoint shipped with the package.
    planner: str = "fast"  # Or world_model, imwm or proposal.
    height: int | None = None  # Of the frames that it will be given; by default the model's own.
    width: int | None = None  # Likewise.

    def execute(self) -> None:
        sizes: dict[str, Any] = {"height": self.height, "width": self.width}
        iw.export(iw.load(self.checkpoint), planner=self.planner, **sizes, **self.output())
        print(f"Wrote plan.jaxexport, step.jaxexport and export.json to {self.out}")


def _names(text: str | None) -> Any:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def _numbers(flag: str, text: str) -> Any:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError as error:
        raise InputError(f"--{flag} takes comma-separated numbers, got {text!r}.") from error


COMMANDS: dict[str, type] = {
    "run": Run,
    "collect": Collect,
    "train": Train,
    "distill": Distill,
    "eval": Eval,
    "diagnose": Diagnose,
    "inspect": Inspect,
    "import-lewm": ImportLewm,
    "export": Export,
}
