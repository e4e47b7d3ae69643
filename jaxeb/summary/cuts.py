"""Sorted cut points in arrays of fixed size, padded with +inf.

The functions here run in NumPy on known values, where nothing compiles, and in JAX on traced ones.
"""

import functools
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxeb.core.arrays import as_floats
from jaxeb.core.checks import require
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.staging.sizes import rounded_up
from jaxeb.kernels.staging.tracing import Numbers, concrete, is_traced, namespace

DEFAULT_CUTS = 255
MOST_BINS = 10_000
_SMALLEST_SIZE, _FEW = 8, 64
_SCORES = np.linspace(-7.0, 7.0, 281)
_PROBABILITIES = np.array([NormalDist().cdf(score) for score in _SCORES])


def piecewise_constant(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run `function` with no derivative: on NumPy arrays if they are known, else compiled."""
    compiled = eqx.filter_jit(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        arrays, static = eqx.partition(arguments, eqx.is_array)
        known = jax.tree.map(concrete, arrays)
        if len(jax.tree.leaves(known)) < len(jax.tree.leaves(arrays)):
            return compiled(*eqx.combine(jax.lax.stop_gradient(arrays), static))
        with np.errstate(all="ignore"):
            return function(*eqx.combine(known, static))

    return call


def moving(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `piecewise_constant`, for cuts that have derivatives in the values they lie between."""
    fixed, compiled = piecewise_constant(function), eqx.filter_jit(function)
    return lambda *arguments: (compiled if is_traced(arguments) else fixed)(*arguments)


def as_bins(bins: Any, *, increasing: bool = True) -> Numbers | None:
    """A caller's cut points as a checked vector."""
    if bins is None:
        return None
    points = as_floats(bins, "bins")
    if points.ndim != 1 or points.size == 0:
        raise ValueError(f"bins must be a vector of cut points; got shape {points.shape}.")
    if points.size > MOST_BINS:
        raise ValueError(f"bins may have at most {MOST_BINS:,} cut points; got {points.size:,}.")
    known = concrete(points)
    if known is not None:
        require(np.isfinite(known), known, "bins", "be finite")
        if increasing:
            require(np.diff(known, prepend=-np.inf) > 0, known, "bins", "increase strictly")
    return points


def on_scale(bins: Numbers, discrete: bool) -> Numbers:
    """The same cells, cut at whole numbers if the observations are counts."""
    if is_traced(bins):
        bins = refuse_derivative(
            bins, "Cannot differentiate in bins: the cell counts are piecewise constant in them."
        )
    return namespace(bins).floor(bins) if discrete else bins


def require_cuts(wanted: Numbers, cuts: Numbers, by_rate: Numbers) -> None:
    """Raise if `wanted` is known to hold a point that `cuts` lacks."""
    points, held, rate = concrete(wanted), concrete(cuts), concrete(by_rate)
    if points is not None and held is not None and rate is not None:
        rule = "be cut points of the summary (pass them to summarize as bins=)"
        require(np.isin(points, held) & ~rate, points, "bins", rule)


def keep(points: Numbers, wanted: Any = True) -> Numbers:
    """The wanted points in order, without repeats, and +inf in the places left over."""
    xp = namespace(points, wanted)
    points = xp.sort(xp.where(wanted, points, np.inf))
    fresh = points > xp.concatenate([xp.full(1, -np.inf), points[:-1]])
    return take(points, xp.searchsorted(xp.cumsum(fresh), xp.arange(1, points.size + 1)))


def take(points: Numbers, index: Numbers) -> Numbers:
    """`points[index]`, with +inf past the end."""
    xp = namespace(points, index)
    return xp.append(points, np.inf)[xp.minimum(index, points.size)]


def trimmed(cuts: Numbers) -> Numbers:
    """Known cuts with their padding cut down, to one of a few sizes so that little recompiles."""
    if isinstance(cuts, jax.Array):
        return cuts
    cells = int(np.isfinite(cuts).sum()) + 1
    return cuts[: rounded_up(cells, _SMALLEST_SIZE if cells <= _FEW else DEFAULT_CUTS + 1) - 1]


def normal_score_shares(n: Any, size: int) -> Numbers:
    """Probabilities evenly spaced in normal score, from the least to the greatest of n values."""
    xp = namespace(n)
    reach = -xp.interp(0.7 / xp.maximum(n, 2.0), _PROBABILITIES, _SCORES)
    # Off centre, so that no share sits exactly on a ratio of whole counts such as 1/2.
    scores = reach * np.linspace(-1.0, 1.0, size) + 1e-3 * np.pi
    return xp.interp(scores, _SCORES, _PROBABILITIES)


def below(counts: Numbers, cuts: Numbers, points: Numbers) -> Numbers:
    """The total of the cells up to each point, along the first axis."""
    xp = namespace(counts, cuts, points)
    totals = xp.cumsum(counts, axis=0)
    totals = xp.concatenate([xp.zeros_like(totals[:1]), totals])
    index = xp.searchsorted(cuts, points, side="right")
    return totals[xp.where(points == np.inf, len(counts), index)]


@piecewise_constant
def choose_cuts(
    counts: Numbers, cuts: Numbers, candidates: Numbers, bins: Numbers, discrete: bool
) -> tuple[Numbers, Numbers]:
    """The default cuts for these counts, and their union with `bins`.

    They are all the candidates within the data if those are few, and otherwise quantiles.
    """
    xp = namespace(counts, cuts)
    pooled = counts.sum(0)
    # Occupied cells are counted apart from units, which may be fractional and carry round-off.
    seen = below(1.0 * (pooled > 0), cuts, candidates)
    occupied = (pooled > 0).sum()
    inside = (seen > 0) & (seen < occupied)
    last_empty = (seen == 0) & xp.append(seen[1:] > 0, True)
    first_full = (seen == occupied) & xp.append(xp.ones(1, bool), seen[:-1] < occupied)
    fence = (last_empty | first_full) & ((candidates >= 0) if discrete else ~inside.any())
    every = keep(candidates, inside | fence)

    n = pooled.sum()
    units = below(pooled, cuts, candidates)
    index = xp.searchsorted(units, n * normal_score_shares(n, DEFAULT_CUTS))
    # Cut in the middle of an empty stretch, so that neither side's cell reaches across it.
    index = (index + xp.searchsorted(units, take(units, index), side="right") - 1) // 2
    quantiles = keep(take(candidates, index), take(1.0 * (inside | fence), index) > 0)
    default = xp.where(every[DEFAULT_CUTS] == np.inf, every[:DEFAULT_CUTS], quantiles)
    return trimmed(default), trimmed(keep(xp.concatenate([default, bins])))
