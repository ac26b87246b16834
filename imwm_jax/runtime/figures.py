"""Plots of results and of training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, GREY = "#2a6fbb", "#a3a9b0"
Scores = Mapping[str, Mapping[str, Any]]


def panels(count: int, width: float = 4.8, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    """Returns a row of plain axes. It needs no display."""
    figure = Figure(figsize=(width * count, height), layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def percent(score: Mapping[str, Any]) -> tuple[float, np.ndarray]:
    """Returns the success, and how far [2, 1] its interval reaches down and up."""
    value = 100 * score["success"]
    return value, np.abs(100 * np.array(score["ci95"]) - value)[:, None]


def success_bars(groups: Mapping[str, Scores]) -> Figure:
    """Draws a panel for each title and its scores. Floors are grey."""
    figure, axes = panels(len(groups))
    for ax, (title, scores) in zip(axes, groups.items(), strict=True):
        for row, score in enumerate(scores.values()):
            (value, error), planned = percent(score), score.get("plan_seconds", True)
            ax.barh(row, value, xerr=error, color=BLUE if planned else GREY, capsize=3)
            ax.text(value + error[1, 0] + 1.5, row, f"{value:.1f}", va="center")
        ax.set_yticks(range(len(scores)), list(scores), parse_math=False)
        ax.set(xlim=(0, 116), xticks=range(0, 101, 20), xlabel="success (%), with 95% interval")
        ax.set_title(title, parse_math=False)
        ax.invert_yaxis()
    return figure


def success_against_time(scores: Scores) -> Figure:
    figure, (ax,) = panels(1)
    for name, score in scores.items():
        value, error = percent(score)
        if score["plan_seconds"]:
            ax.errorbar(1e3 * score["plan_seconds"], value, error, fmt="o", capsize=3, label=name)
    ax.set(xscale="log", xlabel="planning time an episode (ms)", ylabel="success (%)")
    ax.margins(x=0.15)
    for text in figure.legend(loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def errors_against_steps(errors: Mapping[str, list[float]]) -> Figure:
    figure, (ax,) = panels(1)
    ax.plot(errors["steps"], errors["copy_last"], "o-", color=GREY, label="assuming no motion")
    ax.plot(errors["steps"], errors["predictor"], "o-", color=BLUE, label="the predictor")
    ax.set(yscale="log", xticks=errors["steps"], xlabel="steps ahead", ylabel="squared error")
    ax.legend(frameon=False)
    return figure


def learning_curves(arms: Mapping[str, list[list[Mapping[str, Any]]]]) -> Figure:
    """Draws the curves of each arm's seeds, in its colour, against steps and against time."""
    figure, axes = panels(2)
    for number, (name, curves) in enumerate(arms.items()):
        for curve in curves:
            returns = np.array([point["return"] for point in curve], float)
            known, minutes = np.isfinite(returns), np.cumsum([x["seconds"] for x in curve]) / 60
            for ax, x in zip(axes, [np.array([x["step"] for x in curve]), minutes], strict=True):
                (line,) = ax.plot(x[known], returns[known], color=f"C{number}", linewidth=1)
        line.set_label(name)
    axes[0].set(xlabel="steps", ylabel="return in training")
    axes[1].set(xlabel="minutes, without compilation")
    if len(arms) > 1:
        figure.legend(loc="outside right upper", frameon=False)
    return figure


def training_curves(stages: Mapping[str, Mapping[str, list[float]]]) -> Figure:
    figure, axes = panels(len(stages), width=2.6, height=2.6)
    for ax, (stage, curves) in zip(axes, stages.items(), strict=True):
        ax.plot(curves["step"], curves["loss"], color=BLUE)
        ax.set_title(stage, parse_math=False)
        ax.set_xlabel("step")
    axes[0].set_ylabel("training loss")
    return figure
