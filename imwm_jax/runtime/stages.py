"""The training recipe: an encoder from frames, then everything else from its frozen latents."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.tree_util import Partial

from imwm_jax.core import keys
from imwm_jax.core.config import PER_COLOUR, TrainConfig
from imwm_jax.core.trees import PyTree
from imwm_jax.data.windows import Windows
from imwm_jax.models import bank
from imwm_jax.models.diffusion import Diffusion, denoising_loss, distillation_loss, inertia
from imwm_jax.models.encoder import Encoder
from imwm_jax.models.intuition import contrastive_loss
from imwm_jax.models.lewm import CPU_STEPS_PER_CALL, Joint, calibrated, lewm_loss
from imwm_jax.models.library import library
from imwm_jax.models.model import Diagnostics, Guide, Model, initial
from imwm_jax.models.palette import fit_palette
from imwm_jax.models.predictor import Predictor, error_metric, rollout_loss
from imwm_jax.models.pretraining import pretraining, pretraining_loss
from imwm_jax.models.proposal import cloning_loss
from imwm_jax.runtime import latents
from imwm_jax.runtime.clips import Clips
from imwm_jax.runtime.corpus import Corpus
from imwm_jax.runtime.fit import Curves, Loss, Source, Stage, fit
from imwm_jax.runtime.scaling import scaling

BATCH = 256
RUNS_ONCE = {"xla_backend_optimization_level": 0}  # Optimising would take longer than running.
RATES = {
    "keypoints": 5e-3,
    "conv": 2e-3,
    "vit": 5e-5,
    "mlp": 3e-3,
    "gated": 1e-2,
    "transformer": 1e-4,
}


class Trainer:
    """Runs the stages in turn. Each keeps its progress in its own part of `folder`."""

    def __init__(self, corpus: Corpus, settings: TrainConfig, seed: int, folder: Path) -> None:
        self._corpus, self._settings, self._seed, self._folder = corpus, settings, seed, folder
        self._curves: dict[str, Curves] = {}

    def train(self, base: Model | None, cache: Path | None) -> tuple[Model, dict[str, Any]]:
        """Returns the model, with its training curves and held-out measures.

        With a `base`, its encoder and predictor are kept as they are. Latents go to `cache`, by
        default with the rest of the progress.
        """
        corpus = self._corpus
        build = jax.jit(initial, static_argnums=(0, 1), compiler_options=RUNS_ONCE)
        model = build(corpus.config, corpus.space.size, self._key("weights"))
        model = model.replace(space=corpus.space)
        if base is not None:
            model = model.replace(
                encoder=base.encoder, predictor=base.predictor, student=base.student
            )
        elif corpus.config.encoder == "vit":
            model = self._train_lewm(model)
        elif corpus.config.encoder != "state":
            model = model.replace(encoder=self._train_encoder(model.encoder))

        encoded = latents.encode(corpus.dataset, model.encoder, cache or self._folder / "latents")
        if base is None and corpus.config.encoder != "vit":
            centre, spread = scaling(encoded[corpus.dataset.rows(corpus.train)], corpus)
            model = model.replace(encoder=model.encoder.replace(centre=centre, scale=spread))
            encoded = (encoded - np.asarray(centre)) / np.asarray(spread)
        data, held_out = (corpus.windows(encoded, e) for e in (corpus.train, corpus.held_out))
        if base is None:
            model = model.replace(predictor=self._train_predictor(model.predictor, data))
        if self._settings.intuition_steps:
            model = model.replace(guide=self._train_guide(model, data))
        elif base is not None:
            model = model.replace(guide=base.guide)
        if corpus.config.landmarks:
            lengths, rng = corpus.dataset.lengths[corpus.train], np.random.default_rng(self._seed)
            found = library(np.asarray(data.observations), lengths, corpus.config, rng)
            model = model.replace(library=found)
        if corpus.config.subgoals:
            model = model.replace(diffusion=self._train_diffusion(model.diffusing(), data))

        measures = {k: float(v) for k, v in _measure(model, held_out, self._key("measure")).items()}
        diagnostics = Diagnostics(measures.pop("r_inv"), measures.pop("r_lag"))
        model = model.replace(guide=model.guided().replace(diagnostics=diagnostics))
        return model, {"held_out": measures, "curves": self._curves}

    def _train_encoder(self, encoder: Encoder) -> Encoder:
        config, clips = self._corpus.config, self._clips(horizon=1)
        pool = clips.read(0) if config.encoder == "palette" else clips(0)
        rows = np.random.default_rng(self._seed).choice(pool.starts, 256)
        frames = pool.observations[rows]
        del pool  # Its turn may end before this stage does.
        encoder = encoder.replace(
            background=jnp.asarray(np.median(np.array(frames), 0), jnp.float32)
        )

        if config.encoder == "palette":
            images, count = jax.vmap(encoder.normalise)(frames), config.frame_latents // PER_COLOUR
            behind = encoder.background / encoder.contrast
            return encoder.replace(net=fit_palette(images, behind, count, self._key("palette")))
        block_size = config.block * self._corpus.space.size
        parts = jax.jit(
            lambda key: pretraining(config, block_size, nnx.Rngs(key)), compiler_options=RUNS_ONCE
        )
        loss = Partial(pretraining_loss, encoder.replace(net=None))
        trained = self._fit(self._encoder_stage(), parts(self._key("heads")), loss, clips)
        return encoder.replace(net=trained.net)

    def _train_lewm(self, model: Model) -> Model:
        stage, clips = self._encoder_stage(), self._clips(horizon=model.config.window)
        stage = dataclasses.replace(stage, cpu_steps_per_call=CPU_STEPS_PER_CALL)
        encoder = model.encoder.replace(net=None)
        joint = Joint(model.encoder.net, model.predictor)  # type: ignore[arg-type]
        joint = self._fit(stage, joint, Partial(lewm_loss, encoder), clips)
        # The final weights get batch statistics of their own, in place of a running average.
        batch = clips(stage.steps - 1).sample(self._key("statistics"), 4 * stage.batch)
        joint = jax.jit(calibrated)(encoder, joint.replace(precision="float32"), batch)[0]
        return model.replace(encoder=encoder.replace(net=joint.net), predictor=joint.predictor)

    def _encoder_stage(self) -> Stage:
        steps, batch = self._settings.encoder_steps, self._settings.encoder_batch
        return Stage("encoder", steps, batch, RATES[self._corpus.config.encoder])

    def _clips(self, horizon: int) -> Clips:
        return Clips(self._corpus, horizon, self._settings.encoder_batch, self._seed)

    def _train_predictor(self, predictor: Predictor, data: Windows) -> Predictor:
        rate = RATES[self._corpus.config.predictor]
        stage = self._latent_stage("predictor", self._settings.predictor_steps, BATCH // 2, rate)
        data = self._corpus.add_partial_windows(data)
        return self._fit(stage, predictor, rollout_loss, lambda _: data)

    def _train_guide(self, model: Model, data: Windows) -> Guide:
        guide = model.guided()
        stage = Stage("intuition", self._settings.intuition_steps, BATCH, 3e-3)
        intuition = self._fit(stage, guide.intuition, contrastive_loss, lambda _: data)
        stage = self._latent_stage("proposal", self._settings.proposal_steps, BATCH, 2e-3)
        data = data.replace(overtime=model.config.overtime)
        all_windows = self._corpus.add_partial_windows(data)
        proposal = self._fit(stage, guide.proposal, cloning_loss, lambda _: all_windows)
        return Guide(
            intuition, proposal, *_survey(intuition, model.predictor, data, self._key("bank"))
        )

    def _train_diffusion(self, model: Diffusion, data: Windows) -> Diffusion:
        latents, steps = np.asarray(data.observations), data.horizon * data.block
        starts = np.asarray(data.starts)
        leaps, moves = (latents[starts + x] - latents[starts] for x in (steps, data.block))
        spread = np.sqrt(np.mean(leaps**2, axis=0)) + 1e-6
        model = model.replace(spread=jnp.float32(spread), weights=jnp.float32(inertia(moves)))
        for name, part, loss, steps, batch in [
            ("diffusion", "denoiser", denoising_loss, self._settings.diffusion_steps, 2 * BATCH),
            (
                "distillation",
                "student",
                distillation_loss,
                self._settings.distillation_steps,
                BATCH,
            ),
        ]:
            stage = Stage(name, steps, batch, RATES["gated"], muon=True)
            net = self._fit(stage, getattr(model, part), Partial(loss, model), lambda _: data)
            model = model.replace(**{part: net})
        return model

    def _latent_stage(self, name: str, steps: int, batch: int, rate: float) -> Stage:
        if self._corpus.config.predictor == "gated":  # Muon's steps cost more, and need more data.
            return Stage(name, steps, 2 * batch, RATES["gated"], muon=True)
        return Stage(name, steps, batch, rate)

    def _fit(self, stage: Stage, model: PyTree, loss: Loss, data: Source) -> PyTree:
        key, folder = self._key(stage.name), self._folder / stage.name
        model, self._curves[stage.name] = fit(stage, model, loss, data, key, folder)
        return model

    def _key(self, purpose: str) -> jax.Array:
        return keys.stream(self._seed, f"train/{purpose}")


@jax.jit
def _survey(
    intuition: PyTree, predictor: Predictor, data: Windows, key: jax.Array
) -> tuple[bank.Bank, jax.Array]:
    entries = data.sample(key, bank.ENTRIES, forget=0.0)
    return bank.bank(intuition, entries), error_metric(predictor, entries)


@jax.jit
def _measure(model: Model, held_out: Windows, key: jax.Array) -> dict[str, jax.Array]:
    def measure(key: jax.Array) -> dict[str, jax.Array]:
        batch = held_out.sample(key, BATCH, forget=0.0)
        actions = batch.blocks.reshape(BATCH, -1, model.space.size)
        actions -= actions.mean(axis=(0, 1))
        return {
            "prediction_error": rollout_loss(model.predictor, batch, key)[1]["error"],
            "copy_last_error": jnp.mean((batch.future - batch.context.latents[:, -1:]) ** 2),
            "cloning_error": cloning_loss(model.guided().proposal, batch, key)[1]["error"],
            "r_inv": contrastive_loss(model.guided().intuition, batch, key)[1]["information"],
            "r_lag": jnp.sum(actions[:, 1:] * actions[:, :-1])
            / (jnp.sum(actions[:, 1:] ** 2) + 1e-12),
        }

    return jax.tree.map(jnp.mean, jax.lax.map(measure, jax.random.split(key, 16)))
