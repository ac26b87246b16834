"""Compares `distilled` with exact CEM on the same episodes: success, and the cost of a first plan.

python -m experiments.distillation --checkpoints=runs/distilled --out=runs/experiments
"""

import functools
from typing import Any

import jax
import numpy as np
from absl import flags
from matplotlib.figure import Figure

import imwm_jax as iw
from experiments import shared
from imwm_jax import methods
from imwm_jax.api import evaluation
from imwm_jax.core import keys, trees
from imwm_jax.runtime import episodes, scoring

EPISODES = flags.DEFINE_integer("episodes", 100, "For each planner.", lower_bound=1)
PLANNERS = ["world_model", "distilled"]


def run_episode(agent: iw.Agent, name: str, index: int) -> dict[str, Any]:
    """Runs an episode of `imwm eval` one plan at a time, and stops at success to save plans."""
    task, env = evaluation.simulator(agent, None)
    encoder, controller = agent.model.encoder, methods.controller(agent.model, name)
    pair = trees.take(shared.pairs(task, shared.STRICT, EPISODES.value), np.s_[index : index + 1])
    features = episodes.perceived(env, encoder, pair)
    carry = episodes.begin(env, controller, pair.start, features.start)
    key = keys.numbered(keys.stream(shared.SEED.value, "evaluate/act"), np.array([index]))
    costs = []
    for steps in np.arange(shared.STRICT.budget).reshape(-1, controller.inner.execute):
        batch = key, jax.device_get(carry), pair.goal, features.goal
        carry, trace = episodes.play_pairs(env, encoder, controller, batch, steps)
        costs.append(float(carry.memory.inner.cost[0]))
        if trace.hits.any():
            break
    return {"success": bool(trace.hits.any()), "first_cost": costs[0]}


def score_planner(agent: iw.Agent, name: str) -> dict[str, Any]:
    if name == "world_model":  # Its episodes are then shared by every student of this teacher.
        agent = agent.replace(model=agent.model.replace(student=None))
    records = [
        shared.remembered(
            agent,
            f"{name}-episode{index}",
            functools.partial(run_episode, agent, name, index),
        )
        for index in range(EPISODES.value)
    ]
    successes = [record["success"] for record in records]
    return {
        "episodes": len(records),
        "success": np.mean(successes),
        "ci95": scoring.wilson(sum(successes), len(records)),
        "outcomes": "".join(str(int(success)) for success in successes),
        "first_costs": [float(f"{record['first_cost']:.4g}") for record in records],
    }


def measure(agent: iw.Agent) -> dict[str, Any]:
    planners = {name: score_planner(agent, name) for name in PLANNERS}
    return {"planners": planners, "comparisons": shared.comparisons(planners)}


def report(checkpoints: dict[str, Any]) -> tuple[dict[str, Any], Figure]:
    figure = Figure(figsize=(4.5 * len(checkpoints), 3.5), layout="constrained")
    (axes,) = figure.subplots(1, len(checkpoints), squeeze=False)
    for ax, (checkpoint, results) in zip(axes, checkpoints.items(), strict=True):
        for name, score in results["planners"].items():
            ax.ecdf(score["first_costs"], label=name)
        ax.set(title=checkpoint, xscale="log", ylabel="fraction of episodes")
        ax.set(xlabel="first plan's cost under the teacher")
        ax.legend()
    return {"checkpoints": checkpoints}, figure


if __name__ == "__main__":
    flags.adopt_module_key_flags(shared)  # Lists them in --help.
    shared.launch(measure, report, [])
