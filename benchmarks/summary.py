"""A table and a plot of the rows that `compare` measures."""

import itertools
import math

from matplotlib.figure import Figure

from benchmarks.cases import OURS


def _groups(rows: list[dict], *keys: str) -> dict[tuple, list[dict]]:
    groups: dict[tuple, list[dict]] = {}
    for row in rows:
        if "median_seconds" in row:
            groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def table(rows: list[dict]) -> str:
    """Sets our default and our best setting against the peer's best float32 and its best."""
    lines = [
        "| sweep | size | default ms | peer ms | ratio | best ms | peer's best ms | ratio |",
        "|---" * 8 + "|",
    ]
    for (sweep, size), group in _groups(rows, "sweep", "size").items():
        cells = [sweep, str(size)]
        plain = [row for row in group if row["precision"] == "float32" and not row["sharded"]]
        for some in (plain, group):
            ours, theirs = (
                min(
                    (r["median_seconds"] for r in some if (r["library"] == OURS) == side),
                    default=math.nan,
                )
                for side in (True, False)
            )
            cells += [f"{1e3 * ours:.4g}", f"{1e3 * theirs:.4g}", f"{theirs / ours:.2f}"]
        lines.append(f"| {' | '.join(cells)} |".replace("nan", "-"))
    return "\n".join(lines)


def plot(rows: list[dict]) -> Figure:
    sweeps = _groups(rows, "sweep")
    height = -(-len(sweeps) // 4)
    figure = Figure(figsize=(4.5 * min(len(sweeps), 4), 3.5 * height), layout="constrained")
    axes = figure.subplots(height, min(len(sweeps), 4), squeeze=False).ravel()
    for ax, name in itertools.zip_longest(axes, sweeps):
        if name is None:
            ax.remove()
            continue
        for (setting,), line in _groups(sweeps[name], "setting").items():
            points = [(row["size"], 1e3 * row["median_seconds"]) for row in line]
            ax.loglog(*zip(*points, strict=True), "o-" if OURS in setting else "x:", label=setting)
        ax.set(title=name[0], xlabel=name[0].split("-")[-1], ylabel="median time (ms)")
        ax.legend(fontsize=7, frameon=False)
    return figure
