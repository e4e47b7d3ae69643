"""Columns of p-values and of signed values, whose cells may be ranges."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxeb.families.reported import p_values, sizes

if TYPE_CHECKING:
    from jaxeb.files import Column, Table

_REVERSED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def as_log10p(p: "Column", table: "Table", name: str) -> "Column":
    """A printed 0 becomes a range, like "<0.001"."""
    from jaxeb.files import read_spellings

    logs, below = p_values(p.values, functools.partial(read_spellings, table, name))
    below[p.censored.get("<", [])] = True
    censored = {_REVERSED[sign]: rows for sign, rows in p.censored.items()}
    censored |= {">": np.flatnonzero(below)} if below.any() else {}
    return p._replace(values=logs, censored=censored)


def ends_of_p(low: float, high: float, is_p: bool, df: Any) -> tuple[np.ndarray, np.ndarray]:
    """A range of p-values, or of −log₁₀ p, as one of |z| or |t|."""
    if is_p:
        if low >= 1 or 1 < high < np.inf or high <= 0:
            raise ValueError(
                "With p-values, --selected is a range of p, such as 0:0.05. For one of |z|, use "
                "--selected-abs."
            )
        with np.errstate(divide="ignore"):
            low, high = -np.log10(np.clip([high, low], 0, 1))
    return sizes(max(low, 0), df), np.asarray(np.inf) if high == np.inf else sizes(high, df)


def folded(value: "Column") -> "Column":
    """Without signs, "<-2" is ">2"."""
    censored: dict[str, np.ndarray] = {}
    for sign, rows in value.censored.items():
        negative = value.values[rows] < 0
        for key, some in (sign, rows[~negative]), (_REVERSED[sign], rows[negative]):
            censored[key] = np.append(censored.get(key, some[:0]), some)
    return value._replace(values=abs(value.values), censored=censored)
