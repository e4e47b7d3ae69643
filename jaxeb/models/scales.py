"""The scale of μ on which a family's noise is even, where grids are laid out."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxeb.priors import (
    BetaMixtures,
    GammaMixtures,
    NormalLocationMixtures,
    PriorClass,
    UniformMixtures,
)
from jaxeb.samples import (
    BinomialSample,
    CustomSample,
    FoldedNormalSample,
    NormalSample,
    PoissonSample,
    Sample,
    ScaledChiSquaredSample,
    StudentSample,
)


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
def _(sample: NormalSample | FoldedNormalSample | StudentSample) -> StableScale:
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


@stable_scale.register
def _(sample: ScaledChiSquaredSample) -> StableScale:
    # A grid treats 0 as special, and a variance of 1 is not: the offset moves 0 out of reach.
    return StableScale(
        estimate=lambda z, df: z,
        forward=lambda variance: 1000 + np.log(np.maximum(variance, 1e-300)),
        backward=lambda u: np.exp(u - 1000),
        spread=lambda df: np.sqrt(2 / df),
        smooth=lambda variance, width: GammaMixtures(1 + width**-2, variance * width**2),
    )


def own_scale(sample: CustomSample) -> StableScale:
    """μ itself. Its `estimate` and `spread` only serve to find the rows that stand out."""

    def smooth(centre: np.ndarray, width: np.ndarray) -> PriorClass:
        ends = centre + np.sqrt(3) * np.outer([-1, 1], width)
        return UniformMixtures(*np.clip(ends, *sample.parameter_range))

    return StableScale(lambda z, noise: z, np.asarray, np.asarray, np.asarray, smooth)


def coordinates(rows: Sample, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows' estimates on their family's stable scale, and the spread of `noise` there."""
    rows = rows.plain()
    if stable_scale.dispatch(type(rows)) is stable_scale.__wrapped__:  # type: ignore[attr-defined]
        return np.asarray(rows.z), noise
    scale = stable_scale(rows)
    return scale.forward(scale.estimate(rows.z, rows.noise)), scale.spread(noise)  # type: ignore[arg-type]
