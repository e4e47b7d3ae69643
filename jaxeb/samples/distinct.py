"""Rows in the form that an exact fit takes: without repeats, and in a few standard sizes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.arrays import stays_on_device
from jaxeb.kernels.staging.sizes import rounded_up
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.samples.base import Sample
from jaxeb.samples.rows import (
    NO_USABLE_ROWS,
    Rows,
    flat_rows,
    take_rows,
    usable_blocks,
    usable_rows,
)

_BLOCK = 1 << 20


def distinct_rows(data: Sample, most_rows: float) -> tuple[Sample | None, int]:
    """The usable rows, or None if there are too many distinct ones; and how many are missing."""
    data = data.replace(clusters=None)
    can_repeat = data.covariates is None and not any(map(np.ndim, data.settings().values()))
    if data.discrete and can_repeat and not is_traced(data):
        rows, missing = tabulated(data, most_rows)
    elif math.prod(data.shape) <= most_rows:
        rows, missing = usable_rows(data)
    else:
        return None, 0
    if rows is None:
        raise ValueError(NO_USABLE_ROWS)
    return (rows if math.prod(rows.shape) <= most_rows else None), missing


def distinct_places(columns: list[Numbers]) -> tuple[Numbers, Numbers]:
    """The first row of each kind, and each row's kind."""
    xp = namespace(columns)
    place = xp.zeros(len(columns[0]), int)
    for column in columns:
        values, code = xp.unique(column, return_inverse=True)
        _, first, place = xp.unique(place * values.size + code, True, True)
    return first, place


def without_repeats(rows: Rows) -> tuple[Rows, Numbers]:
    """The distinct rows, and each row's place among them."""
    first, place = distinct_places(jax.tree.leaves(rows.replace(counts=None)))
    counts = namespace(rows).bincount(place, rows.counts)
    return take_rows(rows, first).replace(counts=counts), place


def tabulated(data: Sample, most_rows: float) -> tuple[Sample | None, int]:
    """`usable_rows` with repeats counted; or `data`, once the distinct rows prove too many.

    The table has no covariates and no clusters.
    """
    if stays_on_device(data):
        rows, missing = usable_rows(data.replace(covariates=None, clusters=None))
        if rows is not None:
            rows = without_repeats(flat_rows(rows))[0]
            rows = data if rows.shape[0] > most_rows else data.bare().with_rows(rows)
        return rows, missing
    table: Any = np.zeros((3, 0))
    missing = 0
    for rows, gaps in usable_blocks(data, _BLOCK):
        missing += gaps
        if rows is None:
            continue
        block = np.broadcast_arrays(rows.z, rows.noise, 1.0 if rows.counts is None else rows.counts)
        z, noise, counts = np.hstack([table, block])
        values, levels = np.unique(z), np.unique(noise)
        code = np.searchsorted(values, z) * levels.size + np.searchsorted(levels, noise)
        codes = np.unique(code)
        if codes.size > most_rows:
            return data, missing
        value, level = np.divmod(codes, levels.size)
        table = values[value], levels[level], np.bincount(np.searchsorted(codes, code), counts)
    rows = data.bare().replace(z=table[0], noise=table[1], counts=table[2])
    return rows if table[2].any() else None, missing


def padded(data: Sample) -> Sample:
    """Flat float rows, filled out with uncounted ones to a size that similar data share."""
    size = math.prod(data.shape)
    extra = rounded_up(size, min(rounded_up(size, 64), 2048), parts=16) - size
    xp = jnp if is_traced(data) or stays_on_device(data) else np

    def column(values: Any, mode: str) -> Any:
        return xp.pad(
            xp.broadcast_to(xp.asarray(values, float), data.shape).ravel(), (0, extra), mode
        )

    counts = column(1.0 if data.counts is None else data.counts, "constant")
    rows = jax.tree.map(lambda x: column(x, "edge") if x.ndim else x, data.replace(counts=None))
    # Under selection a common noise, as one number, spares a matrix of probabilities.
    is_common = data.selection() is not None and not data.selection_varies()
    noise = data.common_noise() if is_common else column(data.noise, "edge")
    return rows.replace(z=column(data.z, "edge"), noise=noise, counts=counts)
