"""Scores with their intervals, and paired comparisons."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats


def wilson(successes: int, episodes: int) -> list[float]:
    """Returns the 95% Wilson interval."""
    return list(map(float, stats.binomtest(successes, episodes).proportion_ci(method="wilson")))


def sign_test(more: int, fewer: int) -> float:
    """Returns the exact two-sided p-value of so many pairs that went each way."""
    return float(stats.binomtest(more, more + fewer).pvalue) if more + fewer else 1.0


def rate(success: np.ndarray) -> dict[str, Any]:
    """Scores the outcomes [episodes]."""
    interval = wilson(int(success.sum()), len(success))
    return {"episodes": len(success), "success": float(success.mean()), "ci95": interval}


def summary(hits: np.ndarray, distances: np.ndarray) -> dict[str, Any]:
    """Scores what happened after each step [episodes, budget]."""
    records = [
        {
            "success": bool(row.any()),
            "success_at_end": bool(row[-1]),
            "steps_to_success": int(row.argmax()) + 1 if row.any() else None,
            "final_distance": float(final),
        }
        for row, final in zip(hits, distances[:, -1], strict=True)
    ]
    return rate(np.asarray(hits.any(axis=1))) | {
        "success_at_end": float(hits[:, -1].mean()),
        "records": records,
    }


def comparisons(successes: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Compares each two planners on the same episodes, by the exact two-sided McNemar test."""
    rows = []
    for second, first in itertools.combinations(successes, 2):
        wins = int((successes[first] & ~successes[second]).sum())
        losses = int((successes[second] & ~successes[first]).sum())
        row = {"planner": first, "against": second, "wins": wins, "losses": losses}
        rows.append(row | {"p_value": sign_test(wins, losses)})
    return rows
