"""A prior class that assumes as little as the data allow."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxeb.checks import concrete, is_traced, require_x64
from jaxeb.kernels.grids import Units, adaptive_grid
from jaxeb.priors.base import PriorClass
from jaxeb.priors.beta import BetaMixtures
from jaxeb.priors.discrete import DiscretePriors
from jaxeb.priors.gamma import GammaMixtures
from jaxeb.priors.normal import NormalLocationMixtures
from jaxeb.samples import BinomialSample, NormalSample, PoissonSample, Sample

_ROWS_KEPT = 1 << 14
_BLOCKS = 1 << 9
# A smooth component's standard deviation, as a share of the distance to its neighbour.
_WIDTH = 0.75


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


def default_priors(sample: Sample, smooth: bool = False) -> PriorClass:
    """A grid of 128, 256 or 512 point masses that covers the data; with `smooth`, of densities.

    It is finest where many precise units lie, and an outlier gets only a few points of its own.
    """
    require_x64()
    if is_traced(sample):
        raise ValueError(
            "The default prior class is chosen from the data's values, which a transform hides. "
            "Pass a class as `priors`, such as default_priors(data) made outside the transform."
        )
    scale = stable_scale(sample)
    z, noise, weight = _representatives(sample, scale)
    units = Units(scale.forward(scale.estimate(z, noise)), scale.spread(noise), weight)
    limits = scale.forward(np.array(sample.parameter_range))
    grid = adaptive_grid(units, *limits)
    if not smooth:
        return DiscretePriors(scale.backward(grid))

    gaps = np.pad(np.diff(grid), 1, mode="edge")
    widths = np.minimum(_WIDTH * np.minimum(gaps[:-1], gaps[1:]), units.typical_spread())
    # A component on the boundary must be able to explain a sample with no event at all.
    pooled = np.sum(units.weight / units.spread**2) ** -0.5
    widths = np.where(np.isin(grid, limits), np.minimum(widths, pooled / 2), widths)
    return scale.smooth(scale.backward(grid), widths)


def _representatives(sample: Sample, scale: StableScale) -> tuple[np.ndarray, ...]:
    """Weighted rows that stand for the sample: all, or a random few with each block's extremes."""
    given = (sample.z, sample.noise, 1.0 if sample.counts is None else sample.counts)
    z, noise, counts = (np.broadcast_to(concrete(x), sample.shape).reshape(-1) for x in given)
    rows, stands_for = np.arange(min(z.size, _ROWS_KEPT)), np.ones(())
    if z.size > _ROWS_KEPT:
        extremes = []
        step = math.ceil(z.size / _BLOCKS)
        for start in range(0, z.size, step):
            block = slice(start, start + step)
            keys = [z[block]]
            if np.size(sample.noise) > 1:
                keys = [scale.estimate(z[block], noise[block]), noise[block]]
            seen: range | np.ndarray = range(keys[0].size)
            if sample.counts is not None:
                seen = np.flatnonzero(counts[block])
                keys = [key[seen] for key in (*keys, counts[block]) if seen.size]
            extremes += [start + seen[i] for key in keys for i in (key.argmin(), key.argmax())]
        drawn = np.random.default_rng(0).integers(z.size, size=_ROWS_KEPT)
        drawn, certain = np.sort(drawn[~np.isin(drawn, extremes)]), np.unique(extremes)
        rows = np.concatenate([certain, drawn])
        stands_for = np.repeat([1.0, z.size / _ROWS_KEPT], [certain.size, drawn.size])
    weight = counts[rows] * stands_for
    return tuple(x[weight > 0].astype(float) for x in (z[rows], noise[rows], weight))
