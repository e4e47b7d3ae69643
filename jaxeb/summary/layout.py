"""Where the pass over the data cuts the observations and the noise."""

from typing import Any, NamedTuple

import numpy as np

from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.samples import Sample
from jaxeb.samples.placement import odds_factor
from jaxeb.summary.cuts import keep, moving, normal_score_shares, piecewise_constant, take
from jaxeb.summary.shifts import TRIALS_QUANTILES, ShiftLevels, shifted_rate, split_levels

STRATA = 16
# Clusters are counted apart in this many slots, and by cell in this many groups of slots. Both are
# prime, so that labels with a pattern still spread.
SLOTS, GROUPS = 16381, 251
_NOISE_QUANTILES = 512
# A t law or a selection is slow to compute. This many leave errors that 65,536 units cannot feel.
_FEW_QUANTILES = 64
_VALUE_QUANTILES = 1280
_LARGE_COUNT = 40
_THIN_TAIL = 16
# Shifts whose variance passes this share of the noise's would blur cuts on z itself.
_BLURRING = 0.25

# These reach far beyond the rows that a layout was made from, for the rows that come later.
_VALUE_OUTER_CUTS = np.sinh(np.linspace(-12.0, 12.0, 512))
_NOISE_OUTER_CUTS = np.exp(np.sinh(np.arange(-63, 64) / 16) / 2)
_WHOLE_OUTER_CUTS = np.arange(-256.0, 256.0)


class Layout(NamedTuple):
    """Fine cells of z and narrow levels of noise. Summaries with the same layout add up.

    A unit is in level l if `noise_edges[l - 1] < noise <= noise_edges[l]`. Its cell is that of
    `z * rescale[l]` among `cuts`: z itself, or with `by_rate` nearly z / noise.
    The sorted `clusters`, if the units have any, are those with a group to themselves.
    With `shifts`, levels are cut by the shift in log odds too, and a rate is shifted back to τ's.
    """

    cuts: Numbers
    candidates: Numbers
    bins: Numbers
    noise_edges: Numbers
    stratum: Numbers
    rescale: Numbers
    by_rate: Numbers
    clusters: Numbers | None = None
    shifts: ShiftLevels | None = None

    def slots(self, clusters: Numbers) -> Numbers:
        """A cluster's slot depends on nothing but the layout, so chunks and summaries agree."""
        xp = namespace(self, clusters)
        listed: Any = self.clusters
        place = xp.searchsorted(listed, clusters)
        return xp.where(take(listed, place) == clusters, place, clusters % SLOTS)


def plan_layout(rows: Sample, partial: bool, bins: Numbers) -> Layout:
    """A layout that suits these rows, which may be only a part of the data."""
    is_slow = getattr(rows.plain(), "parts", None) or rows.selection_varies()
    few = is_slow and not partial
    edges, stratum = _plan_noise(rows.noise, _FEW_QUANTILES if few else _NOISE_QUANTILES)
    # A censored range is a range of z, which cuts on a rate would pass through.
    noise = rows.noise if rows.ranges() is None else np.ones(())
    shifted = None
    if (factor := odds_factor(rows)) is not None:
        xp = namespace(rows)
        noise, shifts = (xp.broadcast_to(x, rows.shape) for x in (noise, xp.log(factor)))
        edges, levels, ranks = split_levels(_plan_noise(noise, TRIALS_QUANTILES)[0], noise, shifts)
        stratum, shifted = _strata(ranks, noise.size), (levels, shifts)
    plan = _moving_values if is_traced(rows.z) and not rows.discrete else _fixed_values
    layout = plan(rows.z, noise, edges, stratum, bins, rows.discrete, partial, shifted)
    return layout if rows.clusters is None else layout._replace(clusters=_listed(rows.clusters))


@piecewise_constant
def _listed(clusters: Numbers) -> Numbers:
    return take(keep(clusters.reshape(-1)), np.arange(GROUPS))


