"""Picking out rows of a sample, and leaving out those that a fit cannot use.

A row is missing if its z or its noise is a known NaN. It is at a limit if its standard error is 0
or infinite. Since noise is independent of μ, the rows that remain are a fair sample.
"""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.checks import warn
from jaxeb.kernels.staging.tracing import Numbers, concrete, known_on_host
from jaxeb.samples.base import Sample

NO_USABLE_ROWS = (
    "The sample is empty: every row is missing (NaN), or has a standard error of 0 or inf."
)


def require_units(data: Sample) -> None:
    """Refuse data whose arrays cross each other, as the points of a target may."""
    arrays = data.columns() | ({} if data.counts is None else {"counts": data.counts})
    rows = math.prod(data.shape)
    if max(array.size for array in arrays.values()) < rows:
        shapes = " and ".join(f"{name} has shape {a.shape}" for name, a in arrays.items() if a.ndim)
        raise ValueError(
            f"{shapes}, which would pair each value with every other and make {rows:,} units. "
            "Give arrays of one shape, as `.ravel()` does."
        )


def take_rows(sample: Sample, index: Any) -> Sample:
    """Some rows of the flattened sample, in float64 but for clusters. Scalars stay scalars."""

    def rows(array: Numbers) -> Numbers:
        if array.ndim == 0:
            return array.astype(float)
        if isinstance(array, jax.Array):
            return jnp.broadcast_to(array, sample.shape).reshape(-1)[index].astype(float)
        full = np.broadcast_to(array, sample.shape)
        flat = full.reshape(-1) if full.ndim == 1 or full.flags.c_contiguous else full.flat
        return np.asarray(flat[index], float)

    taken = jax.tree.map(rows, sample)
    return taken if taken.clusters is None else taken.replace(clusters=taken.clusters.astype(int))


def usable_rows(sample: Sample) -> tuple[Sample | None, int]:
    """The rows that inform a fit, or None if there are none; and how many rows are missing.

    Traced rows cannot be taken out. Those at a limit get a count of zero, and a NaN stays invalid.
    """
    require_units(sample)
    missing, unusable = _masks(sample)
    if sample.additive_noise and known_on_host(sample.noise) is None:
        sample = _limits_uncounted(sample)
    if not unusable.any():
        return sample, 0

    kept = np.flatnonzero(~np.broadcast_to(unusable, sample.shape))
    rows = take_rows(sample, kept)
    counts = None if rows.counts is None else concrete(rows.counts)
    empty = kept.size == 0 or (counts is not None and not counts.any())
    return None if empty else rows, int(np.broadcast_to(missing, sample.shape).sum())


def usable_blocks(sample: Sample, size: int) -> Iterator[tuple[Sample | None, int]]:
    """`usable_rows` of each `size` rows of a sample whose values are known."""
    require_units(sample)
    sample = jax.tree.map(np.asarray, sample)
    sample = sample.replace(z=np.atleast_1d(sample.z))
    for start in range(0, math.prod(sample.shape), size):
        yield usable_rows(take_rows(sample, slice(start, start + size)))


def warn_of_missing(missing: int, rows: int) -> None:
    """Call this from the public function that the user called."""
    if missing:
        verb = "is missing (NaN) and was" if missing == 1 else "are missing (NaN) and were"
        warn(f"{missing:,} of {rows:,} rows {verb} left out of the fit.")


def _masks(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are known to be missing, and which to be missing or at a limit."""
    z, noise = known_on_host(sample.z), known_on_host(sample.noise)
    missing = _union(*(np.isnan(values) for values in (z, noise) if values is not None))
    if sample.additive_noise and noise is not None:
        return missing, _union(missing, _at_limit(noise))
    return missing, missing


def _union(*masks: np.ndarray) -> np.ndarray:
    """Masks that mark nothing are skipped, which spares clean data a pass."""
    union = np.asarray(False)
    for mask in masks:
        union = union | mask if mask.any() else union
    return union


def _at_limit(noise: Numbers) -> Any:
    return (noise == 0) | (noise == np.inf)


def _limits_uncounted(sample: Sample) -> Sample:
    at_limit = _at_limit(sample.noise)
    stand_in = jax.lax.stop_gradient(sample.noise).ravel()[jnp.argmin(at_limit)]
    counts = jnp.where(at_limit, 0.0, 1.0) * (1.0 if sample.counts is None else sample.counts)
    return sample.replace(noise=jnp.where(at_limit, stand_in, sample.noise), counts=counts)
