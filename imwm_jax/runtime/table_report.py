"""The page of results for `glasses`, with tables seen from above."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from imwm_jax.core.trees import take
from imwm_jax.envs import tableware
from imwm_jax.envs.tableware import KINDS, ZONE, Table
from imwm_jax.runtime import figures, report
from imwm_jax.runtime.tables import CLEARED, Played

RED, GREEN = "#c23b32", "#2c8c4f"
LEARNED = {"topple", "lean"}
# From a table and a glass to a sample of pushes [N, 3], and by veto those [N] that it forbids.
Survey = Callable[[Table, int], tuple[np.ndarray, Mapping[str, np.ndarray]]]


def page(
    results: Mapping[str, Any],
    record: Mapping[str, Any],
    played: Mapping[str, Played],
    surveys: Mapping[str, Survey],
) -> str:
    """Returns the HTML, with the first cleared and uncleared tables of each of `played`."""
    examples = {
        name: [
            {"table": i, "picture": report.chart(story(games, i, surveys.get(name)))}
            for i in report.featured([ending == CLEARED for ending in games.endings])
        ]
        for name, games in played.items()
    }
    curves = record.get("curves") and report.chart(figures.training_curves(record["curves"]))
    return report.fill("tables", results=results, examples=examples, curves=curves)


def story(played: Played, number: int, survey: Survey | None) -> Figure:
    """Draws a table as it was laid, its first push among the others, and how it was left."""
    figure = Figure(figsize=(8.4, 3.2))
    before, first, after = figure.subplots(1, 3, gridspec_kw={"left": 0, "right": 1, "wspace": 0})
    laid, left = take(played.before, number), take(played.after, number)
    _draw(before, "before", laid, laid.present)
    _draw(after, "after; racked glasses are dotted", left, laid.present)
    made = np.flatnonzero(played.pushes.table == number)
    if not len(made):
        _draw(first, "no push", left, left.present)
        return figure

    push = take(played.pushes, made[0])
    _draw(first, "the first push", push.seen, push.seen.present)
    centre, radius = push.seen.centres[push.glass], push.seen.radii[push.glass]
    if survey is not None:
        pushes, vetoes = survey(push.seen, push.glass)
        names = sorted(vetoes, key=LEARNED.__contains__)  # A blocked jaw topples nothing.
        shades = [RED if name in LEARNED else "grey" for name in names]
        colours = np.select([vetoes[name] for name in names], shades, GREEN)
        strokes = tableware.stroke(centre, radius, pushes)
        first.add_collection(LineCollection(strokes, colors=colours, linewidths=0.6, alpha=0.7))
        first.scatter(*strokes[:, 0].T, c=colours, s=6)
    start, end = tableware.stroke(centre, radius, push.push)
    first.arrow(
        *start, *(end - start), width=0.003, color="black", length_includes_head=True, zorder=3
    )
    return figure


def _draw(ax: Axes, title: str, table: Table, shown: np.ndarray) -> None:
    ax.add_patch(Rectangle((-ZONE[0], -ZONE[1]), *(2 * ZONE), fill=False, color=figures.GREY))
    for i in np.flatnonzero(shown):
        style = {"alpha": 0.3} if table.present[i] else {"fill": False, "linestyle": ":"}
        ax.add_patch(Circle(table.centres[i], table.radii[i], color=figures.BLUE, **style))  # type: ignore[arg-type]
        ax.text(*table.centres[i], list(KINDS)[table.kinds[i]], ha="center", va="center", size=7)  # type: ignore[call-arg]
    ax.set(xlim=(-0.22, 0.22), ylim=(-0.23, 0.23), aspect="equal")
    ax.set_title(title, size=10)
    ax.set_axis_off()
