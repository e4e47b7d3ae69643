"""Columns of results, as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxeb.core.status import Status


def status_names(status: Any) -> np.ndarray:
    """The name of each `Status` in an array, without a string for each entry."""
    names = np.array([member.name for member in Status], object)
    return names[np.ravel(status)].reshape(np.shape(status))


def format_table(columns: Mapping[str, Any], most_rows: int = 21) -> str:
    """Aligned columns. A longer table shows evenly spaced rows, and says so."""
    count = len(next(iter(columns.values())))
    rows = np.arange(count)
    if count > most_rows:
        rows = np.linspace(0, count - 1, most_rows // 2 + 1).round().astype(int)
    aligned = []
    for name, column in columns.items():
        cells = [name, *_cells(np.asarray(column)[rows])]
        aligned.append([cell.rjust(max(map(len, cells))) for cell in cells])
    lines = ["  ".join(line) for line in zip(*aligned, strict=True)]
    note = [f"({rows.size} evenly spaced rows of {count:,})"] if rows.size < count else []
    return "\n".join(lines + note)


def _cells(values: np.ndarray) -> list[str]:
    if values.dtype.kind != "f":
        return list(map(str, values))
    sizes = np.abs(values[np.isfinite(values)])
    if np.all((sizes == sizes.round()) & (sizes < 1e15)):
        return [f"{value:.0f}" for value in values]
    if not 1e-3 <= sizes.max() < 1e9:
        return [f"{value:.3e}" for value in values]
    # Three digits of a typical entry, and of the differences between entries.
    typical = min(np.median(sizes[sizes > 0]), 10 * np.ptp(sizes) or np.inf)
    decimals = int(np.clip(2 - np.floor(np.log10(min(typical, sizes.max() / 100))), 1, 6))
    while decimals > 1 and np.all(sizes.round(decimals - 1) == sizes):
        decimals -= 1
    tiny = 0.5 * 10.0**-decimals
    return [f"{v:.0e}" if 0 < abs(v) < tiny else f"{v:z.{decimals}f}" for v in values]


def percent(level: Any) -> str:
    """Such as "95%"; or several, for a batch of levels."""
    low, high = (f"{100 * float(end):.10g}%" for end in (np.min(level), np.max(level)))
    return low if low == high else f"{low} to {high}"


def varying(columns: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns that vary, and texts such as "se = 1" for the finite ones that do not."""
    moving = {
        name: column
        for name, column in columns.items()
        if np.fmin.reduce(column) < np.fmax.reduce(column)
    }
    fixed = {name: np.fmin.reduce(c) for name, c in columns.items() if name not in moving}
    return moving, [f"{name} = {value:g}" for name, value in fixed.items() if np.isfinite(value)]


def as_ratios(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arguments of a target, with those that are logarithms of ratios as the ratios."""
    logs = ["z", "z_from", "z_to", "base_z", "mean_z", "mu_from", "mu_to"]
    logs += ["abs_z_from", "abs_z_to", "mean_abs_z"]
    # Rounding gives back a 3 that was typed, and not 3.0000000000000004.
    return {name: np.exp(x).round(13) if name in logs else x for name, x in columns.items()}


def flat_arguments(columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A target's columns, renamed so that a probability's ends are not taken for an interval's."""
    names = {"lower": "mu_from", "upper": "mu_to"}
    return {names.get(name, name): np.ravel(column) for name, column in columns.items()}
