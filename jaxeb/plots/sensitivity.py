"""Intervals under several prior classes."""

import dataclasses

import numpy as np

from jaxeb.core.display import percent, varying
from jaxeb.core.status import Status
from jaxeb.plots.intervals import Drawn, plot_intervals
from jaxeb.plots.style import Axes, canvas, colour, finish


def plot_sensitivity(result: Drawn, ax: Axes | None = None) -> Axes:
    """Each class is labelled with its p-value, and says so if it has no interval."""
    ax, intervals = canvas(ax), list(result.intervals.values())
    labels = [
        f"{name} (p = {p:.2g}{', empty' * bool(np.min(ci.status) == Status.EMPTY)})"
        for (name, ci), p in zip(result.intervals.items(), result.p_value, strict=True)
    ]
    first = intervals[0]
    if np.size(first.status) > 1:
        labelled = zip(intervals, labels, strict=True)
        return plot_intervals(*(dataclasses.replace(ci, method=m) for ci, m in labelled), ax=ax)

    rows, ink = np.arange(len(labels)), colour(0)
    ends = np.array([result.lower.ravel(), result.upper.ravel()])
    ax.plot(result.estimate.ravel(), rows, "o", color=ink, markersize=5)
    ax.plot(ends.T, rows, "|", color=ink, markersize=9)
    view = ax.get_xlim()
    ax.hlines(rows, *np.clip(ends, *view), color=ink)
    for end, edge, arrow in zip(ends, view, "<>", strict=True):
        ax.plot(np.where(np.isinf(end), edge, np.nan), rows, arrow, color=ink, clip_on=False)
    ax.set_yticks(rows, labels, parse_math=False)
    ax.set(xlim=view, ylim=(len(rows) - 0.5, -0.5))
    title = f"{percent(first.level)} confidence intervals, by class"
    note = "; ".join([first.method, *varying(first.arguments())[1]])
    return finish(ax, title, first.target.label, "", note)
