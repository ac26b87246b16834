"""Success of every planner on every task, under both protocols.

python -m experiments.table --out=runs/experiments
"""

import functools
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

import imwm_jax as iw
from experiments import shared
from imwm_jax.api import evaluation
from imwm_jax.api.players import controllers
from imwm_jax.core import trees
from imwm_jax.runtime import figures, scoring
from imwm_jax.runtime.pairs import PROTOCOLS

STRICT = flags.DEFINE_integer("episodes", 600, "Under strict.", lower_bound=1)
PAPER = flags.DEFINE_integer("paper_episodes", 300, "Under paper.", lower_bound=1)
PLANNERS = flags.DEFINE_list("planners", "world_model,imwm,proposal,fast", "Beside the floors.")


def measure(agent: iw.Agent) -> dict[str, Any]:
    task, env = evaluation.simulator(agent, None)
    sizes = {"strict": STRICT.value, "paper": PAPER.value}

    def play(name: str) -> dict[str, Any]:
        # The two lists share most of their pairs, which are played once.
        both = trees.gather([shared.pairs(task, PROTOCOLS[x], sizes[x]) for x in sizes])
        rows = np.hstack([both.start, both.goal])
        _, distinct, places = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        score = shared.score(agent, name, players[name], trees.take(both, distinct))
        parts = np.split(np.array(list(score["outcomes"]))[places], [STRICT.value])
        return {
            protocol: score | scoring.rate(part == "1") | {"outcomes": "".join(part)}
            for protocol, part in zip(sizes, parts, strict=True)
        }

    players, label = controllers(agent.model, env, PLANNERS.value), "{strict}+{paper}"
    return {
        name: shared.remembered(
            agent, f"{name}-{label.format(**sizes)}", functools.partial(play, name)
        )
        for name in players
    }


def report(tasks: dict[str, Any]) -> tuple[dict[str, Any], Figure]:
    results = {}
    for protocol in ("strict", "paper"):
        scores = {task: {k: v[protocol] for k, v in rows.items()} for task, rows in tasks.items()}
        results[protocol] = {
            "mean": {
                name: np.mean([rows[name]["success"] for rows in scores.values()])
                for name in PLANNERS.value
            },
            "tasks": scores,
            "comparisons": {
                task: shared.comparisons({name: rows[name] for name in PLANNERS.value})
                for task, rows in scores.items()
            },
        }
    return results, figures.success_bars(results["strict"]["tasks"])


if __name__ == "__main__":
    flags.adopt_module_key_flags(shared)  # Lists them in --help.
    shared.launch(measure, report)
