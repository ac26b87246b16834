"""Where each task lies in the plane of the gate's two diagnostics.

python -m experiments.routing --out=runs/experiments
"""

import itertools
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

import imwm_jax as iw
from experiments import shared
from imwm_jax.methods import gate
from imwm_jax.models.model import Diagnostics
from imwm_jax.runtime import figures

RECIPES = [gate.WORLD_MODEL_ONLY, gate.INTUITION_DOMINANT, gate.BALANCED]


def measure(agent: iw.Agent) -> dict[str, Any]:
    return gate.routing(agent.model.guided().diagnostics)


def report(tasks: dict[str, Any]) -> tuple[dict[str, Any], Figure]:
    figure, (ax,) = figures.panels(1, width=6.4, height=4.0)
    lags, informations = np.linspace(-0.3, 1, 261), np.linspace(0, 1, 201)
    chosen = [[RECIPES.index(gate.gate(Diagnostics(y, x))) for x in lags] for y in informations]
    regions = ax.contourf(lags, informations, chosen, np.arange(4) - 0.5, cmap="Pastel2")
    handles = regions.legend_elements()[0]
    for (task, found), marker in zip(tasks.items(), itertools.cycle("osx+^")):
        handles += ax.plot(
            found["r_lag"], found["r_inv"], "k" + marker, fillstyle="none", label=task
        )
    ax.legend(handles, [*(recipe.name for recipe in RECIPES), *tasks], loc="lower right")
    ax.set(xlabel="r_lag", ylabel="r_inv")
    return {"tasks": tasks}, figure


if __name__ == "__main__":
    flags.adopt_module_key_flags(shared)  # Lists them in --help.
    shared.launch(measure, report)
