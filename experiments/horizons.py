"""The hierarchy beside the flat planner, as goals lie farther along a demonstration.

python -m experiments.horizons --checkpoints=STATE,PIXELS --out=runs/experiments
"""

from typing import Any

from absl import flags
from matplotlib.figure import Figure

import imwm_jax as iw
from experiments import shared
from imwm_jax.runtime import figures
from imwm_jax.runtime.pairs import rules_of

EPISODES = flags.DEFINE_integer("episodes", 100, "For each offset.", lower_bound=1)
FAR = flags.DEFINE_integer("far_episodes", 200, "For random goals.", lower_bound=1)
OFFSETS = flags.DEFINE_list("offsets", "25,50,75,150", "Steps from the start to the goal.")
PLANNERS = ["noop", "random", "flat", "hierarchy"]


def measure(agent: iw.Agent) -> dict[str, Any]:
    env = iw.envs.make(agent.record["task"])
    settings = {x: (EPISODES.value, rules_of(env, "strict", int(x))) for x in OFFSETS.value}
    settings["random"] = FAR.value, rules_of(env, "long")
    rows = {name: shared.scores(agent, PLANNERS, *setting) for name, setting in settings.items()}
    return {
        name: {"planners": row, "comparison": shared.comparisons(row)[-1]}
        for name, row in rows.items()
    }


def report(models: dict[str, Any]) -> tuple[dict[str, Any], Figure]:
    figure, axes = figures.panels(len(models), width=3.8)
    for ax, (model, goals) in zip(axes, models.items(), strict=True):
        for name in PLANNERS[2:]:
            values = [100 * x["planners"][name]["success"] for x in goals.values()]
            ax.plot(list(goals), values, "o-", label=name)
        ax.set(title=model, xlabel="steps to the goal", ylabel="success (%)", ylim=(0, 102))
    axes[0].legend(frameon=False)
    return {"models": models}, figure


if __name__ == "__main__":
    flags.adopt_module_key_flags(shared)  # Lists them in --help.
    shared.launch(measure, report, [])
