"""What the commands print."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import imwm_jax as iw
from imwm_jax.core import stored
from imwm_jax.core.errors import InputError
from imwm_jax.core.manifest import holds_checkpoint, locate, shipped


def scores(results: Mapping[str, Any], out: Path) -> str:
    first = next(iter(results["planners"].values()))
    measure = next(name for name in ("return", "racked", "success") if name in first)
    shown = ("{:.1f}" if measure == "return" else "{:.1%}").format
    counts = [name for name in ("toppled", "pushes") if name in first]
    rows = [
        f"{results['task']}, protocol {results['protocol']['name']}",
        f"{'planner':<20}{'episodes':>9}{measure:>9}{'95% interval':>17}"
        + "".join(f"{name:>9}" for name in counts)
        + f"{'planning':>12}",
    ]
    for name, score in results["planners"].items():
        interval = " - ".join(map(shown, score["ci95"] or []))
        rows.append(
            f"{name:<20}{score['episodes']:>9}{shown(score[measure]):>9}{interval:>17}"
            + "".join(f"{score[count]:>9}" for count in counts)
            + f"{1e3 * score['plan_seconds']:>9.2f} ms"
            + "  (given true state)" * score["true_state"]
        )
    return "\n".join([*rows, f"Report: {out / 'report.html'}"])


def verdict(parts: Mapping[str, Any], out: Path) -> str:
    rows = [
        f"{part:<11}{'AT FAULT' if x['at_fault'] else 'ok':<10}{x['evidence']}"
        + f"\n{'':<21}{x['remedy']}" * x["at_fault"]
        for part, x in parts.items()
    ]
    return "\n".join([*rows, f"Report: {out / 'diagnosis.html'}"])


def lines(description: Mapping[str, Any], indent: str = "") -> str:
    return "\n".join(
        f"{indent}{key}:\n{lines(value, indent + '  ')}"
        if isinstance(value, Mapping)
        else f"{indent}{key}: {_short(value)}"
        for key, value in description.items()
    )


def _short(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_short, value)) or "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def describe(name: str, observations: list[str] | None, **conventions: Any) -> dict[str, Any]:
    """Describes a dataset, or a checkpoint after checking that it is whole."""
    path = Path(name).expanduser()
    if name not in shipped() and not path.exists():
        raise InputError(
            f"Nothing at {path}. Give a dataset, a checkpoint folder or a shipped checkpoint: "
            f"{', '.join(shipped())}."
        )
    if name in shipped() or holds_checkpoint(path):
        manifest, _ = stored.read(locate(name))
        return manifest["summary"] | {"format": manifest["format"]}
    return iw.load_dataset(path, observations, **conventions).describe()
