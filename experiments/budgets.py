"""Success against rollouts and planning time, as each planner's search grows.

python -m experiments.budgets --out=runs/experiments
"""

import dataclasses
from typing import Any

from absl import flags
from matplotlib.figure import Figure

import imwm_jax as iw
from experiments import shared
from imwm_jax import methods
from imwm_jax.core.config import ModelConfig
from imwm_jax.runtime import figures

EPISODES = flags.DEFINE_integer("episodes", 100, "For each point.", lower_bound=1)
CEM = [(30, 3), (100, 10), (300, 30)]
BUDGETS = {"world_model": CEM, "imwm": CEM, "fast": [(8, 1), (39, 2), (128, 3)]}
AXES = {"rollouts_per_25_steps": "rollouts per 25 steps", "plan_seconds": "planning an episode (s)"}


def measure(agent: iw.Agent) -> dict[str, list]:
    curves = {"proposal": {"proposal": methods.PLANNERS["proposal"](agent.model)}}
    config = agent.model.config  # A recipe may have turned the search of `fast` off.
    config = dataclasses.replace(config, search=config.search or ModelConfig.search)
    searching = agent.model.replace(config=config)
    for name, budgets in BUDGETS.items():
        mpc, curves[name] = methods.PLANNERS[name](searching), {}
        for samples, iterations in budgets:
            size = {
                "samples": samples,
                "iterations": iterations,
                "elites": max(round(samples / 10), 2),
            }
            planner = mpc.planner.replace(solver=mpc.planner.solver.replace(**size))
            curves[name][f"{name}-{samples}x{iterations}"] = mpc.replace(planner=planner)
    return {
        name: list(shared.scores(agent, points, EPISODES.value).values())
        for name, points in curves.items()
    }


def report(tasks: dict[str, Any]) -> tuple[dict[str, Any], Figure]:
    figure = Figure(figsize=(3.6 * len(tasks) + 1.4, 5.6), layout="constrained")
    grid = figure.subplots(len(AXES), len(tasks), squeeze=False)
    for row, (key, label) in zip(grid, AXES.items(), strict=True):
        for ax, (task, curves) in zip(row, tasks.items(), strict=True):
            for name, points in curves.items():
                values, errors = zip(*map(figures.percent, points), strict=True)
                spans = [[error[side, 0] for error in errors] for side in (0, 1)]
                ax.errorbar([x[key] for x in points], values, spans, fmt="o-", label=name)
            ax.set(title=task, xscale="log", xlabel=label, ylabel="success (%)")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right upper")
    return {"tasks": tasks}, figure


if __name__ == "__main__":
    flags.adopt_module_key_flags(shared)  # Lists them in --help.
    shared.launch(measure, report)
