"""IMWM's oracle study, with the rest of each checkpoint's diagnosis.

python -m experiments.oracle --checkpoints=two_room --out=runs/experiments
"""

from typing import Any

from absl import flags
from matplotlib.figure import Figure

import imwm_jax as iw
from experiments import shared
from imwm_jax.runtime import figures

# Episodes, samples and iterations. One search of the paper's size takes minutes on Cube.
SIZES = {"two_room": (100, 300, 30), "cube": (16, 64, 4)}
OTHERS = (30, 300, 30)
SIZE = flags.DEFINE_list("size", None, "Episodes, samples and iterations, for every task.")


def measure(agent: iw.Agent) -> dict[str, Any]:
    size = list(map(int, SIZE.value or SIZES.get(agent.record["task"], OTHERS)))
    study = dict(zip(["episodes", "samples", "iterations"], size, strict=True))
    label = "oracle-{episodes}-{samples}x{iterations}".format(**study)
    return shared.remembered(
        agent, label, lambda: iw.diagnose(agent, seed=shared.SEED.value, **study)
    )


def report(tasks: dict[str, Any]) -> tuple[dict[str, Any], Figure]:
    names = ["predictor", "simulator", "any_candidate"]
    scores = {task: {x: found["oracle_study"][x] for x in names} for task, found in tasks.items()}
    return {"tasks": tasks}, figures.success_bars(scores)


if __name__ == "__main__":
    flags.adopt_module_key_flags(shared)  # Lists them in --help.
    shared.launch(measure, report)
