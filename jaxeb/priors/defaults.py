"""A prior class that assumes as little as the data allow."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxeb.checks import is_traced, require_x64
from jaxeb.kernels.grids import Units, adaptive_grid, bridging_widths
from jaxeb.priors.base import PriorClass
from jaxeb.priors.beta import BetaMixtures
from jaxeb.priors.discrete import DiscretePriors
from jaxeb.priors.gamma import GammaMixtures
from jaxeb.priors.normal import NormalLocationMixtures
from jaxeb.samples import BinomialSample, NormalSample, PoissonSample, Sample
from jaxeb.samples.rows import NO_USABLE_ROWS, usable_blocks

if TYPE_CHECKING:
    from jaxeb.summary import Summary

_ROWS_DRAWN = 1 << 15
_EXTREMES = 1 << 8
_STRIDE = 1 << 5
_BLOCK = 1 << 18
# A smooth component's standard deviation, as a share of the distance to its neighbour.
_WIDTH = 0.75
_NEARLY_POINTS = 0.1


class StableScale(NamedTuple):
    """A transform of μ under which a family's noise no longer depends on μ."""

    estimate: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """μ, from one unit's z and noise."""
    forward: Callable[[np.ndarray], np.ndarray]
    backward: Callable[[np.ndarray], np.ndarray]
    spread: Callable[[np.ndarray], np.ndarray]
    """The standard deviation on the stable scale, from the noise."""
    smooth: Callable[[np.ndarray, np.ndarray], PriorClass]
    """Densities with the given modes in μ, and the given widths on the stable scale."""


@functools.singledispatch
def stable_scale(sample: Sample) -> StableScale:
    """Register a new family here to give it a default class."""
    raise ValueError(f"{type(sample).__name__} has no default prior class: pass one as `priors`.")


@stable_scale.register
def _(sample: NormalSample) -> StableScale:
    return StableScale(lambda z, se: z, np.asarray, np.asarray, np.asarray, NormalLocationMixtures)


@stable_scale.register
def _(sample: PoissonSample) -> StableScale:
    return StableScale(
        estimate=np.divide,
        forward=lambda rate: 2 * np.sqrt(rate),
        backward=lambda u: (u / 2) ** 2,
        spread=lambda exposure: exposure**-0.5,
        smooth=lambda rate, width: GammaMixtures(1 + rate / width**2, width**2),
    )


@stable_scale.register
def _(sample: BinomialSample) -> StableScale:
    return StableScale(
        estimate=np.divide,
        forward=lambda p: 2 * np.arcsin(np.sqrt(p)),
        backward=lambda u: np.sin(u / 2) ** 2,
        spread=lambda trials: trials**-0.5,
        smooth=lambda p, width: BetaMixtures(1 + p / width**2, 1 + (1 - p) / width**2),
    )


def default_priors(data: "Sample | Summary", smooth: bool = False) -> PriorClass:
    """A grid of 128, 256 or 512 point masses that covers the data; with `smooth`, of densities.

    It is finest where many precise units lie, and an outlier gets only a few points of its own.
    If the data span too many standard errors for points alone, densities fill the gaps.
    """
    scale, units, limits = _on_stable_scale(data)
    grid = adaptive_grid(units, *limits)
    bridges = bridging_widths(grid, units)
    if not smooth and not bridges.any():
        return DiscretePriors(scale.backward(grid))

    gaps = np.pad(np.diff(grid), 1, mode="edge")
    share = _WIDTH if smooth else _NEARLY_POINTS
    widths = np.minimum(share * np.minimum(gaps[:-1], gaps[1:]), units.typical_spread())
    widths = np.maximum(widths, bridges)
    # A component on the boundary must be able to explain a sample with no event at all.
    pooled = np.sum(units.weight / units.spread**2) ** -0.5
    widths = np.where(np.isin(grid, limits), np.minimum(widths, pooled / 2), widths)
    return scale.smooth(scale.backward(grid), widths)


def default_grid(data: "Sample | Summary") -> np.ndarray:
    """The values of μ at which `default_priors` puts its components."""
    scale, units, limits = _on_stable_scale(data)
    return scale.backward(adaptive_grid(units, *limits))


def _on_stable_scale(data: "Sample | Summary") -> tuple[StableScale, Units, np.ndarray]:
    """The family's scale, with the units and the ends of the parameter's range on it."""
    require_x64()
    if is_traced(data):
        raise ValueError(
            "The default prior class is chosen from the data's values, which a transform hides. "
            "Pass a class as `priors`, such as default_priors(data) made outside the transform."
        )
    if not isinstance(data, Sample) and not hasattr(data, "as_sample"):
        raise ValueError(f"data must be a sample or a summary; got a {type(data).__name__}.")
    sample = data if isinstance(data, Sample) else data.as_sample()
    scale = stable_scale(sample)
    z, noise, weight = _representatives(sample, scale)
    units = Units(scale.forward(scale.estimate(z, noise)), scale.spread(noise), weight)
    return scale, units, scale.forward(np.array(sample.parameter_range))


def _representatives(sample: Sample, scale: StableScale) -> np.ndarray:
    """z, noise and weight of rows that stand for the sample: the extremes, and a random share."""
    share = min(_ROWS_DRAWN / math.prod(sample.shape), 1.0)
    random = np.random.default_rng(0)
    drawn, extremes = [], np.zeros((3, 0))
    for rows, _ in usable_blocks(sample, _BLOCK):
        if rows is None:
            continue
        given = [rows.z, rows.noise, np.ones(()) if rows.counts is None else rows.counts]
        columns = np.broadcast_arrays(*given)
        size = rows.z.size
        chosen = random.choice(size, math.ceil(share * size), replace=False)
        drawn.append([column[chosen] for column in columns] * np.array([[1], [1], [1 / share]]))
        if share < 1:
            found = _standing_out(scale, *given)
            extremes = np.hstack([extremes, [column[found] for column in columns]])
            extremes = extremes[:, _standing_out(scale, *extremes)]
    table = np.hstack([extremes, *drawn])
    if not table[2].any():
        raise ValueError(NO_USABLE_ROWS)
    return table[:, table[2] > 0]


def _standing_out(scale: StableScale, z: Any, noise: Any, counts: Any) -> np.ndarray:
    """The counted rows that are lowest, highest, most precise or most repeated."""
    estimate = scale.estimate(z, noise) if noise.ndim else z
    found = [np.zeros(0, int)]
    for key, sign in ((estimate, 1), (estimate, -1), (scale.spread(noise), 1), (counts, -1)):
        if key.ndim:
            key = np.where(counts > 0, key, sign * np.inf) if counts.ndim else key
            found.append(_least(key, sign))
    return np.unique(np.concatenate(found))


def _least(key: np.ndarray, sign: int) -> np.ndarray:
    """Where `sign * key` is smallest: at one place at least, and at `_EXTREMES` at most."""
    places = np.arange(min(key.size, _STRIDE * _EXTREMES))
    if key.size > places.size:
        # A bar set by a few of the rows leaves few to be put in order.
        bar = sign * np.sort(sign * key[::_STRIDE])[2 * _EXTREMES // _STRIDE]
        places = np.flatnonzero(key < bar if sign > 0 else key > bar)
        if places.size == 0:
            return (key == bar).argmax(0, keepdims=True)
    return places[np.argsort(sign * key[places])[:_EXTREMES]]
