"""Everything that a trained agent knows."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.core.actions import ActionSpace
from imwm_jax.core.config import ModelConfig
from imwm_jax.core.devices import is_hopper
from imwm_jax.core.errors import InputError
from imwm_jax.core.trees import Node, static
from imwm_jax.models import bank, intuition
from imwm_jax.models.diffusion import Diffusion
from imwm_jax.models.encoder import Encoder, imagenet
from imwm_jax.models.library import Library
from imwm_jax.models.predictor import MLPPredictor, Predictor, RolloutModel
from imwm_jax.models.pretraining import encoder_net
from imwm_jax.models.proposal import Proposal
from imwm_jax.models.student import Student
from imwm_jax.models.transformer import TransformerPredictor
from imwm_jax.nets.layers import precision_of
from imwm_jax.ops import fused

KERNELS = dict.fromkeys(["auto", "fused", "xla"])


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """What the reliability gate reads. Both come from held-out episodes.

    Attributes:
        r_inv: how well the intuition score singles out the true chunk, from 0 (a guess) to 1.
        r_lag: the correlation of consecutive demonstrated actions.
    """

    r_inv: float = 0.0
    r_lag: float = 0.0


class Guide(Node):
    """What the demonstrations say about where to search."""

    intuition: intuition.Intuition
    proposal: Proposal
    bank: bank.Bank
    metric: jax.Array  # [D, D], from `error_metric`
    diagnostics: Diagnostics = static(default=Diagnostics())


class Model(Node):
    encoder: Encoder
    predictor: Predictor
    space: ActionSpace
    guide: Guide | None
    config: ModelConfig = static()
    library: Library | None = None
    diffusion: Diffusion | None = None
    student: Student | None = None
    kernels: str = static(default="auto")  # One of `KERNELS`. It is not stored.

    def get_rollout_model(self) -> RolloutModel:
        """Returns the predictor in the form that `kernels` selects."""
        gpus = [device for device in jax.local_devices() if device.platform == "gpu"]
        has_other_gpu = any(not is_hopper(device) for device in gpus)
        is_selected = self.kernels == "fused" and not has_other_gpu
        if (
            is_selected
            and fused.supports_config(self.config)
            and precision_of(self.predictor) == "bfloat16"
        ):
            return self.predictor.to_fused_decoder()  # type: ignore[attr-defined]
        return self.predictor

    def guided(self) -> Guide:
        if self.guide is None:
            raise InputError(
                "This model has no intuition or proposal yet. Use the planner 'world_model', or "
                "train them with `imwm train --base`."
            )
        return self.guide

    def get_student(self) -> Student:
        if self.student is None:
            raise InputError("This model has no student. Add one with `imwm distill`.")
        return self.student

    def mapped(self) -> Library:
        if self.library is None:
            raise InputError("This model has no library of waypoints. Train with --landmarks=512.")
        return self.library

    def diffusing(self) -> Diffusion:
        if self.diffusion is None:
            raise InputError("This model has no diffusion model. Train with --subgoals=5.")
        return self.diffusion


def initial(config: ModelConfig, action_size: int, key: jax.Array) -> Model:
    """Returns an untrained model, which is also the template that a checkpoint fills."""
    rngs, size, block_size = nnx.Rngs(key), config.latent_size, config.block * action_size
    encoder, ones = imagenet(encoder_net(config, rngs), config), jnp.ones(action_size)
    if config.state_size:
        shape = {"state_size": config.state_size, "angles": config.angles}
        encoder = encoder.replace(scale=jnp.ones(size), angle_periods=config.angle_periods, **shape)
    if config.encoder == "state":
        encoder = encoder.replace(image_size=0)
    elif config.encoder != "vit":  # These see a frame less the median one, which training fills in.
        background = jnp.zeros((config.image_size, config.image_size, 3))
        encoder = encoder.replace(background=background, contrast=jnp.full(3, 64.0, jnp.float32))
    guide = Guide(
        intuition.Intuition(size, config.horizon * block_size, config.width, rngs),
        Proposal(config, block_size, rngs),
        bank.Bank(
            jnp.zeros((bank.ENTRIES, 2 * intuition.EMBEDDING)),
            jnp.zeros((bank.ENTRIES, config.horizon, block_size), jnp.float16),
        ),
        jnp.eye(size),
    )
    predictor: Predictor = (
        TransformerPredictor(config, block_size, rngs)
        if config.predictor == "transformer"
        else MLPPredictor(config, block_size, rngs)
    )
    library = Library.blank(config) if config.landmarks else None
    diffusion = Diffusion.initial(config, rngs) if config.subgoals else None
    student = Student(config, block_size, rngs) if config.student_width else None
    space = ActionSpace(-ones, ones, 0 * ones, ones)
    return Model(encoder, predictor, space, guide, config, library, diffusion, student)