@piecewise_constant
def _plan_noise(noise: Numbers, count: int) -> tuple[Numbers, Numbers]:
    """A level for each distinct noise if they are few, and otherwise narrow bins of its log."""
    xp = namespace(noise)
    ordered = xp.sort(noise.reshape(-1))
    gaps = xp.diff(xp.log(ordered), append=xp.log(ordered[-1:]))
    # Equal steps of gap^(2/3) give the least variance within levels.
    length = xp.cumsum(gaps ** (2 / 3))
    steps = (np.arange(count - 1) + np.pi / 6) / (count - 1)
    narrow = xp.append(take(ordered, xp.searchsorted(length, steps * length[-1])), ordered[-1])
    distinct = take(keep(ordered), np.arange(count + 1))
    own = xp.where(distinct[-1] == np.inf, distinct[:-1], narrow)
    edges = keep(xp.concatenate([own, ordered[ordered.size // 2] * _NOISE_OUTER_CUTS]))

    rows = xp.searchsorted(ordered, edges, side="right")
    twice_middle = xp.append(xp.zeros(1, int), rows) + xp.append(rows, ordered.size)
    return edges, _strata(twice_middle, ordered.size)


def _strata(twice_middle: Numbers, rows: int) -> Numbers:
    return namespace(twice_middle).minimum(STRATA * twice_middle // (2 * rows), STRATA - 1)


def _plan_values(
    z: Numbers,
    noise: Numbers,
    edges: Numbers,
    stratum: Numbers,
    bins: Numbers,
    discrete: bool,
    partial: bool,
    shifted: tuple[ShiftLevels, Numbers] | None,
) -> Layout:
    xp = namespace(z, edges)
    by_rate = xp.asarray(False)
    rescale = xp.ones(edges.size + 1)
    if discrete and noise.ndim > 0 and bins.size == 0:
        by_rate = ((z > _LARGE_COUNT).mean() > 0.1) & (noise.min() < noise.max())
        if shifted is not None:
            blurs = shifted[1].var() * (z * (1 - z / noise)).mean() > _BLURRING
            by_rate = blurs | ((z > _LARGE_COUNT).mean() > 0.1)
        top = xp.where(edges < np.inf, edges, 0).max()
        rescale = xp.where(by_rate, 1 / xp.minimum(xp.append(edges, np.inf), top), 1.0)
        z = z * rescale[xp.searchsorted(edges, noise)]
        if shifted is not None:
            levels, shifts = shifted
            z = shifted_rate(z, -levels.centres[levels.level(edges, noise, shifts)] * by_rate)

    ordered = xp.sort(z)
    candidates = xp.concatenate([_midpoints(ordered), _outer_cuts(ordered, partial)])
    if shifted is not None:
        # A shifted rate is rounded, so no cut may lie on one.
        candidates = candidates * (1 + 1e-9 * by_rate)
    if discrete:
        whole = xp.maximum(ordered[z.size // 2], -_WHOLE_OUTER_CUTS[0]) + _WHOLE_OUTER_CUTS
        candidates = xp.concatenate(
            [xp.where(by_rate, candidates, xp.floor(candidates)), xp.where(by_rate, np.inf, whole)]
        )
    candidates = keep(candidates, candidates >= 0 if discrete else True)
    extra = bins
    if xp is np and not discrete:
        # No localization cuts here: this cell only lets a misfit be traced to repeated values.
        values, repeats = np.unique(ordered, return_counts=True)
        tie = np.where(repeats.max() > 1, tie_cell(values[repeats.argmax()]), np.inf)
        extra = np.append(bins, tie)
    cuts = keep(xp.concatenate([candidates, extra])) if extra.size else candidates
    return Layout(
        cuts, candidates, bins, edges, stratum, rescale, by_rate, None, shifted and shifted[0]
    )


_fixed_values, _moving_values = piecewise_constant(_plan_values), moving(_plan_values)


def tie_cell(value: np.ndarray) -> np.ndarray:
    """Two cuts that enclose `value` and nothing else."""
    return np.stack([np.minimum(np.nextafter(value, -np.inf), value - 1e-300), value])


def _midpoints(ordered: Numbers) -> Numbers:
    """Points half-way between neighbouring distinct values: all of them, or those at quantiles."""
    xp = namespace(ordered)
    distinct = take(keep(ordered), np.arange(_VALUE_QUANTILES + 1))
    ranks = ordered.size * normal_score_shares(float(ordered.size), _VALUE_QUANTILES)
    values = xp.where(distinct[-1] == np.inf, distinct[:-1], ordered[ranks.astype(int)])
    return values / 2 + take(ordered, xp.searchsorted(ordered, values, side="right")) / 2


def _outer_cuts(ordered: Numbers, partial: bool) -> Numbers:
    """Points beyond the range in which the rows are a guide, ever further apart."""
    xp = namespace(ordered)
    rows = ordered.size
    centre = ordered[rows // 2]
    spread = ordered[3 * rows // 4] - ordered[rows // 4]
    for fallback in (ordered[-1] - ordered[0], xp.abs(centre), 1.0):
        spread = xp.where(spread > 0, spread, fallback)
    outer_cuts = centre + spread * _VALUE_OUTER_CUTS
    tail = _THIN_TAIL if partial else 0
    return xp.where(
        (outer_cuts < ordered[tail]) | (outer_cuts > ordered[-1 - tail]), outer_cuts, np.inf
    )
