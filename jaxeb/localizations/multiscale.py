"""Binomial bounds on the odds of one range against another, at several scales, tails included."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float, Int

from jaxeb.kernels.binomial import upper_limit
from jaxeb.kernels.sets import HalfSpaces
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, concrete
from jaxeb.localizations.base import Localization
from jaxeb.summary import Cells, Summary
from jaxeb.summary.cuts import as_bins, normal_score_shares
from jaxeb.summary.passes import SUBSAMPLE

Pairs = Int[Numbers, "4 pairs"]
"""Where one range starts and stops, and then the other. Knot 0 is −∞, and the last is +∞.

A range that stops before it starts goes round through infinity.
"""

_NARROW_KNOTS, _WIDE_KNOTS = 31, 63
# Each design has its own part of the error, so the level holds whichever the data choose.
_WIDE_SHARE = 0.1
# The narrow design is too coarse once a component can have this much between two of its knots.
_UNRESOLVED = 0.42


class Multiscale(Localization):
    """Many ranges each have odds, against a neighbour or the rest, within exact binomial limits.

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

    def is_smooth(self, summary: Summary | None) -> bool:
        """Whether the ranges are known to have smooth ends, and so counts that are not binomial."""
        if self.bins is not None or summary is None:
            return False
        return bool(concrete(summary.may_smooth & (summary.n > SUBSAMPLE)))

    def constraint(self, cells: Cells, alpha: ArrayLike) -> HalfSpaces:
        # The proof needs sharp cuts at fixed ranks. Those move with the observations instead.
        cells = cells.smooth_or_at(self.bins, pooled=True, above=SUBSAMPLE)
        if self.bins is None:
            return _default_set(cells, alpha)
        knots = self.bins.shape[-1]
        spans = [3**power for power in range(int(np.log(knots) / np.log(3)) + 1)]
        ranges = [_below(knots, 1), *(_between(knots, span, max(span // 3, 1)) for span in spans)]
        pairs = np.hstack(ranges)
        return _odds_set(cells, pairs, np.ones(pairs.shape[1]), alpha)


def _against_rest(start: np.ndarray, stop: np.ndarray) -> Pairs:
    return np.stack([start, stop, stop, start])


def _below(knots: int, stride: int) -> Pairs:
    stop = np.arange(1 + (knots - 1) % stride // 2, knots + 1, stride)
    return _against_rest(0 * stop, stop)


def _between(knots: int, span: int, stride: int) -> Pairs:
    start = np.arange(1, knots + 1 - span, stride)
    return _against_rest(start, start + span)


def _neighbours(knots: int, span: int, gap: int, stride: int) -> Pairs:
    """Their odds measure the density's slope, which is what a posterior mean depends on."""
    middle = np.arange(1, knots + 1 - gap, stride)
    return np.clip(middle + np.array([[-span], [0], [gap], [gap + span]]), 0, knots + 1)


class _Design(NamedTuple):
    pairs: Pairs
    shares: Float[Numbers, " pairs"]

    @classmethod
    def of(cls, *groups: tuple[Pairs, float]) -> "_Design":
        shares = [np.full(pairs.shape[1], share / pairs.shape[1]) for pairs, share in groups]
        return cls(np.hstack([pairs for pairs, _ in groups]), np.hstack(shares))


# They have the same number of pairs, so that one program serves both.
_NARROW = _Design.of(
    (_neighbours(_NARROW_KNOTS, 3, 1, 1), 0.55),
    (_neighbours(_NARROW_KNOTS, 6, 1, 2), 0.25),
    (_neighbours(_NARROW_KNOTS, 2, 0, 1), 0.15),
    (_below(_NARROW_KNOTS, 4), 0.05),
)
_WIDE = _Design.of(
    (_between(_WIDE_KNOTS, 1, 1), 0.75),
    (_against_rest(np.zeros(22, int), np.r_[1:_WIDE_KNOTS:3, _WIDE_KNOTS]), 0.25),
)


@quick_jit
def _default_set(cells: Cells, alpha: ArrayLike) -> HalfSpaces:
    fixed = jax.lax.stop_gradient(cells.pooled())
    below, last = jnp.cumsum(fixed.counts[0, :-1]), jnp.isfinite(fixed.cuts).sum()

    def among_cuts(knots: int) -> Array:
        ranks = fixed.n * normal_score_shares(fixed.n, knots)
        return jnp.hstack([0, jnp.minimum(1 + (below < ranks[:, None]).sum(1), last), last + 1])

    knots = among_cuts(_NARROW_KNOTS)
    start, stop, other_start, other_stop = knots[_NARROW.pairs]
    # A range whose knots fall among tied values takes all of those.
    narrow = jnp.stack(
        [
            jnp.where(start == stop, jnp.maximum(stop - 1, 0), start),
            stop,
            other_start,
            other_stop + (other_start == other_stop),
        ]
    )
    middle = knots[_NARROW_KNOTS // 2 : _NARROW_KNOTS // 2 + 2]
    most = jnp.diff(_totals(fixed.probabilities[0])[middle], axis=0).max()
    is_wide = (most > _UNRESOLVED) & (middle[1] - middle[0] > 1)
    pairs = jnp.where(is_wide, among_cuts(_WIDE_KNOTS)[_WIDE.pairs], narrow)
    shares = jnp.where(is_wide, _WIDE.shares, _NARROW.shares)
    return _odds_set(cells, pairs, shares, alpha * jnp.where(is_wide, _WIDE_SHARE, 1 - _WIDE_SHARE))


def _totals(table: Array) -> Array:
    return jnp.cumsum(jnp.insert(table, 0, 0.0, axis=0), axis=0)


@quick_jit
def _odds_set(cells: Cells, pairs: Pairs, shares: Numbers, alpha: ArrayLike) -> HalfSpaces:
    """`pairs` count the cells below their ends. Each range's odds have an upper limit."""
    cells, start, stop = cells.pooled(), pairs[::2], pairs[1::2]
    # Tied observations make some pairs the same, and others empty.
    repeated = jnp.tril((pairs[:, :, None] == pairs[:, None]).all(0), -1).any(1)
    live = (start != stop).all(0) & ~repeated
    critical = -ndtri(alpha / 2 * shares / jnp.maximum(shares @ live, shares))

    def within(table: Array) -> Array:
        totals = _totals(table)
        return totals[stop] - totals[start] + jnp.tensordot(start > stop, totals[-1], 0)

    chances, units = within(cells.probabilities[0]), within(cells.counts[0])
    # An end between two order statistics may lie at either, so a range spans from `least` to `most`
    # of their spacings. The odds of some spacings against others have a Beta law.
    is_finite = jnp.pad(jnp.isfinite(cells.cuts), 1)
    most = units + 1 + (start > stop) * is_finite[stop]
    least = (most - is_finite[start] - is_finite[stop])[::-1]
    binds = live & (least > 1.001)
    trials = most + jnp.where(binds, least, 2) - 1
    limit = upper_limit(most / trials, trials, critical)

    def slack(amounts: Array) -> Array:
        return limit[..., None] * amounts[::-1] - (1 - limit[..., None]) * amounts

    errors = jnp.pad(cells.cut_errors[0], 1)
    errors = errors[start] + errors[stop]
    allowed = (limit * errors[::-1] + (1 - limit) * errors)[..., None]
    observed = jnp.where(binds[..., None], slack(units[..., None] / cells.n) + allowed, 1)
    rows = jnp.where(binds[..., None], (slack(chances) + allowed) / observed, 1)
    return HalfSpaces(rows.reshape(2 * live.size, -1))
