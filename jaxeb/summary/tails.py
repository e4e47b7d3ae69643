"""The few rows in the outermost cells, which are too wide to say where those rows lie."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxeb.core.arrays import stays_on_device
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.samples import Sample
from jaxeb.samples.rows import take_rows, usable_blocks, usable_rows
from jaxeb.summary.cuts import below, piecewise_constant
from jaxeb.summary.passes import BLOCK
from jaxeb.summary.summary import Summary

_UNITS_A_SIDE = 256.5
_ROWS = 1 << 10


class Tails(NamedTuple):
    """All the counted rows with z ≤ `lower` or z > `upper`, padded with uncounted ones."""

    rows: Sample
    lower: Numbers
    upper: Numbers


def summary_tails(summary: Summary) -> Tails | None:
    """From a summary's own observed rows, if they stand for every unit."""
    # A shifted row stands for those with its estimate of τ, whose z may be in any cell.
    if summary.layout.shifts or (rows := summary.observed) is None:
        return None
    is_whole = namespace(rows, summary.n).isclose(rows.counts.sum(), summary.n)
    if is_traced((rows, summary.layout)):
        size = jax.numpy.where(is_whole, (rows.counts > 0).sum(), np.inf)
        return _as_counted(tail_rows(rows, summary, size), summary)
    if not is_whole:
        return None
    return _as_counted(tail_rows(take_rows(rows, rows.counts > 0), summary), summary)


def _as_counted(tails: Tails, summary: Summary) -> Tails:
    """A row may stand for units across a cut, so each side gets the total of its cells."""
    rows, xp = tails.rows, namespace(tails, summary.tally.counts)
    ends, sides = xp.stack(tails[1:]), xp.stack([rows.z <= tails.lower, rows.z > tails.upper])
    low, high = below(summary.tally.counts.sum(0), summary.layout.cuts, ends)
    own = sides @ rows.counts
    factors = xp.stack([low, summary.tally.counts.sum() - high]) / xp.where(own > 0, own, 1)
    lower, upper = xp.where(own > 0, ends, np.array([-np.inf, np.inf]))
    return Tails(rows.replace(counts=rows.counts * (factors @ sides)), lower, upper)


def tail_rows(data: Sample, summary: Summary, size: Numbers | None = None) -> Tails:
    """The rows of `data` beyond two cuts of its summary, or none if they would be too many."""
    layout, size = summary.layout, np.asarray(math.prod(data.shape)) if size is None else size
    ends = _thin_ends(summary.tally.counts, layout.cuts, summary.cuts, layout.by_rate, size)
    rows: Any
    if is_traced((data, ends)) or stays_on_device(data):
        rows = jax.tree.map(jax.numpy.asarray, usable_rows(data)[0])
    else:
        blocks = (block for block, _ in usable_blocks(data, BLOCK) if block is not None)
        # Each block's first row is kept too, so that there is one to pad with.
        found = [_pick(block, np.union1d(0, _beyond(block, *ends).nonzero())) for block in blocks]
        rows = jax.tree.map(lambda *parts: np.concatenate(parts), *found)

    xp = namespace(rows)
    beyond = _beyond(rows, *ends)
    fits, places = beyond.sum() <= _ROWS, xp.arange(_ROWS)
    index = xp.minimum(xp.searchsorted(xp.cumsum(beyond), places + 1), beyond.size - 1)
    rows = _pick(rows, index)
    counts = xp.where(fits & (places < beyond.sum()), rows.counts, 0.0)
    lower, upper = xp.where(fits, ends[0], -np.inf), xp.where(fits, ends[1], np.inf)
    return Tails(rows.replace(counts=counts), lower, upper)


@piecewise_constant
def _thin_ends(
    counts: Numbers, fine: Numbers, cuts: Numbers, by_rate: Numbers, rows: Numbers
) -> tuple[Numbers, Numbers]:
    xp = namespace(counts, cuts, rows)
    n, units = counts.sum(), below(counts.sum(0), fine, cuts)
    outside = xp.stack([units, n - units])
    # Ties, or a small sample, can fill the outermost cell past the usual share.
    outermost = xp.where(outside > 1e-9 * n, outside, np.inf).min(1, keepdims=True)
    few = xp.where(outermost <= n / 4, xp.maximum(outermost, 0.0501 * n), 0.0501 * n)
    is_thin = (outside <= xp.minimum(_UNITS_A_SIDE * xp.minimum(n / rows, 1), few)) & (by_rate == 0)
    return xp.where(is_thin[0], cuts, -np.inf).max(), xp.where(is_thin[1], cuts, np.inf).min()


def _beyond(rows: Sample, lower: Numbers, upper: Numbers) -> Numbers:
    beyond = (rows.z <= lower) | (rows.z > upper)
    if rows.counts is not None:
        beyond = beyond & (rows.counts > 0)
    return namespace(beyond).broadcast_to(beyond, rows.shape).reshape(-1)


def _pick(rows: Sample, index: Numbers) -> Sample:
    """Some rows, with every array at full length."""
    rows = take_rows(rows.replace(counts=1.0) if rows.counts is None else rows, index)
    return jax.tree.map(lambda leaf: namespace(leaf).broadcast_to(leaf, index.shape), rows)
