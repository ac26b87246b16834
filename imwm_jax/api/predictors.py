"""An ensemble of an agent's predictor."""

import dataclasses
import tempfile
from pathlib import Path

import jax

from imwm_jax.api.agent import Agent, for_goals
from imwm_jax.api.bases import on_base
from imwm_jax.api.training import opened
from imwm_jax.core import keys
from imwm_jax.core.ensemble import Ensemble
from imwm_jax.core.errors import check_count
from imwm_jax.data.dataset import Dataset
from imwm_jax.models.model import initial
from imwm_jax.models.predictor import rollout_loss
from imwm_jax.runtime import latents
from imwm_jax.runtime.corpus import limit_horizon, prepare
from imwm_jax.runtime.ensembles import fit_ensemble
from imwm_jax.runtime.stages import RATES, RUNS_ONCE


def fit_predictors(
    agent: Agent, data: Dataset | str | Path, *, members: int = 5, steps: int = 6000, seed: int = 0
) -> Ensemble:
    """Trains new predictors on the latents that the agent's frozen encoder gives for `data`.

    Give them to `cautious` with any of the agent's planners.
    """
    model, dataset = for_goals(agent).model, opened(data, None, agent).repair_outliers()
    count = check_count("members", members)
    config = limit_horizon(dataset, on_base(agent, dataset, {}))
    corpus = prepare(dataset, config, keys.check_seed(seed))
    corpus = dataclasses.replace(corpus, space=model.space)
    with tempfile.TemporaryDirectory() as cache:
        windows = corpus.windows(latents.encode(dataset, model.encoder, Path(cache)), corpus.train)
    windows = corpus.add_partial_windows(windows)
    build = jax.vmap(lambda key: initial(model.config, model.space.size, key).predictor)
    firsts = jax.random.split(keys.stream(seed, "members"), count)
    fresh = Ensemble(jax.jit(build, compiler_options=RUNS_ONCE)(firsts))
    rate = RATES[model.config.predictor]
    return fit_ensemble(fresh, rollout_loss, windows, steps=steps, learning_rate=rate, seed=seed)[0]
