"""Scores of played tables, and of a model's forecasts."""

import collections
import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from imwm_jax.core.ensemble import Ensemble
from imwm_jax.envs.tableware import TOPPLE, length
from imwm_jax.models.pushes import forecasts
from imwm_jax.runtime.scoring import sign_test, wilson
from imwm_jax.runtime.tables import Played

CHANCES = [0.0, 0.001, 0.01, 0.05, 0.2, 0.5, 1.0]  # Edges of the calibration's bins.
RESAMPLES = 2000


def summary(played: Played) -> dict[str, Any]:
    """Returns one planner's entry in the results."""
    glasses, outcome = played.before.present.sum(axis=1), played.pushes.outcome
    racked = glasses - played.after.present.sum(axis=1)
    pushes = np.bincount(played.pushes.table, minlength=len(glasses))
    columns = {"glasses": glasses, "racked": racked, "pushes": pushes}
    return {
        "episodes": len(glasses),
        "glasses": int(glasses.sum()),
        "racked": float(racked.sum() / glasses.sum()),
        "ci95": interval(racked, glasses),
        "toppled": int(outcome.toppled.sum()),
        "toppled_ci95": wilson(int(outcome.toppled.sum()), len(glasses)),
        "pushes": int(pushes.sum()),
        "blocked": int(outcome.blocked.sum()),
        "endings": dict(collections.Counter(played.endings).most_common()),
        "plan_seconds": played.seconds / len(glasses),
        "true_state": False,
        "records": [
            {name: int(column[i]) for name, column in columns.items()} | {"ending": ending}
            for i, ending in enumerate(played.endings)
        ],
    }


def interval(racked: np.ndarray, glasses: np.ndarray) -> list[float]:
    """Returns the 95% interval of the share. Glasses share a fate, so tables are resampled."""
    if racked.sum() in (0, glasses.sum()):  # Resampling would then claim certainty.
        return wilson(int((racked > 0).sum()), len(glasses))
    random = np.random.default_rng(0)
    draws = (random.integers(len(glasses), size=len(glasses)) for _ in range(RESAMPLES))
    return np.percentile([racked[x].sum() / glasses[x].sum() for x in draws], [2.5, 97.5]).tolist()


def comparisons(scores: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Compares each two planners table by table, by the exact two-sided sign test."""
    rows = []
    for second, first in itertools.combinations(scores, 2):
        for measure in ["racked", "pushes"]:
            ours, theirs = ([x[measure] for x in scores[k]["records"]] for k in (first, second))
            more, fewer = int(np.greater(ours, theirs).sum()), int(np.less(ours, theirs).sum())
            p_value = sign_test(more, fewer)
            row = {"planner": first, "against": second, "measure": measure}
            rows.append(row | {"more": more, "fewer": fewer, "p_value": p_value})
    return rows


def accuracy(ensemble: Ensemble, rows: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Compares the members' mean forecast with what recorded pushes did."""
    moves, chances = jax.device_get(_forecast(ensemble, dict(rows)))
    toppled, bins = rows["tilt"] > TOPPLE, np.digitize(chances, CHANCES[1:-1])
    errors = length(moves - rows["moves"])[~toppled, 0]
    return {
        "pushes": len(toppled),
        "median_error": float(np.median(errors)) if len(errors) else None,
        "expected_topples": float(chances.sum()),
        "topples": int(toppled.sum()),
        "calibration": [
            {
                "chances": CHANCES[i : i + 2],
                "pushes": int((bins == i).sum()),
                "expected_topples": float(chances[bins == i].sum()),
                "topples": int(toppled[bins == i].sum()),
            }
            for i in map(int, np.unique(bins))
        ],
    }


@jax.jit
def _forecast(ensemble: Ensemble, rows: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    each = jax.vmap(forecasts, (0, None))(ensemble.members, rows)
    return each.moves.mean(axis=0), jax.nn.sigmoid(each.logits[..., 0]).mean(axis=0)
