"""A prior class that assumes as little as the data allow."""

import math
from typing import Any

import numpy as np

from jaxeb.core.checks import require_x64
from jaxeb.dependence.population import DependentPriors, Population
from jaxeb.dependence.rows import fetched
from jaxeb.families import CustomSample
from jaxeb.families.custom import likelihood_peaks, own_scale
from jaxeb.families.moderation import moderated, variances_for
from jaxeb.kernels.grids import Units, adaptive_grid, bridging_widths, extended_grid, is_covered
from jaxeb.kernels.staging.tracing import is_traced
from jaxeb.models.scales import StableScale, stable_scale
from jaxeb.priors.base import PriorClass
from jaxeb.priors.continuum import AllPriors
from jaxeb.samples import Sample
from jaxeb.samples.base import Selection
from jaxeb.samples.placement import on_common_scale
from jaxeb.samples.rows import NO_USABLE_ROWS, usable_blocks
from jaxeb.samples.weights import in_effective_units
from jaxeb.summary import Summary

_ROWS_DRAWN = 1 << 15
_EXTREMES = 1 << 8
_STRIDE = 1 << 5
_BLOCK = 1 << 18
_MOST_IMAGINED = 64
# A smooth component's standard deviation, as a share of the distance to its neighbour.
_WIDTH = 0.75
_NEARLY_POINTS = 0.1


def default_priors(
    data: Sample | Summary,
    smooth: bool = False,
    at: Sample | None = None,
    *,
    independent: bool = False,
) -> PriorClass:
    """All priors, with a grid that suits the data; with `smooth`, only mixtures of densities.

    The grid is finest where many precise units lie, and an outlier gets only a few points of its
    own. If the data span too many standard errors for points alone, fits also get densities that
    fill the gaps. The grid is made to cover `at` as if those points were data.

    Each unit's prior is shifted and scaled by its noise and covariates, unless the class is
    `independent` or `smooth`: then all units have the same.
    """
    variances = getattr(data, "variances", None) or variances_for(data)
    data, at = moderated((data, at), variances)
    population = getattr(data, "population", None)
    if isinstance(data, Sample) and not (smooth or independent):
        population = Population.of([in_effective_units(data)])
    return class_for(data, None if smooth or independent else population, smooth, at)


def class_for(
    data: Sample | Summary,
    population: Population | None,
    smooth: bool = False,
    at: Sample | None = None,
) -> PriorClass:
    """`default_priors`, for moderated data whose dependence is fitted already."""
    if population is not None:
        at = at and on_common_scale(population.standardised(at))
        own = (
            population.standardised(data)
            if isinstance(data, Sample)
            else getattr(data, "standardised", None) or data
        )
        if population.dependence.link != "logit":
            return DependentPriors(class_for(own, None, at=at), population)
        # Cells do not say how much shifted successes know of τ, and only points have odds to scale.
        rows = own if isinstance(own, Sample) or not own.layout.shifts else own.observed or own
        rows = on_common_scale(rows) if isinstance(rows, Sample) else rows
        return DependentPriors(class_for(rows, None, at=at).continuum(), population)
    data = data.replace(covariates=None) if isinstance(data, Sample) else data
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
    at: Sample, data: Sample | Summary, grid: np.ndarray, units: Units, limits: np.ndarray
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


def default_grid(data: Sample | Summary) -> np.ndarray:
    """The values of μ at which `default_priors` puts its components."""
    scale, units, limits = _on_stable_scale(data)
    return scale.backward(_grid(data, units, limits))


def _grid(data: Sample | Summary, units: Units, limits: np.ndarray) -> np.ndarray:
    grid = adaptive_grid(units, *limits)
    if not (data if isinstance(data, Sample) else data.template).folded:
        return grid
    positive = grid[grid > 0]
    return np.concatenate([-positive[::-1], [0.0], positive])


def _on_stable_scale(data: Sample | Summary) -> tuple[StableScale, Units, np.ndarray]:
    """The family's scale, with the units and the ends of the parameter's range on it."""
    require_x64()
    if is_traced(data):
        raise ValueError(
            "The default prior class is chosen from the data's values, which a transform hides. "
            "Pass a class as `priors`, such as default_priors(data) made outside the transform."
        )
    if not isinstance(data, Sample | Summary):
        raise ValueError(f"data must be a sample or a summary; got a {type(data).__name__}.")
    sample = data if isinstance(data, Sample) else data.as_sample()
    selection, sample = sample.selection(), sample.plain()
    if selection is not None and sample.folded:
        selection = selection._replace(absolute=True)
    scale = own_scale(sample) if isinstance(sample, CustomSample) else stable_scale(sample)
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
    sample = fetched(sample, binned=False)[0]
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
