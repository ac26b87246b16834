"""IMWM with retrieval alone, the hybrid cost alone, and each of the gate's recipes.

python -m experiments.ablation --out=runs/experiments
"""

from typing import Any

from absl import flags
from matplotlib.figure import Figure

import imwm_jax as iw
from experiments import shared
from imwm_jax.methods import gate, imwm
from imwm_jax.runtime import figures

EPISODES = flags.DEFINE_integer("episodes", 100, "For each recipe.", lower_bound=1)
RECIPES = [
    gate.WORLD_MODEL_ONLY,
    gate.Recipe("retrieval_only", 0.0, retrieve=True),
    gate.Recipe("hybrid_cost_only", gate.BALANCED.intuition_weight, retrieve=False),
    gate.BALANCED,
    gate.INTUITION_DOMINANT,
]


def measure(agent: iw.Agent) -> dict[str, Any]:
    planners = {recipe.name: imwm.imwm(agent.model, recipe) for recipe in RECIPES}
    scores = shared.scores(agent, planners, EPISODES.value)
    return {"gate": gate.routing(agent.model.guided().diagnostics), "recipes": scores}


def report(tasks: dict[str, Any]) -> tuple[dict[str, Any], Figure]:
    scores = {
        task: found["recipes"] | {"the gate's choice": found["recipes"][found["gate"]["recipe"]]}
        for task, found in tasks.items()
    }
    return {"tasks": tasks}, figures.success_bars(scores)


if __name__ == "__main__":
    flags.adopt_module_key_flags(shared)  # Lists them in --help.
    shared.launch(measure, report)
