"""What the experiments share: flags, scores that survive a stop, and the files they write."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging
from matplotlib.figure import Figure

import imwm_jax as iw
from imwm_jax.api import device_evaluation, evaluation
from imwm_jax.api.players import controllers
from imwm_jax.control.base import Controller
from imwm_jax.core import keys
from imwm_jax.core.files import staged, write_json
from imwm_jax.runtime import machine, scoring, store
from imwm_jax.runtime.pairs import PROTOCOLS, Pairs, Protocol, draw_pairs

FOUR = ["two_room", "reacher", "push_t", "cube"]
CHECKPOINTS = flags.DEFINE_list("checkpoints", FOUR, "Folders or tasks' names.")
OUT = flags.DEFINE_string("out", None, "The folder to write to, or to resume in.", required=True)
SEED = flags.DEFINE_integer("seed", 2027, "Of the episodes. Tune on 1000, and report on another.")
STRICT = PROTOCOLS["strict"]
KEPT = ["episodes", "success", "ci95", "true_state", "plan_seconds", "rollouts_per_25_steps"]


def launch(
    measure: Callable[[iw.Agent], Any],
    report: Callable[[dict], tuple[Any, Figure]],
    checkpoints: list[str] = FOUR,
) -> None:
    """Measures each checkpoint, and writes what `report` makes of them by name."""

    def main(_: list[str]) -> None:
        logging.set_verbosity(logging.WARNING)
        agents = {Path(name).name: iw.load(name) for name in CHECKPOINTS.value}
        if not agents or len(agents) < len(CHECKPOINTS.value):
            raise app.UsageError("Give --checkpoints, whose folders have distinct names.")
        results, figure = report({task: measure(agent) for task, agent in agents.items()})
        setting = {"seed": SEED.value, "machine": machine.describe()}
        write_json(Path(OUT.value, f"{name}.json"), setting | results)
        with staged(Path(OUT.value, f"{name}.png")) as draft:
            figure.savefig(draft, dpi=110)
        print(f"Wrote {name}.json and {name}.png to {OUT.value}")

    name = Path(measure.__code__.co_filename).stem
    flags.set_default(CHECKPOINTS, checkpoints)
    app.run(main)


def remembered(agent: iw.Agent, label: str, compute: Callable[[], Any]) -> Any:
    """Returns what `compute` gave for this model, label and seed, in this folder."""
    model = f"{agent.record['task']}-{store.digest(agent.model)[:12]}"
    path = Path(OUT.value, "parts", f"{model}-{label}-{SEED.value}.json")
    if not path.exists():
        write_json(path, compute())
    return json.loads(path.read_text())


@functools.cache
def pairs(task: str, rules: Protocol, episodes: int) -> Pairs:
    """Returns the pairs that `imwm eval` plays."""
    key = keys.stream(SEED.value, "evaluate/pairs")
    return draw_pairs(iw.envs.make(task), rules, episodes, key)


def score(
    agent: iw.Agent, name: str, controller: Controller, played: Pairs, rules: Protocol = STRICT
) -> dict[str, Any]:
    """Returns the usual scores, with "outcomes" as a digit for each episode."""
    env = evaluation.simulator(agent, None)[1]
    full, _ = device_evaluation.play(name, env, agent.model, controller, played, rules, SEED.value)
    outcomes = "".join(str(int(record["success"])) for record in full["records"])
    steps = [record["steps_to_success"] for record in full["records"] if record["success"]]
    median = {"median_steps": float(np.median(steps)) if steps else None}
    return {key: full[key] for key in KEPT} | median | {"outcomes": outcomes}


def scores(
    agent: iw.Agent, planners: Any, episodes: int, rules: Protocol = STRICT
) -> dict[str, dict]:
    """Scores planners by name, or labelled `make_mpc` controllers."""
    task, env = evaluation.simulator(agent, None)
    players = controllers(agent.model, env, planners)
    setting = "" if rules == STRICT else f"-{rules.name}{rules.goal_offset or ''}-{rules.budget}"

    def play(name: str) -> dict[str, Any]:
        return score(agent, name, players[name], pairs(task, rules, episodes), rules)

    return {
        name: remembered(agent, f"{name}{setting}-{episodes}", functools.partial(play, name))
        for name in planners
    }


def comparisons(rows: dict[str, dict]) -> list[dict[str, Any]]:
    """Compares the planners on the episodes that all of them played."""
    count = min(len(row["outcomes"]) for row in rows.values())
    outcomes = {name: np.array(list(row["outcomes"][:count])) == "1" for name, row in rows.items()}
    return scoring.comparisons(outcomes)
