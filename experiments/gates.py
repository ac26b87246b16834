"""The gate study: TD-MPC2 with its planner on for all, some or none of the training.

python -m experiments.gates --tasks=acrobot_swingup --out=runs/gates
"""

import itertools
import json
import statistics
from pathlib import Path
from typing import Any

from absl import app, flags, logging

import imwm_jax as iw
from imwm_jax.api import reward_evaluation, reward_training
from imwm_jax.core import reward_config
from imwm_jax.core.errors import lookup
from imwm_jax.core.files import staged, write_json
from imwm_jax.runtime import arms, figures, gates, machine

TASKS = flags.DEFINE_list("tasks", "acrobot_swingup", "Tasks with a reward.")
ARMS = flags.DEFINE_list("arms", "always,never,on_at,probe", "Also off_at and no_consistency.")
SEEDS = flags.DEFINE_list("seeds", "1,2,3", "Tune on 1000 and up, and report on others.")
SIZE = flags.DEFINE_string("size", "small", "Or 1m or 5m.")
SETTINGS = flags.DEFINE_string("settings", "{}", "JSON of settings for every arm, such as steps.")
EPISODES = flags.DEFINE_integer("episodes", 32, "Of each run's final evaluation.")
OUT = flags.DEFINE_string("out", None, "The folder to write to, or to resume in.", required=True)
SWITCH = 3 / 8  # Of the steps: the study's 150,000 of 400,000.
UNPLANNED = ["never", "off_at"]  # These are scored by their policy, and the others with planning.
BEST = 1000.0  # The return that no Control Suite episode exceeds.


def settings(task: str, arm: str) -> dict[str, Any]:
    given = json.loads(SETTINGS.value)
    step = round(SWITCH * reward_config.recipe(task, SIZE.value, given).steps)
    known = {x: {"gate": x, "gate_step": step * x.endswith("_at")} for x in reward_config.GATES}
    return given | lookup("arm", arm, known | {"no_consistency": {"consistency": 0.0}})


def train(task: str, seed: int) -> float:
    """Trains the arms a stretch each in turn, so that a machine's drift slows them all alike.

    Returns the mean time of a plan, which takes its turn too.
    """
    folder, size = Path(OUT.value, task), SIZE.value
    path = folder / f"plan-seconds-{seed}.json"
    times = json.loads(path.read_text()) if path.exists() else []
    trainings = [
        reward_training.stretches(
            task, folder / f"{arm}-{seed}", size, ["state"], seed, False, settings(task, arm)
        )
        for arm in ARMS.value
    ]
    for models in itertools.zip_longest(*trainings):
        times.append(reward_evaluation.plan_seconds(next(filter(None, models)), seconds=1.0))
        write_json(path, times)
    return statistics.mean(times)


def measure(task: str, arm: str, seed: int) -> tuple[dict[str, Any], list]:
    """Returns one run's values and its curve."""
    out = Path(OUT.value, task, f"{arm}-{seed}")
    agent = iw.load(out / "checkpoint")
    path, curve = out / f"returns-{EPISODES.value}.json", agent.record["curve"]
    if not path.exists():
        write_json(path, iw.evaluate(agent, episodes=EPISODES.value, seed=seed))
    scores = json.loads(path.read_text())["planners"]
    return {
        "seed": seed,
        "return": scores["policy" if arm in UNPLANNED else "tdmpc2"]["return"],
        **{name: score["return"] for name, score in scores.items()},
        "steps": curve[-1]["step"],
        "seconds": sum(point["seconds"] for point in curve),
        "planned_steps": gates.planned_steps(curve),
    }, curve


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    for task in TASKS.value:
        runs, curves = ({arm: [] for arm in ARMS.value if settings(task, arm)} for _ in range(2))
        for seed in dict.fromkeys(map(int, SEEDS.value)):
            plan = {"plan_seconds": train(task, seed)}
            for arm in runs:
                run, curve = measure(task, arm, seed)
                runs[arm].append(run | plan), curves[arm].append(curve)
                print(task, arm, run | plan, flush=True)
        found = arms.compare(runs, BEST)
        for name in ("tdmpc2", "policy"):  # Under one controller, arms differ in training alone.
            alike = {arm: [x | {"return": x[name]} for x in runs[arm]] for arm in runs}
            found[f"all_scored_with_{name}"] = arms.compare(alike, BEST)
        setting = {"size": SIZE.value, "episodes": EPISODES.value, "machine": machine.describe()}
        write_json(Path(OUT.value, f"gates_{task}.json"), setting | {"arms": runs} | found)
        with staged(Path(OUT.value, f"gates_{task}.png")) as draft:
            figures.learning_curves(curves).savefig(draft, dpi=110)
        print(json.dumps(found, indent=1))


if __name__ == "__main__":
    app.run(main)
