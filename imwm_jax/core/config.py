"""Sizes and training settings. Nothing here imports JAX, so that `imwm --help` is quick."""

import dataclasses
import math
from typing import Any

from imwm_jax.core.errors import InputError, check_count, check_number, lookup

ENCODERS = dict.fromkeys(["keypoints", "palette", "conv", "vit", "state"])
PREDICTORS = dict.fromkeys(["mlp", "gated", "transformer"])
OPTIONAL_FIELDS = {"angle_periods", "padding", "student_width"}  # Of ModelConfig, in format 1.
PER_COLOUR = 9  # Numbers in a palette encoder's latent.
HEAD_SIZE = 64  # Of the vision transformer, at every published size.


def setting(default: Any, meaning: str, most: float = math.inf, least: int = 1) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning, "range": (least, most)})


def check_ranges(config: Any) -> None:
    for field in dataclasses.fields(config):
        if isinstance(field.default, int | float):
            check = check_count if isinstance(field.default, int) else check_number
            check(field.name, getattr(config, field.name), *field.metadata["range"])


def serialize_config(config: Any) -> dict[str, Any]:
    """Returns the fields that a manifest stores. An optional field is omitted while it is unset."""
    fields = dataclasses.asdict(config)
    return {name: value for name, value in fields.items() if value or name not in OPTIONAL_FIELDS}


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """The structure of a model."""

    encoder: str = setting("keypoints", "keypoints, palette, or conv or vit on LeWM's objective")
    predictor: str = setting("mlp", "mlp, gated for contacts, or transformer for LeWM's")
    image_size: int = setting(64, "frames are resized to this many pixels a side", 512)
    latent_size: int = setting(16, "numbers in a latent: 2 a keypoint, or 9 a colour", 1024)
    width: int = setting(128, "hidden units of the small networks", 4096)
    history: int = setting(2, "real frames that a plan starts from, one block apart", 100)
    block: int = setting(5, "environment steps in one model step", 100)
    horizon: int = setting(5, "blocks in a plan", 100)
    overtime: int = setting(0, "blocks past the horizon that the proposal may take", 100, least=0)
    search: int = setting(30, "fast: its noise, in percent of the actions' spread", 1000, least=0)
    landmarks: int = setting(0, "of the library that gives waypoints; 0 for none", 4096, least=0)
    subgoals: int = setting(0, "in a plan of the hierarchy; 0 trains no diffusion", 64, least=0)
    diffusion_width: int = setting(64, "hidden units of the diffusion model", 4096)
    waves: int = setting(0, "frequencies at which networks also see a latent, for mazes", 12, 0)
    window: int = setting(3, "transformer: latents that a prediction attends to", 16)
    depth: int = setting(6, "transformer: layers", 48)
    heads: int = setting(16, "transformer: attention heads", 64)
    head_size: int = setting(64, "transformer: numbers in each head", 256)
    mlp_size: int = setting(2048, "transformer: hidden units of each layer", 8192)
    projector_size: int = setting(2048, "transformer and vit: hidden units of the head", 8192)
    patch: int = setting(14, "vit: pixels along the side of a token", 64)
    vit_width: int = setting(192, "vit: numbers in a token, a multiple of 64", 1280)
    vit_depth: int = setting(12, "vit: layers", 48)
    state_size: int = setting(0, "numbers of state that end the latent", 1024, least=0)
    angles: tuple[int, ...] = ()  # Those that wrap round. Each is held as a cosine and a sine.
    padding: int = dataclasses.field(default=0, metadata={"range": (0, 1024)})  # Final zeros.
    student_width: int = setting(0, "hidden units of the student; 0 for none", 4096, least=0)
    angle_periods: tuple[float, ...] = ()  # One for each of `angles`; empty if all are 2 pi.

    @property
    def frame_latents(self) -> int:
        return self.latent_size - self.state_size - len(self.angles) - self.padding

    def observing(self, frames: bool, state_size: int, periods: dict[int, float]) -> "ModelConfig":
        """Returns the structure for observations whose state wraps at `periods`, by dimension."""
        angles, is_radians = tuple(periods), set(periods.values()) <= {math.tau}
        if frames and self.encoder == "state":
            raise InputError("To train on state alone, say --observations=state, not --encoder.")
        config = dataclasses.replace(
            self,
            encoder=self.encoder if frames else "state",
            latent_size=frames * self.latent_size + state_size + len(angles),
            angles=angles,
            angle_periods=() if is_radians else tuple(periods.values()),
            state_size=state_size,
        )
        config.check()
        return config

    def check(self) -> None:
        lookup("encoder", self.encoder, ENCODERS)
        lookup("predictor", self.predictor, PREDICTORS)
        check_ranges(self)
        stride = self.patch if self.encoder == "vit" else 16
        each = {"keypoints": 2, "palette": PER_COLOUR}.get(self.encoder, 1)
        for name, value, unit in [
            ("image_size", self.image_size, 1 if self.encoder == "state" else stride),
            ("latent_size", self.frame_latents, each),
            ("vit_width", self.vit_width, HEAD_SIZE),
        ]:
            if value % unit:
                raise InputError(f"{name} must be a multiple of {unit}, got {value}.")
        if self.encoder == "vit" and self.state_size:
            raise InputError("The vit observes frames alone. Leave the state out.")
        if self.encoder == "vit" and self.predictor != "transformer":
            raise InputError("The vit trains together with its predictor: use the transformer.")


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """How each stage trains."""

    encoder_steps: int = setting(4000, "updates of the encoder, on frames")
    encoder_batch: int = setting(16, "clips in each of those updates")
    predictor_steps: int = setting(6000, "updates of the predictor, on frozen latents")
    intuition_steps: int = setting(2000, "updates of the intuition model", least=0)
    proposal_steps: int = setting(6000, "updates of the goal-conditioned proposal", least=0)
    diffusion_steps: int = setting(8000, "updates of the diffusion model")
    distillation_steps: int = setting(3000, "updates of its one-step student")
    fold: int = setting(0, "holds out this fifth of the episodes; 0 for a tenth", 5, least=0)

    def check(self) -> None:
        check_ranges(self)


@dataclasses.dataclass(frozen=True)
class DistillationConfig:
    """How a student is fitted to a predictor."""

    width: int = setting(96, "hidden units of the student", 4096)
    rollouts: int = setting(100_000, "candidates that the predictor labels", 2**24)
    steps: int = setting(8000, "updates of the student")


SETTINGS = {f.name: f for cls in (ModelConfig, TrainConfig) for f in dataclasses.fields(cls)}
del SETTINGS["state_size"], SETTINGS["angles"]  # The data decides these.
del SETTINGS["student_width"]  # Distillation sets it.
del SETTINGS["padding"]  # Only a predictor that is trained on a narrower encoder needs it.
del SETTINGS["angle_periods"]
