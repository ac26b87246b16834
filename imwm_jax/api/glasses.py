"""`load`, `run` and `evaluate` for the task `glasses`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from imwm_jax.api import glasses_training
from imwm_jax.api.glasses_agent import GlassesAgent, load
from imwm_jax.api.requests import check_request
from imwm_jax.control.learned_pushers import Pusher
from imwm_jax.core import devices
from imwm_jax.core.errors import lookup
from imwm_jax.core.glasses_config import GlassesConfig
from imwm_jax.core.keys import check_seed
from imwm_jax.core.manifest import PREVIOUS
from imwm_jax.envs.tableware import PER_GLASS, PER_TABLE
from imwm_jax.methods import glasses
from imwm_jax.runtime import folders, machine, table_report, table_scores, tables

__all__ = ["evaluate", "load", "run"]

PROTOCOL = {"name": "tables", "pushes_a_glass": PER_GLASS, "pushes_a_table": PER_TABLE}


def run(
    task: str,
    out: str | Path,
    *,
    planners: Sequence[str] | None = None,
    episodes: int = 200,
    seed: int = 0,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Collects, trains and evaluates in `out`. `settings` are fields of `GlassesConfig`."""
    for name in settings:
        lookup(f"setting for {task}", name, dataclasses.asdict(GlassesConfig()))
    out, config = Path(out).expanduser(), GlassesConfig(**settings)
    config.check()
    _check_request(planners, episodes, seed)
    folders.refuse_finished(out, overwrite)
    job = {"task": task, "seed": seed} | dataclasses.asdict(config)
    with folders.claim_training(out, job, overwrite):
        if not (out / "checkpoint").exists():
            # The rounds stay in the folder, since their pushes take long to simulate.
            agent = glasses_training.train(config, seed, out / folders.PROGRESS)[0]
            devices.once(lambda: agent.save(out / "checkpoint"))
        devices.once(lambda: folders.clear(out, [PREVIOUS]))
        agent = load(out / "checkpoint")
        return evaluate(agent, planners, episodes=episodes, seed=seed, out=out, overwrite=True)


def evaluate(
    agent: GlassesAgent,
    planners: Sequence[str] | Mapping[str, tables.Policy] | None = None,
    *,
    episodes: int = 200,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Plays the same `episodes` fresh tables with each planner, and with `noop` and `random`.

    `planners` are names, or a mapping from labels to pytrees like those of `agent.planner`.
    """
    _check_request(planners, episodes, seed)
    with folders.reserve(out, folders.REPORTED, overwrite) as folder:
        if not isinstance(planners, Mapping):
            planners = {name: agent.planner(name) for name in planners or glasses.PLANNERS}
        played = {
            name: tables.play_many(name, policy, seed, "evaluate", episodes)
            for name, policy in (
                {x: agent.planner(x) for x in glasses.FLOORS} | dict(planners)
            ).items()
        }
        scores = {name: table_scores.summary(games) for name, games in played.items()}
        results = {
            "task": "glasses",
            "protocol": PROTOCOL,
            "seed": seed,
            "observation": "kinds and sizes, with centres and widths from a noisy camera",
            "machine": machine.describe(),
            "comparisons": table_scores.comparisons(scores),
            "planners": scores,
        }

        def page() -> str:
            surveys = {
                name: functools.partial(glasses.survey, policy)
                for name, policy in planners.items()
                if isinstance(policy, Pusher) and policy.planner.idle().vetoes
            }
            shown = {name: played[name] for name in planners}
            return table_report.page(results, agent.record, shown, surveys)

        folders.write_results(folder, results, page)
    return results


def _check_request(planners: Sequence[str] | Mapping | None, episodes: int, seed: int) -> None:
    check_request(planners, episodes, glasses.FLOORS | glasses.PLANNERS, glasses.FLOORS)
    check_seed(seed)
