"""Reads a diagnosis: which of the encoder, predictor, cost and search is at fault."""

from collections.abc import Mapping
from typing import Any

MIN_EXPLAINED = 0.8
MAX_ERROR = 0.25  # As a share of the error of assuming that nothing moves.
MAX_LOSS = 0.15  # The share of episodes that one part may lose.


def verdict(found: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns for each part whether it is at fault, the evidence, and what to try if it is."""
    name, worst = min(found["probes"].items(), key=lambda item: item[1]["r2"])
    error = sum(found["errors"]["predictor"]) / (sum(found["errors"]["copy_last"]) + 1e-30)
    study = found["oracle_study"]
    count, learned, true = (
        study["simulator"]["episodes"],
        *(study[key]["success"] for key in ("predictor", "simulator")),
    )
    passed_over, unfound = (
        len(study["ranks_in_other_failures"]),
        study["failures_with_no_candidate"],
    )
    parts = {
        "encoder": (
            worst["r2"] < MIN_EXPLAINED,
            f"The latent explains {max(worst['r2'], 0):.0%} of {name}, the variable it sees least.",
            "If the goal depends on that, try another --encoder, or a larger --latent_size.",
        ),
        "predictor": (
            error > MAX_ERROR or true - learned > MAX_LOSS,
            f"Its error is {error:.1%} of that of assuming no motion. One plan succeeds in "
            f"{learned:.0%} with it, and in {true:.0%} with the simulator.",
            "Train it longer or on more varied actions, or keep the search near the "
            "demonstrations with the planner imwm or fast.",
        ),
        "cost": (
            passed_over > MAX_LOSS * count,
            f"With the simulator, a candidate that met the goal lost in {passed_over} of {count}.",
            "Latent distance misleads here. The planners imwm and fast add the intuition score.",
        ),
        "search": (
            unfound > MAX_LOSS * count,
            f"With the simulator, none of {study['rollouts']:,} candidates met the goal in "
            f"{unfound} of {count}.",
            "Seed it from the demonstrations with the planner imwm or fast, or search longer.",
        ),
    }
    return {
        part: {"at_fault": bool(fault), "evidence": evidence, "remedy": remedy if fault else ""}
        for part, (fault, evidence, remedy) in parts.items()
    }
