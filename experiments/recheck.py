"""Plays every shipped checkpoint once on new episodes, and tests it against its documented score.

python -m experiments.recheck --seed=31337 --out=runs/recheck
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging
from scipy import stats

import imwm_jax as iw
from imwm_jax.core.files import write_json
from imwm_jax.core.manifest import shipped
from imwm_jax.runtime import machine

SEED = flags.DEFINE_integer("seed", None, "One that no documented score used.", required=True)
OUT = flags.DEFINE_string("out", None, "The folder to write to, or to resume in.", required=True)
RESULTS = Path(__file__).with_name("results")
EPISODES = {"goals": 200, "glasses": 100, "rewards": 32}
FAR = {"far_door": "waypoints"} | dict.fromkeys(["wall", "maze_medium", "maze_giant"], "hierarchy")


def documented(task: str, kind: str) -> tuple[str, Any]:
    """Returns the planner that the manual puts first, and its outcome in each episode."""

    def read(name: str) -> Any:
        return json.loads((RESULTS / f"{name}.json").read_text())

    if kind == "rewards":
        return "tdmpc2", read(task)["planners"]["tdmpc2"]["returns"]
    if kind == "glasses":
        score = read(task)["tables"]["200"]["veto"]
        assert score["racked"] == 1, "Only then do the counts say how many tables were cleared."
        return "veto", [1] * score["episodes"]
    if task in FAR:
        score = read("far_goals")["tasks"][task]["planners"][FAR[task]]
        return FAR[task], list(map(int, score["outcomes"]))
    return "fast", list(map(int, read("table")["strict"]["tasks"][task]["fast"]["outcomes"]))


def check(task: str) -> dict[str, Any]:
    """The one-sided test is Fisher's for successes, and Mann and Whitney's for returns."""
    agent, out = iw.load(task), Path(OUT.value, f"{task}-{SEED.value}")
    name, old = documented(task, agent.kind)
    if not (out / "results.json").exists():
        iw.evaluate(agent, [name], episodes=EPISODES[agent.kind], seed=SEED.value, out=out)
    scores = json.loads((out / "results.json").read_text())["planners"]
    if agent.kind == "rewards":
        new = scores[name]["returns"]
        p_value = stats.mannwhitneyu(new, old, alternative="less").pvalue
    else:
        records = scores[name]["records"]
        new = [x["success"] if "success" in x else x["racked"] == x["glasses"] for x in records]
        p_value = stats.fisher_exact([[sum(x), x.count(0)] for x in (new, old)], "less").pvalue
    measure = next(x for x in ("return", "racked", "success") if x in scores[name])
    return {
        "planner": name,
        "documented": {"episodes": len(old), "mean": np.mean(old)},
        "new": {"episodes": len(new), "mean": np.mean(new)},
        "scores": {k: {measure: x[measure], "ci95": x["ci95"]} for k, x in scores.items()},
        "p_value": p_value,
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    rows, floor = {task: check(task) for task in shipped()}, 0.0
    for rank, row in enumerate(sorted(rows.values(), key=lambda row: row["p_value"])):
        floor = row["holm"] = min(max(floor, (len(rows) - rank) * row["p_value"]), 1.0)
    setting = {"seed": SEED.value, "machine": machine.describe()}
    write_json(Path(OUT.value, "recheck.json"), setting | {"checkpoints": rows})
    for task, row in rows.items():
        print(task, row["documented"]["mean"], row["new"]["mean"], row["holm"])


if __name__ == "__main__":
    app.run(main)
