"""Few weighted rows that stand for many."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxeb.core.arrays import stays_on_device
from jaxeb.families import CustomSample, PoissonSample
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.models.neighbours import numbered, range_keys
from jaxeb.models.scales import stable_scale
from jaxeb.samples import Sample
from jaxeb.samples.covariates import Covariates
from jaxeb.samples.distinct import tabulated
from jaxeb.samples.rows import (
    Rows,
    device_blocks,
    drawn,
    flat_rows,
    take_rows,
    usable_blocks,
    usable_rows,
)

_FEW, _EXTREMES, _DRAWN, _BLOCK = 1 << 11, 1 << 11, 1 << 17, 1 << 20
# The size of a bin: in standard errors, and in log standard error.
_STEP, _LOG_STEP = 0.2, 0.1


def condensed(data: Sample, most: int, binned: bool = True) -> tuple[Rows, float]:
    """At most `most` flat rows with counts, and the factor by which thinning raised them."""
    if stays_on_device(data):
        data, first = fetched(data, binned)
        rows, second = condensed(jax.device_get(data), most, binned)
        return rows, first * second
    rows, size = flat_rows(data), math.prod(data.shape)
    if data.covariates is not None or data.clusters is not None or not binned:
        return thinned(rows, most)
    alike = data.ranges() is None and all(np.min(x) == np.max(x) for x in data.settings().values())
    if data.discrete and not any(map(np.ndim, data.settings().values())):
        data = _with_round_exposures(data) if size > _FEW else data
        rows = flat_rows(tabulated(data, _BLOCK)[0] or data)
    elif size > _FEW and alike and not (data.discrete or isinstance(data.plain(), CustomSample)):
        blocks = (take_rows(rows, slice(start, start + _BLOCK)) for start in range(0, size, _BLOCK))
        rows = _joined(list(map(_binned, blocks)))
        rows = _binned(rows) if size > _BLOCK and rows.shape[0] <= _BLOCK else rows
    return thinned(rows, most)


def pooled(chunks: list[Sample], most: int, binned: bool) -> tuple[Rows | None, float]:
    """`condensed` of the usable rows of all the chunks, a block at a time."""
    found = [fetched(chunk, binned) for chunk in chunks]
    chunks, raised = [chunk for chunk, _ in found], max(factor for _, factor in found)
    total = sum(math.prod(chunk.shape) for chunk in chunks)
    blocks = (rows for chunk in chunks for rows, _ in usable_blocks(chunk, _BLOCK) if rows)
    parts = [
        condensed(rows, max(math.ceil(most * rows.shape[0] / total), most // 8), binned)
        for rows in blocks
    ]
    if len(parts) <= 1:
        return (parts[0][0], parts[0][1] * raised) if parts else (None, 1.0)
    first = np.average(
        [part[1] for part in parts], weights=[part[0].counts.sum() for part in parts]
    )
    rows, second = condensed(_joined([part[0] for part in parts]), most, binned)
    return rows, float(first) * second * raised


def fetched(data: Sample, binned: bool) -> tuple[Sample, float]:
    """For rows that must stay on a device: their bins, or a few and their counts' factor."""
    if not stays_on_device(data):
        return data, 1.0
    is_plain = data.covariates is None and data.clusters is None and data.ranges() is None
    is_plain &= not any(map(np.ndim, data.settings().values()))
    with jax.core.eval_context():
        if binned and is_plain and data.additive_noise:
            blocks = device_blocks(rows) if (rows := usable_rows(data)[0]) else ()
            parts = [jax.tree.map(np.asarray, _device_bins(block)) for block in blocks]
            if parts and all(is_whole for _, is_whole in parts):
                return _joined([take_rows(bins, bins.counts > 0) for bins, _ in parts]), 1.0
        elif binned and is_plain and data.discrete and (rows := usable_rows(data)[0]):
            table = tabulated(_with_round_exposures(rows), _DRAWN)[0]
            if table is not None and math.prod(table.shape) <= _DRAWN:
                return jax.device_get(table), 1.0
        return _drawn_with_extremes(data)


def _drawn_with_extremes(data: Sample) -> tuple[Rows, float]:
    """A rare large effect must reach the fit, or the prior would rule it out."""
    rows = flat_rows(drawn(data, _DRAWN))
    factor = math.prod(data.shape) / rows.z.size
    with np.errstate(all="ignore"):
        keys = np.nan_to_num(_extremity(rows), nan=-np.inf)
    bars = np.sort(keys)[:, -math.ceil(_EXTREMES / factor) - 1, None]
    extremes, count = jax.device_get(_beyond(data, bars))
    extremes = take_rows(flat_rows(extremes), slice(count))
    rows = take_rows(rows, ~(keys > bars).any(0))
    both = jax.tree.map(np.append, rows.replace(counts=rows.counts * factor), extremes)
    return both, factor


