"""The rules of evidence for comparing ways to train."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

SEEDS = 3  # For each arm, at least.
CEILING = 0.95  # Of the best possible return.

# One for each seed, with its "return", "steps", "seconds", "planned_steps" and "plan_seconds".
Runs = Sequence[Mapping[str, float]]


def compare(arms: Mapping[str, Runs], best: float) -> dict[str, Any]:
    """Compares each two arms by the exact two-sided Mann-Whitney test, or says why not."""
    if few := [name for name, runs in arms.items() if len(runs) < SEEDS]:
        return {"declined": f"Fewer than {SEEDS} seeds in: {', '.join(few)}."}
    if len(budgets := {run["steps"] for runs in arms.values() for run in runs}) > 1:
        return {"declined": f"The budgets differ: {sorted(budgets)} steps."}
    returns = {name: _values(runs, "return") for name, runs in arms.items()}
    exact = stats.PermutationMethod(n_resamples=np.inf)  # Unlike "exact", it allows ties.
    tests = [
        {
            "arm": first,
            "against": second,
            "gain": returns[first].mean() - returns[second].mean(),
            "p_value": stats.mannwhitneyu(returns[first], returns[second], method=exact).pvalue,
        }
        for first, second in itertools.combinations(arms, 2)
    ]
    at_ceiling = all(values.mean() >= CEILING * best for values in returns.values())
    found = {"at_ceiling": at_ceiling, "tests": tests}
    return found | (_savings(arms) if "always" in arms else {})


def _savings(arms: Mapping[str, Runs]) -> dict[str, Any]:
    """Predicts a saving as the planner's share of the time, times its share of steps skipped.

    The first share comes from timing a plan apart, so a prediction never sees its arm's clock.
    """
    means = {
        name: {key: _values(runs, key).mean() for key in runs[0]} for name, runs in arms.items()
    }
    always = means["always"]
    share = always["plan_seconds"] * always["planned_steps"] / always["seconds"]
    gain = always["return"] - means["never"]["return"] if "never" in arms else 0
    rows = {}
    for name, arm in means.items():
        planned = arm["planned_steps"] / always["planned_steps"]
        rows[name] = {
            "planning_kept": planned,
            "gain_kept": (arm["return"] - means["never"]["return"]) / gain if gain > 0 else None,
            "predicted_saving": share * (1 - planned),
            "observed_saving": 1 - arm["seconds"] / always["seconds"],
        }
    return {"planner_share": share, "savings": rows}


def _values(runs: Runs, key: str) -> np.ndarray:
    return np.array([run[key] for run in runs], float)
