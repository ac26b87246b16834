"""Trains LeWM's predictor, at its published size, on the frozen latents of a bundled encoder.

python -m experiments.teacher --data=push_t.h5 --out=runs/teacher
"""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags
from flax import nnx

import imwm_jax as iw
from imwm_jax.core import keys
from imwm_jax.core.recipes import SIZES
from imwm_jax.data.windows import Windows
from imwm_jax.models.model import Model
from imwm_jax.models.predictor import rollout_loss
from imwm_jax.models.transformer import TransformerPredictor
from imwm_jax.runtime import latents
from imwm_jax.runtime.corpus import prepare
from imwm_jax.runtime.fit import Stage, fit

CHECKPOINT = flags.DEFINE_string("checkpoint", "push_t", "Supplies the frozen encoder.")
DATA = flags.DEFINE_string("data", None, "Demonstrations of the checkpoint's task.")
OUT = flags.DEFINE_string("out", None, "The directory to write to, or to resume in.")
STEPS = flags.DEFINE_integer("steps", 5000, "Updates.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 1024, "Rollouts in an update.", lower_bound=1)
LEARNING_RATE = 3e-3


def make_untrained_teacher(model: Model) -> Model:
    """Pads the encoder's latent with zeros to LeWM's width, which preserves every distance."""
    latent_size = SIZES["paper"]["latent_size"]
    padding = latent_size - model.config.latent_size
    config = dataclasses.replace(
        model.config, predictor="transformer", history=1, latent_size=latent_size, padding=padding
    )
    encoder = model.encoder.replace(
        padding=padding, centre=jnp.pad(model.encoder.centre, (0, padding))
    )
    block_size = config.block * model.space.size
    build = jax.jit(lambda key: TransformerPredictor(config, block_size, nnx.Rngs(key)))
    return Model(encoder, build(keys.stream(0, "teacher/weights")), model.space, None, config)


def train_teacher(model: Model, windows: Windows, directory: Path) -> tuple[Model, dict]:
    stage = Stage("predictor", STEPS.value, BATCH_SIZE.value, LEARNING_RATE, muon=True)
    key = keys.stream(0, "teacher/batches")
    predictor, curves = fit(stage, model.predictor, rollout_loss, lambda _: windows, key, directory)
    return model.replace(predictor=predictor), curves


def main(_: list[str]) -> None:
    output_directory = Path(OUT.value)
    agent = iw.load(CHECKPOINT.value)
    dataset = iw.load_dataset(DATA.value)
    model = make_untrained_teacher(agent.model)
    corpus = dataclasses.replace(prepare(dataset, model.config, seed=0), space=model.space)
    encoded = latents.encode(dataset, agent.model.encoder, output_directory / "latents")
    windows = corpus.windows(np.pad(encoded, [(0, 0), (0, model.config.padding)]), corpus.train)
    model, curves = train_teacher(model, windows, output_directory / "progress")
    record = {"task": agent.record["task"], "curves": {"predictor": curves}}
    iw.Agent(model, json.dumps(record)).save(output_directory / "checkpoint")


if __name__ == "__main__":
    flags.mark_flags_as_required(["data", "out"])
    app.run(main)
