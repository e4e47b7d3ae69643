"""A prior class that assumes as little as the data allow."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxeb.checks import is_traced, require_x64
from jaxeb.kernels.grids import Units, adaptive_grid, bridging_widths, extended_grid, is_covered
from jaxeb.priors.base import PriorClass
from jaxeb.priors.beta import BetaMixtures
from jaxeb.priors.continuum import AllPriors
from jaxeb.priors.gamma import GammaMixtures
from jaxeb.priors.normal import NormalLocationMixtures
from jaxeb.priors.peaks import likelihood_peaks
from jaxeb.priors.uniform import UniformMixtures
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
from jaxeb.samples.base import Selection
from jaxeb.samples.rows import NO_USABLE_ROWS, usable_blocks

if TYPE_CHECKING:
    from jaxeb.summary import Summary

_ROWS_DRAWN = 1 << 15
_EXTREMES = 1 << 8
_STRIDE = 1 << 5
_BLOCK = 1 << 18
_MOST_IMAGINED = 64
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


def _own_scale(sample: CustomSample) -> StableScale:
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


def default_priors(
    data: "Sample | Summary", smooth: bool = False, at: Sample | None = None
) -> PriorClass:
    """All priors, with a grid that suits the data; with `smooth`, only mixtures of densities.

    The grid is finest where many precise units lie, and an outlier gets only a few points of its
    own. If the data span too many standard errors for points alone, fits also get densities that
    fill the gaps. The grid is made to cover `at` as if those points were data.
    """
    # The models are built on this package.
    from jaxeb.models.moderation import moderated, variances_for

    variances = getattr(data, "variances", None) or variances_for(data)
    data, at = moderated((data, at), variances)
    scale, units, limits = _on_stable_scale(data)
    grid = _grid(data, units, limits)
    if at is not None and (far := _out_of_reach(at, data, grid, units, limits)).value.size:
        units = Units(*map(np.append, units, far))
        grid = _grid(data, units, limits)
    bridges = bridging_widths(grid, units)
    family = data if isinstance(data, Sample) else data.template
    support = scale.backward(extended_grid(grid, units, limits, bridges.any(), family.folded))
    # The stable scale of a variance stops just short of 0.
    support = np.clip(np.where(np.abs(support) < 1e-299, 0.0, support), *family.parameter_range)
    everything = AllPriors(np.unique(support), *family.parameter_range)
    if not smooth and not bridges.any():
        return everything

    gaps = np.pad(np.diff(grid), 1, mode="edge")
    share = _WIDTH if smooth else _NEARLY_POINTS
    widths = np.minimum(share * np.minimum(gaps[:-1], gaps[1:]), units.typical_spread())
    widths = np.maximum(widths, bridges)
    # A component on the boundary must be able to explain a sample with no event at all.
    pooled = np.sum(units.weight / units.spread**2) ** -0.5
    widths = np.where(np.isin(grid, limits), np.minimum(widths, pooled / 2), widths)
    densities = scale.smooth(scale.backward(grid), widths)
    return densities if smooth else everything | densities


def _out_of_reach(
    at: Sample, data: "Sample | Summary", grid: np.ndarray, units: Units, limits: np.ndarray
) -> Units:
    """Imagined units for some of the points whose μ may lie where the grid has none."""
    family, at = (data if isinstance(data, Sample) else data.template).plain(), at.plain()
    if is_traced(at) or type(at) is not type(family) or isinstance(at, CustomSample):
        return Units(*np.zeros((3, 0)))
    scale = stable_scale(at)
    z, noise = (np.ravel(array) for array in np.broadcast_arrays(at.z, at.noise))
    usable = np.isfinite(z) & (noise > 0) & (noise < np.inf)
    z, noise = z[usable], noise[usable]
    weight = np.full(z.size, units.weight.min())
    points = Units(scale.forward(scale.estimate(z, noise)), scale.spread(noise), weight)
    far = np.flatnonzero(~is_covered(grid, points, units.typical_spread(), *limits))
    far = far[np.argsort(points.value[far])]
    some = far[np.linspace(0, far.size - 1, min(far.size, _MOST_IMAGINED)).astype(int)]
    return Units(*(array[some] for array in points))


def default_grid(data: "Sample | Summary") -> np.ndarray:
    """The values of μ at which `default_priors` puts its components."""
    scale, units, limits = _on_stable_scale(data)
    return scale.backward(_grid(data, units, limits))


def _grid(data: "Sample | Summary", units: Units, limits: np.ndarray) -> np.ndarray:
    grid = adaptive_grid(units, *limits)
    if not (data if isinstance(data, Sample) else data.template).folded:
        return grid
    positive = grid[grid > 0]
    return np.concatenate([-positive[::-1], [0.0], positive])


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
    selection, sample = sample.selection(), sample.plain()
    if selection is not None and sample.folded:
        selection = selection._replace(absolute=True)
    scale = _own_scale(sample) if isinstance(sample, CustomSample) else stable_scale(sample)
    z, noise, weight = _representatives(sample, scale)
    if sample.folded:
        # Either sign may be the true one, so the class must hold both.
        z, noise, weight = np.append(-z, z), np.tile(noise, 2), np.tile(weight, 2)
    units = Units(scale.forward(scale.estimate(z, noise)), scale.spread(noise), weight)
    if isinstance(sample, CustomSample):
        units = Units(*likelihood_peaks(sample, z, noise), weight)
    limits = scale.forward(np.array(sample.parameter_range))
    return scale, units if selection is None else _with_unseen(units, selection, limits), limits


def _with_unseen(units: Units, selection: Selection, limits: np.ndarray) -> Units:
    """Imagined units where selection hides the real ones, so that the class rules none out."""
    spread, steps = units.typical_spread(), np.array([4.0, 8.0])
    below = np.append(units.value.min() - spread * steps, limits[0])
    above = np.append(units.value.max() + spread * steps, limits[1])
    hides_above = np.any(selection.upper < np.inf)
    hides_below = hides_above if selection.absolute else np.any(selection.lower > -np.inf)
    values = np.concatenate([[0.0], below[: 3 * hides_below], above[: 3 * hides_above]])
    values = np.unique(np.clip(values[np.isfinite(values)], *limits))
    imagined = values, np.full(values.size, spread), np.full(values.size, units.weight.min())
    return Units(*map(np.append, units, imagined))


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
