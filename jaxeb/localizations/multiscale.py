"""Binomial bounds on the probabilities of ranges at several scales, tails included."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Int

from jaxeb.kernels.binomial import upper_limit
from jaxeb.kernels.sets import Band
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, concrete
from jaxeb.localizations.base import Localization, padded_band
from jaxeb.summary import Cells, Summary
from jaxeb.summary.cuts import as_bins, normal_score_shares
from jaxeb.summary.passes import SUBSAMPLE

Ranges = Int[Numbers, "2 ranges"]

_RANGES = 84
# Each design: its knots, the stride of those that end a range from −∞, and the other ranges' spans.
_NARROW, _WIDE = (31, 1, (3, 6)), (63, 3, (1,))
# The knots are too few for the noise once a component can have this much between two of them.
_UNRESOLVED = 0.55


class Multiscale(Localization):
    """Each of many ranges has a probability within exact binomial limits, which share the error.

    The ranges lie between `bins`; or by default between order statistics that are evenly spaced in
    normal score, so that the tails have as many as the bulk.
    """

    bins: Numbers | None

    def __init__(self, bins: Any = None):
        self.bins = as_bins(bins)

    def describe(self) -> str:
        return "multiscale band" + (
            "" if self.bins is None else f" at {self.bins.shape[-1]:,} points"
        )

    def is_proved(self, summary: Summary | None) -> bool:
        """Whether the ranges are fixed, or lie at fixed ranks among alike continuous units."""
        if self.bins is not None or summary is None:
            return self.bins is not None
        n = concrete(summary.n)
        return summary.equal_noise and not summary.discrete and (n is None or bool(n <= SUBSAMPLE))

    def constraint(self, cells: Cells, alpha: ArrayLike) -> Band:
        cells = cells.at_or_default(self.bins)
        if self.bins is None:
            return _default_band(cells, alpha)
        knots = self.bins.shape[-1]
        spans = 3 ** np.arange(int(np.log(knots) / np.log(3)) + 1)
        return _band(cells, _ranges(knots, 1, spans, overlap=3), alpha)


def _ranges(knots: int, stride: int, spans: Any, overlap: int = _RANGES) -> np.ndarray:
    """The knots at which ranges start and stop, counted from 1. Knot 0 is −∞."""
    pairs = [(0, stop) for stop in range(1 + stride // 2, knots + 1, stride)]
    for span in spans:
        pairs += [(i, i + span) for i in range(1, knots + 1 - span, max(span // overlap, 1))]
    return np.transpose(pairs)


@quick_jit
def _default_band(cells: Cells, alpha: ArrayLike) -> Band:
    fixed = jax.lax.stop_gradient(cells.pooled())
    below, last = jnp.cumsum(fixed.counts[0, :-1]), jnp.isfinite(fixed.cuts).sum()

    def among_cuts(knots: int, stride: int, spans: tuple[int, ...]) -> tuple[Array, Array]:
        ranks = fixed.n * normal_score_shares(fixed.n, knots)
        places = jnp.append(0, jnp.minimum(1 + (below < ranks[:, None]).sum(1), last))
        ranges = _ranges(knots, stride, spans)
        return places, places[np.pad(ranges, ((0, 0), (0, _RANGES - ranges.shape[1])))]

    (knots, narrow), (_, wide) = among_cuts(*_NARROW), among_cuts(*_WIDE)
    middle = knots[_NARROW[0] // 2 : _NARROW[0] // 2 + 2]
    most = jnp.diff(_totals(fixed.probabilities[0])[middle], axis=0).max()
    return _band(cells, jnp.where(most > _UNRESOLVED, wide, narrow), alpha)


def _totals(table: Array) -> Array:
    return jnp.cumsum(jnp.insert(table, 0, 0.0, axis=0), axis=0)


@quick_jit
def _band(cells: Cells, ranges: Ranges, alpha: ArrayLike) -> Band:
    """`ranges` count the cells below their two ends."""
    cells, n, (start, stop) = cells.pooled(), cells.n, ranges
    matrix, units = (
        t[stop] - t[start] for t in map(_totals, (cells.probabilities[0], cells.counts[0]))
    )
    errors = jnp.insert(cells.cut_errors[0], 0, 0.0)[ranges].sum(0)
    # Tied observations make some ranges the same, and others empty.
    codes = start * cells.counts.size + stop
    live = (start < stop) & ~jnp.tril(codes[:, None] == codes, -1).any(1)
    critical = -ndtri(alpha / (2 * jnp.maximum(live.sum(), 1)))

    # An end between two order statistics may lie at either, which costs one more unit.
    shares = jnp.stack([n - units + 1 + (start > 0), units + 1]) / n
    inside = (shares > 0) & (shares < 1 - 1e-3 / n)
    limits = upper_limit(jnp.where(inside, shares, 0.5), n, critical)
    lower, upper = 1 - limits[0], limits[1]
    # A limit that says nothing is put well clear, so that the set has an interior.
    upper = jnp.where(inside[1], upper, 2 - jnp.where(inside[0], lower, 0))
    lower = jnp.where(inside[0], lower, -upper)
    return padded_band(live, matrix, (lower + upper) / 2, (upper - lower) / 2 + errors)
