"""Counting rows into a layout, in NumPy or in JAX."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.samples import Sample
from jaxeb.samples.placement import odds_factor
from jaxeb.summary.layout import GROUPS, SLOTS, STRATA, Layout
from jaxeb.summary.shifts import shift_terms, shifted_rate
from jaxeb.summary.t_laws import law_terms


class ClusterTally(NamedTuple):
    """Units by stratum, fine cell and group of clusters; and by slot."""

    counts: Numbers
    sizes: Numbers


class Tally(NamedTuple):
    """Units by stratum and fine cell, and what is known of the noise in each level.

    `moments` holds the sums of 1, x and x² over a level's units, where x is the log of the noise,
    or the noise itself if that is whole; then those of any `law_terms` or `shift_terms`.
    A level with no rows has `lowest > highest`.
    With equal noise there is one stratum and one level. `reach` holds the largest −z and the
    largest z, on the scale of the cuts. `sums` are those of z, for continuous units that are exact
    and independent.
    """

    counts: Numbers
    moments: Numbers
    lowest: Numbers
    highest: Numbers
    reach: Numbers
    valid: Numbers
    clusters: ClusterTally | None = None
    sums: Numbers | None = None


def tally(layout: Layout, rows: Sample) -> Tally:
    """The tally of a sample whose `z` is a vector, and whose noise is one number or a vector."""
    xp = namespace(layout, rows)
    z, noise = xp.asarray(rows.z, float), xp.asarray(rows.noise, float)
    weights = xp.asarray(1.0 if rows.counts is None else rows.counts, float)
    valid = xp.all(rows.is_valid())
    cells = layout.cuts.size + 1
    level = xp.searchsorted(layout.noise_edges, noise)
    x = noise if rows.whole_noise else xp.log(noise)
    values = z * xp.asarray(layout.rescale)[level]
    terms = law_terms(rows)
    if layout.shifts is not None:
        x, shifts = (xp.broadcast_to(each, z.shape) for each in (x, xp.log(odds_factor(rows))))
        noise, level = x, layout.shifts.level(layout.noise_edges, x, shifts)
        centres = xp.asarray(layout.shifts.centres)[level]
        values = shifted_rate(values, -centres * layout.by_rate)
        terms = shift_terms(layout.noise_edges, level, noise, shifts - centres)
    reach = xp.stack([-values.min(), values.max()])
    is_summed = not rows.discrete and rows.clusters is None

    def by_cluster(place: Numbers, strata: int) -> ClusterTally:
        slot = xp.broadcast_to(layout.slots(xp.asarray(rows.clusters)), z.shape)
        counts = _scatter("add", place * GROUPS + slot % GROUPS, weights, strata * cells * GROUPS)
        sizes = _scatter("add", slot, weights, SLOTS)
        return ClusterTally(counts.reshape(strata, cells, GROUPS), sizes)

    if noise.ndim == 0:
        clusters = (
            None if rows.clusters is None else by_cluster(xp.searchsorted(layout.cuts, values), 1)
        )
        counts, totals = _histogram(layout.cuts, values, weights)
        moments = counts.sum() * xp.stack([xp.ones_like(x), x, x * x])
        sums = [xp.broadcast_to(weights * term, z.shape).sum() for term in terms]
        moments = xp.concatenate([moments, xp.asarray(sums)])
        level_of_all = moments[:, None], noise[None], noise[None]
        summed = totals[None] if is_summed else None
        return Tally(counts[None], *level_of_all, reach, valid, clusters, summed)

    cell = xp.searchsorted(layout.cuts, values)
    place = xp.asarray(layout.stratum)[level] * cells + cell
    levels = layout.stratum.size

    def by_cell(amounts: Numbers) -> Numbers:
        return _scatter("add", place, amounts, STRATA * cells).reshape(STRATA, cells)

    return Tally(
        by_cell(weights),
        xp.stack([_scatter("add", level, weights * y, levels) for y in (1.0, x, x * x, *terms)]),
        _scatter("min", level, noise, levels),
        _scatter("max", level, noise, levels),
        reach,
        valid,
        None if rows.clusters is None else by_cluster(place, STRATA),
        by_cell(weights * values) if is_summed else None,
    )


def add(layout: Layout, a: Tally, b: Tally) -> Tally:
    """The tally of both sets of rows. It has one level only while both have the same noise."""
    if len(a.moments) != len(b.moments):
        raise ValueError("One summary holds one family: give df in the same way for all rows.")
    xp = namespace(a, b)
    # Traced noise cannot set a shape: it stays in one level, whose spread `Cells` accounts for.
    differ = xp is np and not np.array_equal(a.lowest, b.lowest)
    if differ or a.lowest.size != b.lowest.size:
        a, b = _with_levels(layout, a), _with_levels(layout, b)
        xp = namespace(layout, a, b)
    # Cuts on the rate differ from level to level, so there one level cannot stand for two.
    comparable = a.lowest.size > 1 or ~layout.by_rate | (a.lowest == b.lowest).all()
    return Tally(
        a.counts + b.counts,
        a.moments + b.moments,
        xp.minimum(a.lowest, b.lowest),
        xp.maximum(a.highest, b.highest),
        xp.maximum(a.reach, b.reach),
        a.valid & b.valid & comparable,
        jax.tree.map(xp.add, a.clusters, b.clusters),
        None if a.sums is None or b.sums is None else a.sums + b.sums,
    )


def _with_levels(layout: Layout, part: Tally) -> Tally:
    """An equal-noise tally, placed among all the layout's levels and strata."""
    if part.lowest.size > 1:
        return part
    xp = namespace(layout, part)
    level = xp.searchsorted(layout.noise_edges, part.highest[0])
    here = xp.arange(layout.stratum.size) == level
    own, clusters = (xp.arange(STRATA) == xp.asarray(layout.stratum)[level])[:, None], part.clusters
    return Tally(
        part.counts * own,
        part.moments * here,
        xp.where(here, part.lowest, np.inf),
        xp.where(here, part.highest, -np.inf),
        part.reach,
        part.valid,
        clusters and clusters._replace(counts=clusters.counts * own[..., None]),
        None if part.sums is None else xp.where(own, part.sums, 0.0),
    )


def _histogram(cuts: Numbers, values: Numbers, weights: Numbers) -> tuple[Numbers, Numbers]:
    """The units in each cell, and the sum of their values."""
    xp = namespace(values)
    if xp is np and weights.ndim == 0:
        # Sorting a block is several times faster than a binary search for each row.
        values.sort()
        starts = np.append(0, np.searchsorted(values, cuts, "right"))
        rows, sums = np.diff(starts, append=values.size), np.zeros(starts.size)
        sums[rows > 0] = np.add.reduceat(values, starts[rows > 0])
        return weights * rows, weights * sums
    cell, size = xp.searchsorted(cuts, values), cuts.size + 1
    return _scatter("add", cell, weights, size), _scatter("add", cell, weights * values, size)


_REDUCTIONS = {"add": (np.add, 0.0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}


def _scatter(how: str, index: Numbers, values: Any, size: int) -> Numbers:
    ufunc, start = _REDUCTIONS[how]
    result = namespace(index, values).full(size, start)
    if isinstance(result, jax.Array):
        return getattr(result.at[index], how)(
            values if how == "add" else jax.lax.stop_gradient(values)
        )
    ufunc.at(result, index, values)
    return result
