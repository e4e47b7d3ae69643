"""Pearson's χ² set on the cell probabilities."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxeb.kernels import logspace
from jaxeb.kernels.chi_squared import upper_quantile
from jaxeb.kernels.clusters import Clustering, quadratic_quantile
from jaxeb.kernels.sets import ChiSquaredBall
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.localizations.base import Localization
from jaxeb.summary import Cells
from jaxeb.summary.cells import require_enough_clusters
from jaxeb.summary.cuts import as_bins

_MOST_CELLS = 24
_GROUPS = 3
# Not a whole number, so that whole counts are never on the edge of a merge.
_FEWEST_UNITS = 14.5
_FEWEST_EFFECTIVE = 7.3
_UNITS_PER_ERROR = 100.0


class ChiSquared(Localization):
    """Pearson's statistic is at most its 1 − α quantile. The level is asymptotic.

    `bins` gives exactly those cells, however thin. By default, neighbours are merged into at most
    24 cells of 15 units or more, kept apart by noise where there are units enough.
    With clusters the cells are larger, and the quantile is that of the statistic's estimated law.
    """

    bins: Numbers | None
    allows_clusters: ClassVar[bool] = True

    def __init__(self, bins: Any = None):
        self.bins = as_bins(bins)

    def describe(self) -> str:
        return "χ² set" + ("" if self.bins is None else f" on {self.bins.shape[-1] + 1:,} cells")

    def constraint(self, cells: Cells, alpha: ArrayLike) -> ChiSquaredBall:
        ball = _merged_ball if self.bins is None else _given_ball
        require_enough_clusters(cells.clusters)
        return ball(cells.smooth_or_at(self.bins), alpha)


@quick_jit
def _given_ball(cells: Cells, alpha: ArrayLike) -> ChiSquaredBall:
    cells = cells.pooled()
    counts, probabilities = cells.counts[0], cells.probabilities[0]
    possible = (counts > 0) | (probabilities.max(1) > 0)
    threshold = upper_quantile(alpha, jnp.maximum(possible.sum() - 1, 1), counts.size)
    if cells.clusters is not None:
        threshold = jnp.maximum(threshold, _clustered_quantile(cells.clusters, alpha))
    errors = jnp.pad(cells.cut_errors[0], 1)
    return _ball(counts, probabilities, errors[:-1] + errors[1:], threshold)


@quick_jit
def _merged_ball(cells: Cells, alpha: ArrayLike) -> ChiSquaredBall:
    strata, width = cells.counts.shape
    # A cell must also be large beside the error in its probability.
    worst_error = cells.n * cells.cut_errors.sum(0).max()
    fewest = jnp.maximum(_FEWEST_UNITS, jnp.minimum(_UNITS_PER_ERROR * worst_error, cells.n / 50))
    if cells.clusters is not None:
        fewest = jnp.maximum(
            fewest, jnp.minimum(_FEWEST_EFFECTIVE * cells.design_effect, cells.n / 5)
        )
    member = _noise_groups(cells, fewest)
    counts, errors = member @ cells.counts, member @ cells.cut_errors
    used = counts.sum(1) > 0
    ends = jax.vmap(_thick_cuts, (0, None))(counts, fewest)
    ends = jax.vmap(_thinned, (0, 0, None))(ends, counts, _MOST_CELLS // jnp.maximum(used.sum(), 1))

    # With no thick cells, split the units as evenly as possible. The statistic then has mean 1,
    # and Markov's inequality takes the place of the χ² approximation.
    thin = ~ends.any()
    below = jnp.cumsum(counts[0, :-1])
    balance = jnp.where(below > 0, jnp.abs(below - 0.501 * cells.n), jnp.inf)
    ends = ends.at[0, jnp.argmin(balance)].max(thin)

    closes = jnp.append(ends, used[:, None], axis=1).reshape(-1)
    size = min(_MOST_CELLS, strata * width)
    index = jnp.minimum(jnp.cumsum(closes) - closes, closes.sum() - 1)
    probabilities = jnp.tensordot(member, cells.probabilities, 1).reshape(closes.size, -1)
    counts, probabilities = (
        jax.ops.segment_sum(table, index, size) for table in (counts.ravel(), probabilities)
    )

    def at_both_ends(amounts: Float[Array, "groups cuts"]) -> Array:
        kept = jnp.pad(amounts * ends, ((0, 0), (1, 1)))
        return jax.ops.segment_sum((kept[:, :-1] + kept[:, 1:]).ravel(), index, size)

    # Cells cut at quantiles have fixed counts and random probabilities, which lengthens the
    # statistic's tail. In simulations this factor restores the level down to 15 units a cell.
    inverses, freedom = 1 / jnp.where(counts > 0, counts, jnp.inf), jnp.maximum(ends.sum(), 1)
    sparseness = inverses.sum() / closes.sum()
    threshold = (1 + 2 * sparseness) * upper_quantile(alpha, freedom, size)
    if cells.spills is not None:
        # A unit that gives a share s across a cut takes s (1 − s) off two counts' variances.
        down, up = member @ (cells.counts * cells.spills * (1 - 4 / 3 * cells.spills))
        threshold *= 1 - at_both_ends(up[:, :-1] + down[:, 1:]) @ inverses / freedom
    threshold = jnp.where(thin, cells.design_effect / alpha, threshold)
    if cells.clusters is not None:
        merged = jax.ops.segment_sum(
            jnp.tensordot(member, cells.clusters.counts, 1).reshape(closes.size, -1), index, size
        )
        factor = 1 + 2 * sparseness * cells.design_effect
        threshold = jnp.maximum(
            threshold,
            factor * _clustered_quantile(cells.clusters._replace(counts=merged[None]), alpha),
        )
    return _ball(counts, probabilities, at_both_ends(errors), threshold)


def _clustered_quantile(pooled: Clustering, alpha: ArrayLike) -> Array:
    """Pearson's statistic is then a weighted sum of χ² variables (Rao and Scott 1981)."""
    counts = pooled.counts.sum((0, 2))
    scales = counts.sum() / jnp.sqrt(jnp.where(counts > 0, counts, 1.0))
    forms = pooled.covariances(jnp.diag(scales)[None], alpha)
    return jnp.maximum(*(quadratic_quantile(form, alpha) for form in forms))


