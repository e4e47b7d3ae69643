"""Columns that may hold labels, from whichever library made them."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxeb.core.arrays import as_numbers
from jaxeb.kernels.staging.tracing import Numbers, is_traced


def as_array(values: Any) -> Numbers:
    """Unlike in `np.asarray`, numbers beside labels stay numbers, and masked entries are None."""
    if isinstance(values, jax.Array):
        return values
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    if not isinstance(values, list | tuple):
        return np.asarray(values)
    return jnp.asarray(values) if is_traced(values) else np.asarray(values, object)


def numbers_or_codes(values: Any, name: str) -> tuple[Numbers, tuple[str, ...] | None]:
    """Numbers; or places among the sorted labels, and those labels. What is missing is NaN."""
    array = as_array(values)
    pd = sys.modules.get("pandas")
    is_category = pd and isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)
    if not is_category and array.dtype.kind not in "OUST":
        return as_numbers(array, name), None
    codes, distinct = factorized(array)
    if not is_category and not any(isinstance(each, str | bytes) for each in distinct):
        return np.append(as_numbers(distinct, name), np.nan)[codes], None
    labels, places = np.unique([*map(as_text, distinct)], return_inverse=True)
    return np.append(places, np.nan)[codes], tuple(labels.tolist())


def factorized(array: Numbers) -> tuple[Int[np.ndarray, "..."], np.ndarray]:
    """The distinct values, after each entry's place among them: −1 if it is missing."""
    import pandas as pd

    codes, distinct = pd.factorize(np.asarray(array).ravel())
    return codes.reshape(array.shape), distinct


def as_text(label: object) -> str:
    """A column of whole numbers turns to floats where it has a gap, and its labels must stay."""
    if isinstance(label, float | np.floating) and label.is_integer():
        return str(int(label))
    return label.decode() if isinstance(label, bytes) else str(label)