def _extremity(rows: Rows) -> Numbers:
    ratio = rows.z / rows.noise
    return namespace(rows).stack([rows.z, -rows.z, ratio, -ratio])


@jax.jit
def _beyond(data: Sample, bars: np.ndarray) -> tuple[Rows, jax.Array]:
    rows = flat_rows(take_rows(data, slice(None)))
    places = (_extremity(rows) > bars).any(0).cumsum()
    return take_rows(rows, places.searchsorted(np.arange(16 * _EXTREMES) + 1)), places[-1]


@jax.jit
def _device_bins(data: Sample) -> tuple[Rows, jax.Array]:
    """`_binned`, in finer bins; and whether they hold every row."""
    rows = flat_rows(take_rows(data, slice(None)))
    group = numbered(range_keys(rows), rows.counts, _DRAWN)
    bins = _merged(rows, group, lambda values: jax.ops.segment_sum(values, group, _DRAWN))
    return bins, ((group < _DRAWN) | (rows.counts == 0)).all()


def _joined(parts: list[Rows]) -> Rows:
    """One sample of all the rows, whose labels are those of any part."""
    covariates, held = None, [part.covariates for part in parts]
    if len({each and (each.names, *(x is None for x in each.labels)) for each in held}) > 1:
        raise ValueError("Every chunk must have the same covariates, in the same order.")
    if held[0] is not None:
        labels, columns = [], []
        for place, first in enumerate(held[0].labels):
            values = [each.columns[place] for each in held]
            names = {x for each in held for x in each.labels[place] or ()}
            labels.append(None if first is None else tuple(sorted(names)))
            if first is not None:
                codes = (np.searchsorted(sorted(names), each.labels[place]) for each in held)
                values = [
                    np.append(code, np.nan)[np.nan_to_num(x, nan=-1).astype(int)]
                    for code, x in zip(codes, values, strict=True)
                ]
            columns.append(np.concatenate(values))
        covariates = Covariates(held[0].names, tuple(labels), tuple(columns))
    bare = (part.replace(covariates=None) for part in parts)
    return jax.tree.map(lambda *x: np.concatenate(x), *bare).replace(covariates=covariates)


def _with_round_exposures(data: Sample) -> Sample:
    """Few distinct exposures, each within a twentieth of its count's error of the true one."""
    if type(data) is not PoissonSample:
        return data
    xp = namespace(data)
    exposure, step = xp.asarray(data.noise, float), _LOG_STEP / xp.sqrt(xp.asarray(data.z) + 1.0)
    unit = exposure.max()
    return data.replace(noise=unit * xp.exp(step * xp.rint(xp.log(exposure / unit) / step)))


def _binned(rows: Rows) -> Rows:
    """Neighbours become one row at their mean, with the noise that the merging leaves."""
    rows = take_rows(rows, rows.counts > 0)
    if rows.shape == (0,):
        return rows
    scale = stable_scale(rows.plain())
    spread = scale.spread(rows.noise)
    level = np.rint(np.log(spread / spread.min()) / _LOG_STEP)
    position = np.rint(scale.forward(rows.z) / (_STEP * spread.min() * np.exp(_LOG_STEP * level)))
    # Beyond this a key would round, so far rows are given keys of their own.
    key = np.where(np.abs(position) < 2.0**36, position * 2**14 + level, np.nan)
    _, group = np.unique(key, return_inverse=True, equal_nan=False)
    return _merged(rows, group, lambda values: np.bincount(group, values))


def _merged(rows: Rows, group: Numbers, totals: Callable[[Any], Numbers]) -> Rows:
    counts = totals(rows.counts)

    def mean(values: Numbers) -> Numbers:
        return totals(rows.counts * values) / counts

    bins = jax.tree.map(mean, rows.replace(counts=None)).replace(counts=counts)
    if not rows.additive_noise or rows.selection() is not None:
        return bins
    return bins.replace(noise=mean(rows.noise**2 - (rows.z - bins.z[group]) ** 2) ** 0.5)


def thinned(rows: Rows, most: int) -> tuple[Rows, float]:
    """Priority sampling, whose counts are unbiased. The most extreme rows always stay."""
    counts = np.asarray(rows.counts, float)
    if np.count_nonzero(counts) <= most:
        return take_rows(rows, counts > 0), 1.0
    priority = counts / (1 - np.random.default_rng(0).random(counts.size))
    for values in (rows.z, rows.z / rows.noise):
        order = np.argpartition(values, [most // 64, -(most // 64)])
        priority[np.concatenate([order[: most // 64], order[-(most // 64) :]])] += np.inf
    priority[counts == 0] = 0
    cut = np.partition(priority, -most - 1)[-most - 1]
    kept = np.flatnonzero(priority > cut)
    raised = np.where(np.isinf(priority[kept]), counts[kept], np.maximum(counts[kept], cut))
    return take_rows(rows, kept).replace(counts=raised), float(
        np.average(raised / counts[kept], weights=raised)
    )
