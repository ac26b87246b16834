"""The planners for far goals beside the flat ones, under the protocol long.

python -m experiments.far_goals --out=runs/experiments
"""

from typing import Any

from absl import flags
from matplotlib.figure import Figure

import imwm_jax as iw
from experiments import shared
from imwm_jax.runtime import figures
from imwm_jax.runtime.pairs import rules_of

EPISODES = flags.DEFINE_integer("episodes", 200, "For each planner.", lower_bound=1)
SLOW = flags.DEFINE_integer("id_wm_episodes", 16, "For the published budget.", lower_bound=1)
SLOW_TASKS = flags.DEFINE_list("id_wm_tasks", "wall", "Where that is run.")


def measure(agent: iw.Agent) -> dict[str, Any]:
    model, rules = agent.model, rules_of(iw.envs.make(agent.record["task"]), "long")
    names = ["noop", "random", "world_model", "flat"]
    names += ["segments", "waypoints"] * bool(model.library) + ["hierarchy"] * bool(model.diffusion)
    rows = shared.scores(agent, names, EPISODES.value, rules)
    found = {"budget": rules.budget, "planners": rows, "comparisons": shared.comparisons(rows)}
    if agent.record["task"] in SLOW_TASKS.value:
        found["side_by_side"] = shared.scores(agent, ["id_wm", "hierarchy"], SLOW.value, rules)
    return found


def report(tasks: dict[str, Any]) -> tuple[dict[str, Any], Figure]:
    return {"tasks": tasks}, figures.success_bars({k: x["planners"] for k, x in tasks.items()})


if __name__ == "__main__":
    flags.adopt_module_key_flags(shared)  # Lists them in --help.
    shared.launch(measure, report, ["far_door", "wall", "maze_medium", "maze_giant"])
