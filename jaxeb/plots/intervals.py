"""Intervals and moduli along the argument of their target."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxeb.display import percent, varying
from jaxeb.plots.style import Axes, canvas, colour, finish, tint, whole_ticks

if TYPE_CHECKING:
    from jaxeb.results import ConfidenceInterval, Modulus

_MOST_BARS = 40
_MOST_CURVES = 6
_MOST_POINTS = 4000


def plot_intervals(
    *intervals: "ConfidenceInterval",
    estimates: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Several methods' intervals for one target: bands along a fine grid, and otherwise bars.

    `estimates` adds named point estimates, such as `{"NPMLE": target(fit.prior)}`, in place of
    each method's own.
    """
    if not intervals:
        raise ValueError("plot_intervals needs at least one result of confint.")
    ax, first = canvas(ax), intervals[0]
    same_level = len({percent(ci.level) for ci in intervals}) == 1
    series = [
        (", ".join(filter(None, [ci.method, "" if same_level else percent(ci.level), group])), *xy)
        for ci in intervals
        for group, *xy in _series(ci.arguments(), ci.lower, ci.upper, ci.estimate)
    ]
    widths = [np.nansum(upper - lower) for *_, lower, upper, _ in series]
    for number, (label, x, is_curve, lower, upper, estimate) in enumerate(series):
        style: dict[str, Any] = {"color": colour(number)}
        if np.isinf([lower, upper]).any():
            # The open end of a one-sided interval runs off the known values.
            known = np.ma.masked_invalid([lower, upper, estimate])
            reach = 0.1 * known.ptp()
            lower, upper = np.clip([lower, upper], known.min() - reach, known.max() + reach)
        if is_curve:
            # Narrow bands lie on top of wide ones, and hide them, so that colours do not mix.
            depth = 0.55 + 0.4 * sum(width > widths[number] for width in widths) / len(widths)
            fill = {"color": tint(number), "linewidth": 0, "zorder": depth}
            ax.fill_between(x, lower, upper, label=label, **fill)
            ax.plot(x, np.transpose([lower, upper]), linewidth=0.7, **style)
            ax.margins(x=0)
        elif x.size <= _MOST_BARS:
            x = x + (number - (len(series) - 1) / 2) * _spacing(x) * min(0.16, 0.6 / len(series))
            bar = {"fmt": "none", "capsize": 2.5, "linewidth": 1.8, "label": label}
            ax.errorbar(x, (lower + upper) / 2, np.abs(upper - lower) / 2, **bar, **style)
        else:
            ax.vlines(x, lower, upper, alpha=0.3, linewidth=1, label=label, **style)
        if not estimates:
            ax.plot(x, estimate, **_marks(x, is_curve), **style)
    for number, (name, values) in enumerate((estimates or {}).items()):
        style = {"color": colour(len(series) + number - 1) if number else "black"}
        for group, (_, x, is_curve, y) in enumerate(_series(first.arguments(), values)):
            ax.plot(x, y, label=None if group else name, **_marks(x, is_curve), **style)

    moving, fixed = varying(first.arguments())
    if np.all(series[0][1] % 1 == 0):
        whole_ticks(ax)
    level = f"{percent(first.level)} confidence" if same_level else "Confidence"
    classes = dict.fromkeys(ci.priors.describe() for ci in intervals)
    note = "; ".join([*(classes if len(classes) == 1 else []), *fixed])
    label = first.target.label
    return finish(ax, f"{level} intervals for {label}", next(iter(moving), ""), label, note)


def plot_modulus(modulus: "Modulus", ax: Axes | None = None) -> Axes:
    """ω against δ, with a curve for each of a few targets; or ω against the target, at one δ."""
    ax, arguments = canvas(ax), modulus.arguments()
    curves = list(_series(arguments, modulus.omega, 2 * np.asarray(modulus.max_bias)))
    for number, (group, x, _, omega, bias) in enumerate(curves):
        # Many targets at many δ make no curves, only a cloud.
        line = "-" if np.unique(x).size == x.size else "none"
        style = {"color": colour(number), "marker": "." if x.size <= _MOST_BARS else None}
        style |= {"marker": "."} if line == "none" else {}
        ax.plot(x, omega, linestyle=line, label=group or "ω", **style)
        if len(curves) == 1 and line != "none":
            ax.plot(x, bias, "--", color="0.45", label="twice the worst bias, ω − δω′")
    ax.set_ylim(bottom=0)
    moving, fixed = varying(arguments)
    note = "; ".join([modulus.priors.describe(), *fixed])
    x_label = next(iter(moving), "delta").replace("delta", "δ")
    return finish(ax, f"Modulus of continuity of {modulus.target.label}", x_label, "ω(δ)", note)


def _series(arguments: Mapping[str, np.ndarray], *values: Any) -> Iterator[tuple]:
    """A name, sorted x, whether they form a fine curve, and the values, for each group of rows."""
    columns = [np.ravel(column) for column in values]
    moving = varying(arguments)[0] or {"": np.zeros(columns[0].size)}
    name, *others = moving
    x = moving[name].astype(float)
    groups = [("", np.isfinite(x))]
    if len(others) == 1 and (levels := np.unique(moving[others[0]])).size <= _MOST_CURVES:
        groups = [
            (f"{others[0]} = {v:g}", np.isfinite(x) & (moving[others[0]] == v)) for v in levels
        ]
        others = []
    for group, chosen in groups:
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(x[rows]) if others else np.unique(x[rows], return_index=True)[1]]
        if rows.size > _MOST_POINTS:
            rows = rows[np.linspace(0, rows.size - 1, _MOST_POINTS).astype(int)]
        is_curve = not others and rows.size > _MOST_BARS
        if rows.size:
            yield group, x[rows], is_curve, *(column[rows] for column in columns)


def _spacing(x: np.ndarray) -> float:
    steps = np.diff(np.unique(x))
    return float(steps.min()) if steps.size else 1.0


def _marks(x: np.ndarray, is_curve: bool) -> dict[str, Any]:
    if is_curve:
        return {"linewidth": 1.4}
    return {"linestyle": "none", "marker": "o", "markersize": 3.5 if x.size <= _MOST_BARS else 1}
