"""Self-contained pages of results."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from imwm_jax.runtime import figures
from imwm_jax.runtime.gates import planned_steps

EXAMPLES = 3  # Of successes and of failures, for each planner.
FRAME_SIZE = 112
MOMENTS = 51  # Frames of an animation, at most.

# From a planner's name and an episode's number to the frames of the goal and of its `moments`.
Film = Callable[[str, int], Sequence[np.ndarray]]


def moments(steps: int) -> np.ndarray:
    """Returns the steps, from 0 for the start, that an animation of so many shows."""
    return np.linspace(0, steps, min(steps + 1, MOMENTS)).round().astype(int)


def page(
    results: Mapping[str, Any],
    record: Mapping[str, Any],
    film: Film,
    sketches: Mapping[str, Sequence[np.ndarray]],
) -> str:
    """Returns the HTML for `results`, with the training `record` of their checkpoint."""
    scores = results["planners"]
    planned = [name for name in scores if scores[name]["plan_seconds"]]
    charts = {"Success of each planner": figures.success_bars({"": scores})}
    if planned:
        charts["Success against planning time"] = figures.success_against_time(scores)
    curves = record.get("curves")
    return fill(
        "report",
        results=results,
        planned=planned,
        sketches={title: list(map(_png, pictures)) for title, pictures in sketches.items()},
        held_out=record.get("held_out"),
        charts={title: chart(figure) for title, figure in charts.items()},
        curves=curves and chart(figures.training_curves(curves)),
        examples={name: _examples(results, name, film) for name in planned or scores},
    )


def returns_page(
    results: Mapping[str, Any], record: Mapping[str, Any], films: Mapping[str, np.ndarray | None]
) -> str:
    """Returns the HTML for a reward task, with frames [episodes, moments, ...] by planner."""
    curve = record.get("curve")
    shown = {name: x for name, x in films.items() if name not in ("noop", "random")} or films
    return fill(
        "returns",
        results=results,
        movies={
            name: [_data_uri("image/gif", animation(list(frames))) for frames in film]
            for name, film in shown.items()
            if film is not None
        },
        curve=curve and chart(figures.learning_curves({"": [curve]})),
        planned=curve and planned_steps(curve) / curve[-1]["step"],
    )


def diagnosis_page(results: Mapping[str, Any], pictures: list[np.ndarray]) -> str:
    errors = chart(figures.errors_against_steps(results["errors"]))
    return fill("diagnosis", results=results, errors=errors, pictures=map(_png, pictures))


def fill(name: str, **values: Any) -> str:
    loader, undefined = jinja2.PackageLoader("imwm_jax.runtime", "pages"), jinja2.StrictUndefined
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=undefined)
    return pages.get_template(f"{name}.html.jinja").render(values)


def featured(successes: Sequence[bool]) -> list[int]:
    """Returns the first few successes and failures, so that none is picked for its looks."""
    return [i for x in (True, False) for i in np.flatnonzero(np.equal(successes, x))[:EXAMPLES]]


def _examples(results: Mapping[str, Any], name: str, film: Film) -> list[dict]:
    records, shown = results["planners"][name]["records"], []
    for i in featured([record["success"] for record in records]):
        if not len(pictures := film(name, i)):
            continue
        goal, *frames = pictures
        steps = records[i]["steps_to_success"]
        movie = animation(frames, goal)
        shown.append({"episode": i, "steps": steps, "movie": _data_uri("image/gif", movie)})
    return shown


def animation(frames: list[np.ndarray], goal: np.ndarray | None = None) -> bytes:
    """Returns a GIF of `frames` with any `goal` on their right, which pauses on the last."""
    beside = [] if goal is None else [np.full((len(goal), 4, 3), 160, np.uint8), goal]
    first, *rest = (Image.fromarray(np.hstack([frame, *beside])) for frame in frames)
    palette = first.quantize(128)  # Choosing one for each frame would be slow, and flicker.
    images = [image.quantize(palette=palette, dither=Image.Dither.NONE) for image in rest]
    buffer, durations = io.BytesIO(), [80] * len(images) + [1200]
    palette.save(buffer, "GIF", save_all=True, append_images=images, duration=durations, loop=0)
    return buffer.getvalue()


def chart(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return _data_uri("image/svg+xml", buffer.getvalue())


def _png(picture: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "PNG")
    return _data_uri("image/png", buffer.getvalue())


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
