"""Each way of weighting the distance over time, as more or less of a plan is executed.

python -m experiments.objectives --out=runs/experiments
"""

import dataclasses
from typing import Any

from absl import flags
from matplotlib.figure import Figure

import imwm_jax as iw
from experiments import shared
from imwm_jax.costs.terms import OBJECTIVES
from imwm_jax.planning.latent import latent_planner
from imwm_jax.planning.planner import PathTerm
from imwm_jax.runtime import figures

EPISODES = flags.DEFINE_integer("episodes", 100, "For each point.", lower_bound=1)
SAMPLES = flags.DEFINE_integer("samples", 100, "Of the CEM.", lower_bound=20)
ITERATIONS = flags.DEFINE_integer("iterations", 10, "Of the CEM.", lower_bound=1)
HORIZON, EXECUTED = 15, [1, 3, 5, 15]  # In blocks.


def measure(agent: iw.Agent) -> dict[str, Any]:
    block, solver = agent.model.config.block, iw.solvers.cem(SAMPLES.value, ITERATIONS.value)
    rules = dataclasses.replace(shared.STRICT, budget=HORIZON * block)  # One whole plan.

    def score(objective: str, blocks: int) -> dict[str, Any]:
        if blocks == HORIZON and objective != "running":  # The other three then coincide.
            objective = "terminal"
        term = PathTerm(iw.costs.Distance(objective))
        planner = latent_planner(agent.model, solver, distance=term, horizon=HORIZON)
        label = f"{objective}-{blocks}-{SAMPLES.value}x{ITERATIONS.value}"
        mpc = iw.make_mpc(planner, blocks * block)
        return shared.scores(agent, {label: mpc}, EPISODES.value, rules)[label]

    return {name: [score(name, blocks) for blocks in EXECUTED] for name in OBJECTIVES} | {
        "floors": shared.scores(agent, ["noop", "random"], EPISODES.value, rules)
    }


def report(tasks: dict[str, Any]) -> tuple[dict[str, Any], Figure]:
    figure, axes = figures.panels(len(tasks), width=3.8)
    for ax, (task, curves) in zip(axes, tasks.items(), strict=True):
        for name in OBJECTIVES:
            ax.plot(EXECUTED, [100 * x["success"] for x in curves[name]], "o-", label=name)
        ax.set(title=task, xticks=EXECUTED, xlabel="blocks executed", ylabel="success (%)")
    axes[0].legend(frameon=False)
    return {"executed": EXECUTED, "tasks": tasks}, figure


if __name__ == "__main__":
    flags.adopt_module_key_flags(shared)  # Lists them in --help.
    shared.launch(measure, report, ["two_room", "reacher", "push_t"])
