"""The studies behind the task `glasses`, on the folder of a finished `imwm run --task=glasses`.

python -m experiments.glasses --run=runs/glasses --out=runs/glasses-studies
"""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from absl import app, flags, logging

import imwm_jax as iw
from imwm_jax.api import glasses_training
from imwm_jax.control import push_terms
from imwm_jax.control.pushers import Random
from imwm_jax.core.files import write_json
from imwm_jax.core.trees import gather, take
from imwm_jax.costs.vetoes import chance, novelty
from imwm_jax.methods import glasses
from imwm_jax.models.pushes import TILTS, forecasts
from imwm_jax.runtime import folders, machine, store, table_scores, tables

RUN = flags.DEFINE_string("run", None, "The run's folder, with its rounds.", required=True)
OUT = flags.DEFINE_string("out", None, "The folder to write to, or to resume in.", required=True)
STUDIES = flags.DEFINE_list("studies", "nudge,vetoes,tables,rounds", "Those to do.")
VALIDATION, REPORTED = 1000, 2027  # Seeds: settings are chosen on the first alone.
NUDGES = {
    "steady": [0.04, 0.05, 0.06, 0.08],
    "tippy": [0.01, 0.015, 0.02, 0.03, 0.04],
    "berth": [0.01, 0.003, -0.01],
    "margin": [0.0, 0.002, 0.004],
    "reluctance": [-0.01, 0.0, 0.01],
}


def remembered(label: str, given: Any, compute: Callable[[], Any]) -> Any:
    """Returns what `compute` gave for this label and the arrays `given`, in this folder."""
    path = Path(OUT.value, "parts", f"{label}-{store.digest(given)[:12]}.json")
    if not path.exists():
        write_json(path, compute())
    return json.loads(path.read_text())


def score(name: str, policy: tables.Policy, seed: int, count: int = 200) -> dict[str, Any]:
    def play() -> dict[str, Any]:
        played = tables.play_many(name, policy, seed, "evaluate", count)
        leaned = int((played.pushes.outcome.tilt > TILTS[1]).sum())
        return table_scores.summary(played) | {"leaned_10_degrees": leaned}

    return remembered(f"{name}-{seed}-{count}", policy, play)


def brief(scores: dict[str, dict]) -> dict[str, dict]:
    return {k: {x: row[x] for x in row if x != "records"} for k, row in scores.items()}


@functools.cache
def rounds_of(run: str) -> list:
    agent = iw.load(Path(run))
    return glasses_training.train(agent.config, agent.record["seed"], Path(run, folders.PROGRESS))[
        1
    ]


def nudge(agent: Any) -> dict:
    """Tunes each setting in turn, twice, for the most glasses racked, then the fewest pushes."""
    best, tried = {name: values[1] for name, values in NUDGES.items()}, {}

    def racked(settings: dict[str, float]) -> tuple[float, int]:
        row = score("nudge", glasses.nudge(**settings), VALIDATION)
        tried[str(settings)] = {name: row[name] for name in ["racked", "toppled", "pushes"]}
        return row["racked"], -row["pushes"]

    for name in 2 * list(NUDGES):
        best = max((best | {name: value} for value in NUDGES[name]), key=racked)
    return {"best": best, "tried": tried}


def vetoes(agent: Any) -> dict:
    """Tries the published veto, three changes to it, and the set that `veto` has."""
    rows = take(gather([x.data for x in rounds_of(RUN.value)]), slice(None, None, 5))
    known = jax.jit(forecasts)(agent.ensemble.member(0), rows).inputs
    published = glasses.published(0.01)
    sets = {
        "1%": published,
        "0.1%": glasses.published(0.001),
        "1% and leaning": published | {"lean": chance(push_terms.leaning, 0.02)},
        "1% and novelty": published | {"new": novelty(lambda x, *_: x.inputs, known, 0.95)},
        "strict": glasses.strict(),
    }
    return brief(
        {k: score(k, glasses.pusher(agent.ensemble, x), VALIDATION) for k, x in sets.items()}
    )


def fresh_tables(agent: Any) -> dict:
    """Plays 200 tables with every planner, and 500 others with `veto`."""
    scores = {x: score(x, agent.planner(x), REPORTED) for x in glasses.FLOORS | glasses.PLANNERS}
    more = {"veto": score("veto", agent.planner("veto"), REPORTED + 1, 500)}
    return {
        "200": brief(scores),
        "comparisons": table_scores.comparisons(scores),
        "500": brief(more),
    }


def rounds(agent: Any) -> dict:
    """Compares the second round with none, and with as many more random pushes."""
    (first, *later), seed = rounds_of(RUN.value), agent.record["seed"]
    count = sum(len(x.data["tilt"]) for x in later)
    rows = gather([first.data, tables.collect("more random", Random(), seed, count)])
    control = glasses_training.fitted(agent.config, rows, seed, Path(OUT.value, "control"))[0]
    models = {"round 1": first.model, "more random": control, "all rounds": agent.ensemble}
    sources = {"random": Random(), "planned": glasses.explorer(first.model)}
    held_out = {k: tables.collect(k, policy, REPORTED, 4000) for k, policy in sources.items()}
    scores = {k: score("veto", glasses.policy(x, "veto"), REPORTED) for k, x in models.items()}
    return {
        "tables": brief(scores),
        "comparisons": table_scores.comparisons(scores),
        "held_out": {
            name: {k: table_scores.accuracy(model, rows) for k, rows in held_out.items()}
            for name, model in models.items()
        },
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    studies = {"nudge": nudge, "vetoes": vetoes, "tables": fresh_tables, "rounds": rounds}
    if unknown := set(STUDIES.value) - studies.keys():
        raise app.UsageError(f"Unknown studies {unknown}. Choose from: {', '.join(studies)}.")
    agent, results = iw.load(Path(RUN.value)), {"machine": machine.describe()}
    for name in STUDIES.value:
        results[name] = studies[name](agent)
        write_json(Path(OUT.value, "glasses.json"), results)
    print(f"Wrote glasses.json to {OUT.value}")


if __name__ == "__main__":
    app.run(main)
