"""From an agent to scores and a report."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imwm_jax import envs, methods
from imwm_jax.api.agent import Agent, for_goals
from imwm_jax.api.device_evaluation import on_device
from imwm_jax.api.host_evaluation import on_host
from imwm_jax.api.players import check_sizes
from imwm_jax.api.requests import check_request, check_task
from imwm_jax.api.sketches import sketches
from imwm_jax.control.mpc import MPC
from imwm_jax.core.errors import InputError
from imwm_jax.envs.base import Env
from imwm_jax.envs.hosted import Hosted
from imwm_jax.methods.gate import routing
from imwm_jax.nets.layers import precision_of
from imwm_jax.runtime import folders, machine, report, scoring
from imwm_jax.runtime.pairs import rules_of


def evaluate(
    agent: Agent,
    planners: Sequence[str] | Mapping[str, MPC] | None = None,
    *,
    episodes: int = 200,
    protocol: str | None = None,
    goal_offset: int | None = None,
    task: Any = None,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Plays the same fresh episodes with each planner, and with `noop` and `random`.

    Args:
        agent: the model that all planners share.
        planners: names, or a mapping from labels to one's own `make_mpc` controllers.
        episodes: start and goal pairs.
        protocol: "strict", "paper" to keep the pairs that start solved, or "long" for far goals.
            By default the task's own.
        goal_offset: steps from a start to its goal, in place of 25. The budget is twice that.
        task: the simulator, by default the one that the agent's data came from. It may be
            `envs.from_gymnasium(...)`.
        seed: of the pairs and the searches. No seed repeats an episode that `collect` writes.
        out: a folder for results.json and report.html.
        overwrite: replace those files if they exist.

    Returns:
        What results.json holds.
    """
    check_request(planners, episodes, methods.NAMES, methods.RESERVED)
    task, model = _named(agent, task), agent.model
    rules = rules_of(
        envs.with_goals(task) if isinstance(task, str) else None, protocol, goal_offset
    )
    planners = planners or methods.defaults(model, rules.name)
    with folders.reserve(out, folders.REPORTED, overwrite) as folder:
        if isinstance(task, str):
            scores, pairs, film = on_device(
                model, simulator(agent, task)[1], planners, episodes, rules, seed
            )
        else:
            scores, pairs, film = on_host(model, task, planners, episodes, rules, seed)
        sights = {"pixels": f"{agent.image_size}x{agent.image_size} frames", "state": "true state"}
        results = {
            "task": task if isinstance(task, str) else task.name,
            "protocol": dataclasses.asdict(rules),
            "seed": seed,
            "observation": " and ".join(sights[name] for name in model.encoder.observed),
            "gate": model.guide and routing(model.guide.diagnostics),
            "precision": precision_of(model.predictor),
            "machine": machine.describe(),
            "comparisons": scoring.comparisons(
                {
                    k: np.array([x["success"] for x in score["records"]])
                    for k, score in scores.items()
                }
            ),
            "planners": scores,
            "pairs": pairs,
        }

        def page() -> str:
            env = envs.with_goals(task) if isinstance(task, str) else None
            return report.page(
                results, agent.record, film, sketches(env, model, scores, pairs) if env else {}
            )

        folders.write_results(folder, results, page)
    return results


def simulator(agent: Agent, task: Any) -> tuple[str, Env]:
    task = _named(for_goals(agent), task)
    if not isinstance(task, str):
        raise InputError(f"This needs a built-in task: {', '.join(envs.TASKS)}.")
    env = envs.with_goals(task)
    check_sizes(agent.model, task, env.action_size, env.state_size)
    return task, env


def _named(agent: Agent, task: Any) -> str | Hosted:
    if task is not None:
        task = envs.resolve(task)
        check_task(agent.record.get("task"), task)
        return task
    if agent.record.get("task") not in envs.TASKS:  # An id in a file must not import a module.
        raise InputError(
            f"The checkpoint's data names no task. Say where to evaluate with --task: "
            f"{', '.join(envs.TASKS)}, or a Gymnasium id."
        )
    return agent.record["task"]
