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

from jaxeb.core.arrays import known_in_place, stays_on_device
from jaxeb.core.checks import warn
from jaxeb.kernels.staging.sizes import block_size
from jaxeb.kernels.staging.tracing import Numbers, is_traced, known_on_host, namespace
from jaxeb.samples.base import Sample

# A sample that has counts, and whose arrays are all vectors of one length.
Rows = Any

NO_USABLE_ROWS = (
    "The sample is empty: every row is missing (NaN), or has a standard error of 0 or inf."
)
# A pass holds about this many numbers for a row. Fewer rows than these would not repay a call.
_NUMBERS_A_ROW, _FEWEST_IN_A_BLOCK = 8, 1 << 18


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

    shape = sample.shape

    def rows(array: Numbers) -> Numbers:
        if array.ndim == 0:
            return array.astype(float)
        if namespace(array, index) is jnp:
            return jnp.broadcast_to(array, shape).reshape(-1)[index].astype(float)
        full = np.broadcast_to(array, shape)
        flat = full.reshape(-1) if full.ndim == 1 or full.flags.c_contiguous else full.flat
        return np.asarray(flat[index], float)

    taken = jax.tree.map(rows, sample)
    return taken if taken.clusters is None else taken.replace(clusters=taken.clusters.astype(int))


def flat_rows(data: Sample) -> Rows:
    rows, shape = data.replace(counts=1.0) if data.counts is None else data, data.shape
    return jax.tree.map(lambda x: namespace(x).broadcast_to(x, shape).reshape(-1), rows)


def usable_rows(sample: Sample) -> tuple[Sample | None, int]:
    """The rows that inform a fit, or None if there are none; and how many rows are missing.

    Traced rows cannot be taken out. Those at a limit get a count of zero, and a NaN stays invalid.
    """
    require_units(sample)
    missing, unusable = _masks(sample)
    if sample.additive_noise and known_in_place(sample.noise) is None:
        sample = _limits_uncounted(sample)
    if not unusable.any():
        return sample, 0

    xp = namespace(unusable)
    kept = xp.flatnonzero(~xp.broadcast_to(unusable, sample.shape))
    rows = take_rows(sample, kept)
    counts = None if rows.counts is None else known_in_place(rows.counts)
    empty = kept.size == 0 or (counts is not None and not counts.any())
    return None if empty else rows, int(xp.broadcast_to(missing, sample.shape).sum())


def usable_blocks(sample: Sample, size: int) -> Iterator[tuple[Sample | None, int]]:
    """`usable_rows` of each `size` rows of a sample whose values are known."""
    require_units(sample)
    sample = jax.tree.map(np.asarray, sample)
    sample = sample.replace(z=np.atleast_1d(sample.z))
    for start in range(0, math.prod(sample.shape), size):
        yield usable_rows(take_rows(sample, slice(start, start + size)))


def device_blocks(rows: Sample) -> Iterator[Sample]:
    """Rows in blocks that stay on their device; or all at once, if they are traced or sharded."""
    n, size = math.prod(rows.shape), max(block_size(_NUMBERS_A_ROW), _FEWEST_IN_A_BLOCK)
    arrays = [leaf for leaf in jax.tree.leaves(rows) if isinstance(leaf, jax.Array)]
    if n <= size or is_traced(rows) or any(len(array.devices()) > 1 for array in arrays):
        yield rows
    else:
        yield from (take_rows(rows, slice(start, start + size)) for start in range(0, n, size))


def drawn(sample: Sample, size: int) -> Sample:
    """At most `size` random rows of a sample whose values are known, on the host."""
    if (n := math.prod(sample.shape)) > size:
        index = np.random.default_rng(0).choice(n, size, replace=False, shuffle=False)
        sample = sample if stays_on_device(sample) else jax.tree.map(known_on_host, sample)
        with jax.core.eval_context():
            sample = take_rows(sample, np.sort(index))
    return jax.tree.map(known_on_host, sample)


def at_limit(noise: Numbers) -> Numbers:
    return (noise == 0) | (noise == np.inf)


def warn_of_missing(missing: int, rows: int) -> None:
    """Call this from the public function that the user called."""
    if missing:
        verb = "is missing (NaN) and was" if missing == 1 else "are missing (NaN) and were"
        warn(f"{missing:,} of {rows:,} rows {verb} left out of the fit.")


def _masks(sample: Sample) -> tuple[Numbers, Numbers]:
    """Which rows are known to be missing, and which to be missing or at a limit."""
    z, noise = known_in_place(sample.z), known_in_place(sample.noise)
    missing = _union(*(namespace(x).isnan(x) for x in (z, noise) if x is not None))
    if sample.additive_noise and noise is not None:
        return missing, _union(missing, at_limit(noise))
    return missing, missing


def _union(*masks: Numbers) -> Numbers:
    """Masks that mark nothing are skipped, which spares clean data a pass."""
    union: Numbers = np.asarray(False)
    for mask in masks:
        union = union | mask if mask.any() else union
    return union


def _limits_uncounted(sample: Sample) -> Sample:
    unusable = at_limit(sample.noise)
    stand_in = jax.lax.stop_gradient(sample.noise).ravel()[jnp.argmin(unusable)]
    counts = jnp.where(unusable, 0.0, 1.0) * (1.0 if sample.counts is None else sample.counts)
    return sample.replace(noise=jnp.where(unusable, stand_in, sample.noise), counts=counts)
