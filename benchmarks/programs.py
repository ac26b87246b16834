"""The main compiled programs, each as a function with example or abstract arguments."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.tree_util import Partial

import imwm_jax as iw
from imwm_jax import methods
from imwm_jax.core import recipes
from imwm_jax.core.config import DistillationConfig
from imwm_jax.data.windows import Windows, windows
from imwm_jax.envs import rewarding
from imwm_jax.methods import tdmpc2
from imwm_jax.models import diffusion, lewm, pretraining
from imwm_jax.models.intuition import contrastive_loss
from imwm_jax.models.model import Model, initial
from imwm_jax.models.predictor import rollout_loss
from imwm_jax.models.proposal import cloning_loss
from imwm_jax.models.td_learning import Learner
from imwm_jax.runtime import distillation, episodes, fit, stages
from imwm_jax.runtime.online import Loop

Program = tuple[Callable[..., Any], tuple]
ROW_COUNT = 1000  # Of the training data.
EPISODE_COUNT = 64


def _make_model(task: str | None, size: str = "small", **overrides: Any) -> Model:
    """Returns a model of ones: a program depends only on shapes."""
    config = dataclasses.replace(recipes.recipe(task, size, {})[0], **overrides)
    shapes = jax.eval_shape(lambda: initial(config, 2, jax.random.key(0)))
    return jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes)


def _make_planning(planner: iw.Planner, model: Model, problem_count: int) -> Program:
    latents = np.zeros((problem_count, model.config.latent_size), np.float32)
    return iw.Planner.batch, (planner, jax.random.key(0), latents, latents)


def make_bundled_planning(task: str, name: str) -> Program:
    agent = iw.load(task)
    return _make_planning(agent.planner(name), agent.model, 1)


def make_paper_planning(name: str, kernels: str, problem_count: int) -> Program:
    agent = iw.Agent(_make_model(None, "paper", student_width=DistillationConfig.width))
    planner = agent.planner(name, precision="bfloat16", kernels=kernels)
    return _make_planning(planner, agent.model, problem_count)


def _make_training(stage: fit.Stage, model: Any, loss: fit.Loss, data: Windows) -> Program:
    arguments = Partial(loss), data, jax.random.key(0)
    state = jax.eval_shape(functools.partial(fit.begin, stage), model, *arguments)
    return functools.partial(fit.update_repeatedly, stage), (state, *arguments, np.int32(1))


def _make_windows(observations: np.ndarray, history: int, block: int, horizon: int) -> Windows:
    actions = np.zeros((ROW_COUNT, 10 // block), np.float32)
    return windows(observations, actions, np.array([ROW_COUNT]), history, block, horizon)


def make_encoder_training(size: str) -> Program:
    model, settings = _make_model(None, size), recipes.recipe(None, size, {})[1]
    config, encoder = model.config, model.encoder.replace(net=None)
    stage = fit.Stage("encoder", 1000, settings.encoder_batch, 1e-3)
    frames = np.zeros((ROW_COUNT, config.image_size, config.image_size, 3), np.uint8)
    if config.encoder == "vit":
        joint, clips = (
            lewm.Joint(model.encoder.net, model.predictor),
            _make_windows(frames, 1, 1, 3),
        )
        return _make_training(stage, joint, Partial(lewm.lewm_loss, encoder), clips)
    parts = jax.eval_shape(lambda: pretraining.pretraining(config, 10, nnx.Rngs(0)))
    loss = Partial(pretraining.pretraining_loss, encoder)
    return _make_training(stage, parts, loss, _make_windows(frames, 1, 1, 1))


def make_latent_training(name: str) -> Program:
    model = _make_model("push_t", subgoals=5, student_width=DistillationConfig.width)
    config, guide, teacher = model.config, model.guided(), model.diffusing()
    network, loss, batch_size = {
        "predictor": (model.predictor, rollout_loss, stages.BATCH),
        "intuition": (guide.intuition, contrastive_loss, stages.BATCH),
        "proposal": (guide.proposal, cloning_loss, 2 * stages.BATCH),
        "diffusion": (
            teacher.denoiser,
            Partial(diffusion.denoising_loss, teacher),
            2 * stages.BATCH,
        ),
        "one_step": (teacher.student, Partial(diffusion.distillation_loss, teacher), stages.BATCH),
        "student": (model.student, rollout_loss, distillation.BATCH_SIZE),
    }[name]
    latents = np.zeros((ROW_COUNT, config.latent_size), np.float32)
    data = _make_windows(latents, config.history, config.block, config.horizon)
    stage = fit.Stage(name, 1000, batch_size, 1e-3, muon=name != "intuition")
    return _make_training(stage, network, loss, data)


def make_episodes(task: str, name: str) -> Program:
    model, env = iw.load(task).model, iw.envs.make(task)
    controller = methods.controller(model, name)
    vectors = np.zeros((EPISODE_COUNT, env.state_size), np.float32)
    latents = np.zeros((EPISODE_COUNT, model.config.latent_size), np.float32)
    carry = jax.eval_shape(episodes.begin, env, controller, vectors, latents)
    batch = jax.random.split(jax.random.key(0), EPISODE_COUNT), carry, vectors, latents
    return episodes.play_pairs, (
        env,
        model.encoder,
        controller,
        batch,
        jnp.arange(episodes.STRETCH),
    )


def make_online_training(task: str) -> Program:
    loop = Loop(rewarding.resolve(task), jax.random.key(0), tdmpc2.explorer, tdmpc2.tdmpc2)
    model = iw.load(task).model
    state = jax.eval_shape(lambda: loop.begin(Learner.of(model), ROW_COUNT))
    return Loop.advance, (loop, state, np.int32(1), np.True_)


P = functools.partial
PROGRAMS: dict[str, Callable[[], Program]] = {
    **{
        f"plan/push_t/{name}": P(make_bundled_planning, "push_t", name)
        for name in ("world_model", "imwm", "proposal", "fast")
    },
    "plan/far_door/waypoints": P(make_bundled_planning, "far_door", "waypoints"),
    **{
        f"plan/paper/{kernels}/{count}": P(make_paper_planning, "world_model", kernels, count)
        for kernels in ("xla", "fused")
        for count in (1, 50)
    },
    "plan/paper/distilled": P(make_paper_planning, "distilled", "xla", 1),
    **{f"train/encoder/{size}": P(make_encoder_training, size) for size in recipes.SIZES},
    **{
        f"train/{name}": P(make_latent_training, name)
        for name in ("predictor", "intuition", "proposal", "diffusion", "one_step", "student")
    },
    "episodes/push_t/fast": P(make_episodes, "push_t", "fast"),
    "episodes/maze_medium/hierarchy": P(make_episodes, "maze_medium", "hierarchy"),
    "online/cartpole_swingup": P(make_online_training, "cartpole_swingup"),
}
