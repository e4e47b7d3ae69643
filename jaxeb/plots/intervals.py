"""Intervals and moduli along the argument of their target."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxeb.core.display import percent, varying
from jaxeb.plots.style import Axes, canvas, colour, finish, tint, whole_ticks

_MOST_BARS = 40
_MOST_CURVES = 6
_MOST_POINTS = 4000
_RANK = "rank of the estimate"


# Results draw themselves through this module, so it cannot import their classes.
Drawn = Any


def plot_intervals(
    *intervals: Drawn,
    estimates: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Several methods' intervals for one target: bands along a fine grid, and otherwise bars.

    `estimates` adds named point estimates, such as `{"NPMLE": target(fit.prior)}`, in place of
    each method's own. An unbounded interval ends in an arrowhead at the edge of the axes.
    """
    if not intervals:
        raise ValueError("plot_intervals needs at least one result of confint.")
    ax, first = canvas(ax), intervals[0]
    same_level = len({percent(ci.level) for ci in intervals}) == 1
    series: list[tuple] = []
    for ci in intervals:
        name = ci.method if same_level else f"{ci.method}, {percent(ci.level)}"
        for group, *rest in _series(_axis(ci, first), ci.lower, ci.upper, ci.estimate):
            series.append((f"{name}, {group}" if group and intervals[1:] else group or name, *rest))
    view = _view(
        [*(part for _, _, *parts in series for part in parts), *(estimates or {}).values()]
    )
    widths = [np.nansum(np.ptp(np.clip(ends, *view), axis=0)) for _, _, *ends, _ in series]
    has_bands = any(x.size > _MOST_BARS for _, x, *_ in series)
    for number, (label, x, lower, upper, estimate) in enumerate(series):
        ink, ends = colour(number), np.array([lower, upper])
        shown = np.clip(ends, *view)
        if is_band := has_bands and x.size > _MOST_BARS / 2:
            # Narrow bands lie on top of wide ones, and hide them, so that colours do not mix.
            depth = 0.55 + 0.4 * sum(width > widths[number] for width in widths) / len(widths)
            ax.fill_between(x, *shown, label=label, color=tint(number), linewidth=0, zorder=depth)
            ax.plot(x, ends.T, color=ink, linewidth=0 if _RANK in _axis(first, first) else 0.7)
            ax.margins(x=0)
        else:
            x = x + (number - (len(series) - 1) / 2) * _spacing(x) * min(0.16, 0.6 / len(series))
            ax.vlines(x, *shown, color=ink, label=label)
            ax.plot(x, ends.T, "_", color=ink, markersize=5)
        _mark_unbounded(ax, x, ends, view, ink)
        if not estimates:
            ax.plot(x, estimate, color=ink, **_marks(is_band))
    for number, (name, values) in enumerate((estimates or {}).items()):
        ink = colour(len(series) + number - 1) if number else "black"
        for position, (_, x, y) in enumerate(_series(_axis(first, first), values)):
            ax.plot(
                x, y, color=ink, label=None if position else name, **_marks(x.size > _MOST_BARS)
            )

    moving, fixed = varying(_axis(first, first))
    if not moving:
        ax.set(xticks=[], xlim=(-0.5, 0.5))
    elif series and np.all(series[0][1] % 1 == 0):
        whole_ticks(ax)
    level = f"{percent(first.level)} confidence" if same_level else "Confidence"
    classes = dict.fromkeys(ci.priors.describe() for ci in intervals)
    note = "; ".join([*(classes if len(classes) == 1 else []), *fixed])
    label, quantity = first.label, first.label.partition(" in a set ")[0]
    return finish(ax, f"{level} intervals for {label}", _x_label(moving), quantity, note)


