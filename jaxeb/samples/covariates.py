"""What else is known of each unit, beside its observation and its noise."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from jaxeb.core.arrays import Condition, as_floats
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.samples.labels import as_array, numbers_or_codes


class Covariates(eqx.Module):
    """Named float columns, each of which broadcasts against the sample. NaN is missing.

    A column that has `labels` holds places among them. Each sample sorts the labels that it has,
    so the same place may be another label in another sample.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    labels: tuple[tuple[str, ...] | None, ...] = eqx.field(static=True)
    columns: tuple[Numbers, ...]

    def conditions(self) -> list[Condition]:
        wording = "be finite, or NaN where it is missing"
        return [
            Condition(f"The covariate {name!r}", wording, lambda x: abs(x) != np.inf, (column,))
            for name, column in zip(self.names, self.columns, strict=True)
        ]


def as_covariates(given: Any, ndim: int) -> Covariates | None:
    """From a vector, a matrix, a Series, a frame or a dict, for a sample of `ndim` axes."""
    if given is None or isinstance(given, Covariates):
        return given
    named = _named_columns(given, ndim)
    names = tuple(name for name, _ in named)
    if not names:
        raise ValueError("covariates has no columns: leave it out, or give None.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"covariates has two columns named {repeated[0]!r}.")
    found = [numbers_or_codes(values, f"The covariate {name!r}") for name, values in named]
    columns = tuple(as_floats(column, "covariates") for column, _ in found)
    return Covariates(names, tuple(labels for _, labels in found), columns)


def _named_columns(given: Any, ndim: int) -> list[tuple[str, Any]]:
    if hasattr(given, "items") and (isinstance(given, Mapping) or hasattr(given, "columns")):
        return [(str(name), values) for name, values in given.items()]
    if hasattr(given, "columns"):
        return [(str(name), given[name]) for name in given.columns]
    array = as_array(given)
    if array.ndim <= max(ndim, 1):
        name = getattr(given, "name", None)
        return [("x" if name in (None, "") else str(name), given)]
    columns = [array[..., place] for place in range(array.shape[-1])]
    return [(f"x{place}" if len(columns) > 1 else "x", x) for place, x in enumerate(columns)]
