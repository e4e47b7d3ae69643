"""Observed rows that stand for all the rest: one for each narrow range of z and of noise.

Cells say how many units lie between two cuts. These say where, when the cuts are far apart.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.models.neighbours import numbered, range_keys
from jaxeb.samples import CensoredSample, Sample
from jaxeb.samples.rows import Rows, device_blocks, flat_rows, take_rows, usable_blocks, usable_rows
from jaxeb.summary.passes import BLOCK, SUBSAMPLE

MOST_ROWS = 1 << 20
_SIZES = (1 << 12, 1 << 16, MOST_ROWS)


def observed_rows(sample: Sample, earlier: Sample | None) -> Sample | None:
    """Flat rows with counts, for the exact values of a sample and for `earlier` ones."""
    ranges = sample.ranges()
    if ranges is not None:
        counts = (ranges[0] == ranges[1]) * (1.0 if sample.counts is None else sample.counts)
        sample = _without_ranges(sample).replace(counts=counts)
    if namespace(sample) is jnp:
        rows, _ = usable_rows(sample)
        if rows is None or not all(_is_addressable(leaf) for leaf in jax.tree.leaves(rows)):
            return earlier
        for block in device_blocks(rows):
            found = _central(block)
            found = found if is_traced(found) else _condensed(jax.tree.map(np.asarray, found))
            earlier = merged(earlier, found)
        return earlier
    for rows, _ in usable_blocks(sample, BLOCK):
        earlier = earlier if rows is None else merged(earlier, _condensed(rows))
    return earlier


def merged(first: Rows | None, second: Rows | None) -> Sample | None:
    if first is None or second is None:
        return first or second
    xp = namespace(first, second)
    rows = jax.tree.map(lambda a, b: xp.concatenate([a, b]), first, second)
    if xp is np:
        return _condensed(rows)
    # The shape must not grow, and any of the counted rows can stand as observed.
    size, is_counted = _padded_size(max(first.z.size, second.z.size)), rows.counts > 0
    places = jnp.arange(size) * jnp.maximum(is_counted.sum(), size) // size
    rows = take_rows(rows, jnp.argsort(~is_counted)[places])
    return rows.replace(counts=rows.counts * (places < is_counted.sum()))


def _padded_size(count: int) -> int:
    return next(size for size in _SIZES if count <= size)


def padded(rows: Rows) -> Sample:
    """The rows, filled out with uncounted ones to one of three sizes."""
    count, size = rows.z.size, _padded_size(rows.z.size)
    rows = take_rows(rows, np.minimum(np.arange(size), count - 1))
    return rows.replace(counts=rows.counts * (np.arange(size) < count))


def _without_ranges(sample: Any) -> Sample:
    if isinstance(sample, CensoredSample):
        return sample.unwrapped()
    return eqx.tree_at(lambda selected: selected.inner, sample, sample.inner.inner)


def _is_addressable(array: Numbers) -> bool:
    return isinstance(array, np.ndarray | jax.core.Tracer) or array.is_fully_addressable


def _condensed(rows: Rows, coarsening: float = 1.0) -> Sample | None:
    """Each range's first row past its centre, or else its last. Parts then merge as the whole."""
    if rows.counts is not None:
        rows = take_rows(rows, np.flatnonzero(np.broadcast_to(rows.counts, rows.shape)))
    if not rows.z.size:
        return None
    # With nothing else to keep in step, a plain sort is several times faster than an indirect one.
    is_plain = sum(map(np.ndim, jax.tree.leaves(rows))) == 1
    rows = rows.replace(z=np.sort(rows.z)) if is_plain else rows
    keys = range_keys(rows, coarsening)
    order: Any = slice(None) if is_plain else np.argsort(keys)
    ranges = np.floor(keys := keys[order])
    starts = np.append(0, 1 + np.flatnonzero(ranges[1:] != ranges[:-1]))
    if starts.size > MOST_ROWS:
        return _condensed(rows, 2 * coarsening)
    rows, sizes = flat_rows(rows), np.diff(starts, append=keys.size)
    counts = sizes * rows.counts[0] if is_plain else np.add.reduceat(rows.counts[order], starts)
    central = np.searchsorted(keys, ranges[starts] + 0.5).clip(starts, starts + sizes - 1)
    return take_rows(rows, central if is_plain else order[central]).replace(counts=counts)


@jax.jit
def _central(sample: Sample) -> Sample:
    """`_condensed` on a device, with a bounded number of rows."""
    rows: Rows = flat_rows(take_rows(sample, slice(None)))
    keys, n = range_keys(jax.lax.stop_gradient(rows)), rows.z.size
    size = _padded_size(min(n, SUBSAMPLE))
    number, place = numbered(keys, rows.counts, size), keys % 1
    # One integer holds a row's merit above its index, so that one pass finds the best.
    merit = (jnp.where(place < 0.5, place, 1.5 - place) * (2**62 // n)).astype(int)
    best = jax.ops.segment_max(merit * n + jnp.arange(n), number, size)
    counts = jax.ops.segment_sum(rows.counts, number, size)
    return take_rows(rows, jnp.where(counts > 0, best, best[0]) % n).replace(counts=counts)