def _noise_groups(cells: Cells, fewest: Array) -> Float[Array, "groups strata"]:
    """Which strata to pool: thirds of the units if each third can fill its cells, or else all."""
    units = cells.counts.sum(1)
    if units.size == 1:
        return jnp.ones((1, 1))
    third = jnp.floor(_GROUPS * (jnp.cumsum(units) - 0.501 * units) / cells.n)
    third = jnp.clip(third, 0, _GROUPS - 1)
    thick = _thick_cuts(cells.counts.sum(0), _GROUPS * fewest).sum() + 1
    smallest = jnp.where(third[:, None] == third, units, 0.0).sum(1)
    large = jnp.where(units > 0, smallest, jnp.inf).min() > fewest
    apart = (thick >= _MOST_CELLS // _GROUPS) & large & ~cells.by_rate & ~cells.identical
    return 1.0 * (jnp.where(apart, third, 0) == jnp.arange(_GROUPS)[:, None])


def _thick_cuts(counts: Float[Array, " cells"], fewest: Array) -> Bool[Array, " cells-1"]:
    """The cuts to keep, from the left, so that every cell has more than `fewest` units."""
    below = jnp.cumsum(jax.lax.stop_gradient(counts))

    def step(last: Array, units: Array) -> tuple[Array, Array]:
        cut = (units - last > fewest) & (below[-1] - units > fewest)
        return jnp.where(cut, units, last), cut

    return jax.lax.scan(step, jnp.zeros(()), below[:-1])[1]


def _thinned(ends: Bool[Array, " cuts"], counts: Array, most_cells: Array) -> Bool[Array, " cuts"]:
    """A selection of the cuts, which leaves at most `most_cells` cells.

    It is half even in rank, which resolves the tails, and half in units, which resolves the bulk.
    """
    rank, cells = jnp.cumsum(ends), ends.sum() + 1
    below = jnp.cumsum(jax.lax.stop_gradient(counts))
    place = (rank / cells + below[:-1] / jnp.maximum(below[-1], 1)) / 2
    # Just short of whole slots, so that whole counts are never on the edge of one.
    slot = jax.lax.cummax(jnp.where(ends, jnp.floor(place * (most_cells - 1e-3 * jnp.pi)), 0))
    return jnp.where(cells <= most_cells, ends, jnp.diff(slot, prepend=0) > 0)


def _ball(counts: Array, probabilities: Array, errors: Array, threshold: Array) -> ChiSquaredBall:
    """The set, widened to hold whatever it would with each probability moved by its error."""
    n = counts.sum()
    observed, seen = counts / n, counts > 0
    # No prior in the exact set gives a cell that was seen less than `least`.
    share, slack = jnp.where(seen, observed, 1.0), threshold / (2 * n)
    least = share**2 / (share + slack + jnp.sqrt(slack * (2 * share + slack)))
    relative = jnp.where(seen, errors / least, 0.0)
    shift = logspace.sqrt(n * (errors * relative).sum())
    shrink = jnp.maximum(1 - relative.max(), 1e-12)
    widened = (jnp.sqrt(threshold) + shift) ** 2 / shrink + n * jnp.where(seen, 0.0, errors).sum()
    return ChiSquaredBall(probabilities, observed, n, widened)
