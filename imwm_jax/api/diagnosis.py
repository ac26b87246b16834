"""From an agent to the part of it that is at fault."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from imwm_jax import solvers
from imwm_jax.api.agent import Agent
from imwm_jax.api.evaluation import simulator
from imwm_jax.api.requests import MAX_EPISODES
from imwm_jax.core import devices, keys
from imwm_jax.core.errors import check_count
from imwm_jax.core.files import write_json, write_text
from imwm_jax.envs.base import Env
from imwm_jax.runtime import folders, imagination, probes, report
from imwm_jax.runtime.oracle_study import oracle_study
from imwm_jax.runtime.pairs import PROTOCOLS, draw_pairs
from imwm_jax.runtime.verdict import verdict

OUTPUTS = ["diagnosis.json", "diagnosis.html"]
PROBED = 3000


@jax.enable_x64(False)
def diagnose(
    agent: Agent,
    *,
    episodes: int = 20,
    samples: int = 100,
    iterations: int = 10,
    task: str | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Examines the encoder, predictor, cost and search against the simulator's true state.

    Args:
        agent: the model to examine.
        episodes: of the oracle study.
        samples: candidates a round of its CEM. The paper has 300.
        iterations: rounds of its CEM. The paper has 30.
        task: the simulator, by default the one that the agent's data came from.
        seed: of the fresh demonstrations and the searches.
        out: a folder for diagnosis.json and diagnosis.html.
        overwrite: replace those files if they exist.

    Returns:
        What diagnosis.json holds.
    """
    check_count("episodes", episodes, most=MAX_EPISODES)
    task, env = simulator(agent, task)
    planner = agent.planner("world_model", solver=solvers.cem(samples, iterations))
    data_key, window_key, pair_key, plan_key = jax.random.split(keys.stream(seed, "diagnose"), 4)
    with folders.reserve(out, OUTPUTS, overwrite) as folder:
        data = imagination.sample(env, agent.model, data_key)
        errors, pictures = imagination.imagine(env, agent.model, data, window_key)
        pairs = draw_pairs(env, PROTOCOLS["strict"], episodes, pair_key)
        found = {
            "task": task,
            "seed": seed,
            "probes": _probes(env, data),
            "collapse": probes.collapse(data.latents),
            "errors": errors,
            "oracle_study": oracle_study(env, agent.model.encoder, planner, pairs, plan_key),
        }
        found["verdict"] = verdict(found)

        def write(folder: Path) -> None:
            write_json(folder / "diagnosis.json", found)
            write_text(folder / "diagnosis.html", report.diagnosis_page(found, pictures))

        if folder is not None:
            devices.once(lambda: write(folder))
    return found


def _probes(env: Env, data: imagination.Sample) -> dict[str, dict[str, float]]:
    rows = np.linspace(0, len(data.vectors) - 1, PROBED, dtype=int)
    variables = jax.device_get(_variables(env, data.vectors[rows]))
    return probes.probe(data.latents[rows], variables, fitted=data.episodes[rows] % 4 > 0)


@jax.jit
def _variables(env: Env, vectors: jax.Array) -> dict[str, jax.Array]:
    return jax.vmap(lambda vector: env.variables(env.from_vector(vector)))(vectors)