def plot_modulus(modulus: Drawn, ax: Axes | None = None) -> Axes:
    """ω against δ, with a curve for each of a few targets; or ω against the target, at one δ."""
    moving, fixed = varying(modulus.arguments())
    if not _has_curves(moving):
        raise ValueError(f"A modulus can be plotted for up to {_MOST_CURVES} targets, or one δ.")
    ax = canvas(ax)
    curves = list(_series(moving, modulus.omega, 2 * np.asarray(modulus.max_bias)))
    for number, (group, x, omega, bias) in enumerate(curves):
        marker = "." if x.size <= _MOST_BARS else None
        ax.plot(x, omega, color=colour(number), marker=marker, label=group or "ω")
        if len(curves) == 1:
            ax.plot(x, bias, "--", color="0.45", label="twice the worst bias")
    ax.set_ylim(bottom=0)
    title = f"Modulus of continuity of {modulus.target.label}"
    return finish(
        ax, title, _x_label(moving), "ω(δ)", "; ".join([modulus.priors.describe(), *fixed])
    )


def _axis(ci: Drawn, first: Drawn) -> dict[str, np.ndarray]:
    """What to plot against. Units that each have their own noise lie on no curve in z."""
    if _has_curves(varying(arguments := ci.arguments())[0]):
        return arguments
    estimate = np.ravel((first if first.estimate.shape == ci.estimate.shape else ci).estimate)
    return {_RANK: np.where(np.isnan(estimate), np.nan, estimate.argsort().argsort() + 1)}


def _has_curves(moving: Mapping[str, np.ndarray]) -> bool:
    others = list(moving.values())[1:]
    return len(others) < 2 and all(np.unique(other).size <= _MOST_CURVES for other in others)


def _series(arguments: Mapping[str, np.ndarray], *values: Any) -> Iterator[tuple]:
    """A name, the sorted x and the values, for each level of the second argument that varies."""
    columns = [np.ravel(column) for column in values]
    (_, x), *others = (varying(arguments)[0] or {"": np.zeros(columns[0].size)}).items()
    groups = {f"{name} = {v:g}": other == v for name, other in others for v in np.unique(other)}
    for group, chosen in (groups or {"": True}).items():
        rows = np.flatnonzero(chosen & np.isfinite(x))
        rows = rows[np.unique(x[rows], return_index=True)[1]]
        if rows.size:
            rows = rows[
                np.linspace(0, rows.size - 1, min(rows.size, _MOST_POINTS)).round().astype(int)
            ]
            yield group, x[rows].astype(float), *(column[rows] for column in columns)


def _view(values: list[Any]) -> tuple[float, float]:
    """A little more than the range of the finite values."""
    known = np.concatenate([np.zeros(0), *map(np.ravel, values)])
    known = known[np.isfinite(known)]
    low, high = (known.min(), known.max()) if known.size else (0.0, 0.0)
    margin = 0.08 * ((high - low) or abs(high) or 1)
    return low - margin, high + margin


def _mark_unbounded(
    ax: Axes, x: np.ndarray, ends: np.ndarray, view: tuple[float, float], ink: str
) -> None:
    """An infinite end runs to the edge of the axes, and has an arrowhead there and no cap."""
    spaced = np.arange(x.size) % math.ceil(x.size / _MOST_BARS) == 0
    for end, edge, arrow in zip(ends, view, "v^", strict=True):
        if np.isinf(end).any():
            at = x[np.isinf(end) & spaced]
            ax.plot(at, np.full(at.size, edge), arrow, color=ink, markersize=5, clip_on=False)
            ax.set_ylim(view)


def _x_label(moving: Mapping[str, np.ndarray]) -> str:
    name = next(iter(moving), "")
    if end := re.fullmatch(r"(abs_)?z(_over_se)?_(from|to)", name):
        size = ("|z|" if end[1] else "z") + " / se" * bool(end[2])
        return f"{'least' if end[3] == 'from' else 'greatest'} {size} of the set"
    return {"mu": "μ", "delta": "δ"}.get(name, name)


def _spacing(x: np.ndarray) -> float:
    return float(np.diff(x).min()) if x.size > 1 else 1.0


def _marks(is_curve: bool) -> dict[str, Any]:
    dots = {"linestyle": "none", "marker": "o", "markersize": 3.5}
    return {"linewidth": 1.4} if is_curve else dots
