"""Placing a fixed number of grid points where noisy observations need them (NumPy, on the host).

Two points h apart imitate an atom between them to O(h²/s²) under noise s, and m units can
detect an error of 1/√m. So m units with noise s ask for a spacing of s / m^¼ around them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr, ndtri

SIZES = (128, 256, 512)

# Each unit asks for points within this many standard deviations.
_MARGIN = 4.0
# The spacing may be this many times the one asked for, before a larger size is taken.
_COARSEST = 2.0
# No unit should be further than this many standard deviations from a point.
_FARTHEST = 1.5
# A unit's likelihood is lost to rounding beyond this many standard deviations.
_SIGHT = 8.0
# Data that span more standard deviations need a higher rank, and share programs with fine grids.
_WIDE = 25.0
_NOISIEST = 1e3
_EXTRA, _TAIL_POINTS, _QUANTILES = 64, 7, 192
# This many units are too few for a band to see, so their gaps are split last.
_CROWD, _VOTERS = 16.0, 512

Vector = Float[np.ndarray, " units"]


class Units(NamedTuple):
    """Observations on a scale where their noise is roughly normal."""

    value: Vector
    spread: Vector
    weight: Vector

    def typical_spread(self) -> float:
        """The spread that nine units in ten do not exceed."""
        order = np.argsort(self.spread)
        cumulative = np.cumsum(self.weight[order])
        return float(self.spread[order][np.searchsorted(cumulative, 0.9 * cumulative[-1])])


def adaptive_grid(units: Units, lower: float, upper: float) -> Float[np.ndarray, " size"]:
    """Increasing points in [lower, upper], with 0 among them if it is near the data."""
    edges, demand, crowd, mass = _demand(units, lower, upper)
    size = next((size for size in SIZES if demand.sum() <= _COARSEST * size), SIZES[-1])
    if np.diff(edges) @ (demand > 0) > _WIDE * units.typical_spread():
        size = max(size, SIZES[1])
    # Spare points go to the bulk, so that an outlier keeps only the few it asked for.
    bonus = demand * crowd
    points = demand + max(size - demand.sum(), 0) * bonus / bonus.sum()
    if demand.sum() > _COARSEST * size:
        # When points are scarce, a narrow crowd must not lose its own to a wide, thin spread.
        reserved = np.minimum(demand, size / 2 * mass / mass.sum())
        points = reserved + (size - reserved.sum()) * demand / demand.sum()
    cumulative = np.concatenate([[0], np.cumsum(points)]) / points.sum()

    zero_covered = bool(demand[(edges[:-1] <= 0) & (edges[1:] >= 0)].any())
    zero_near = max(edges[0], -edges[-1]) <= edges[-1] - edges[0]
    extra = [0.0] if zero_near and not zero_covered else []
    while True:
        regular = _spread_out(edges, cumulative, size - len(extra), zero_covered)
        grid = np.union1d(regular, np.array(extra))
        # When points are scarce, a lone unit can be passed over: give it one of its own.
        misfit = _misfit(grid, units)
        if misfit.max() <= _FARTHEST or len(extra) >= size // 8:
            return grid
        extra.append(units.value[misfit.argmax()])


def extended_grid(
    grid: Vector, units: Units, limits: Vector, is_scarce: bool | np.bool_, symmetric: bool
) -> Vector:
    """The grid with points far beyond the data, and more in its widest gaps near a crowd.

    Where points are scarce, quantiles of the data give every cell of z some of its own.
    """
    lower, upper = limits
    size = grid.size + _EXTRA + _QUANTILES * is_scarce
    order, typical = np.argsort(units.value), units.typical_spread()
    shares = np.cumsum(units.weight[order]) / units.weight.sum()

    def at_quantiles(levels: Vector) -> Int[np.ndarray, " units"]:
        return order[np.minimum(np.searchsorted(shares, levels), order.size - 1)]

    # Even the noisiest unit's z cannot come from the outermost points.
    margin = _SIGHT * np.minimum(units.spread, _NOISIEST * typical)
    extra = [np.clip([0.0], lower, upper), limits]
    for side, end in ((-1, grid[0]), (1, grid[-1])):
        reach = max((side * (units.value - end) + margin).max(), 2 * _SIGHT * typical)
        extra.append(end + side * np.geomspace(typical, reach, _TAIL_POINTS))
    if is_scarce:
        scores = -ndtri(0.5 / max(units.weight.sum(), 2)) * np.linspace(-1, 1, _QUANTILES)
        extra.append(units.value[at_quantiles(ndtr(scores))])
    grid = np.unique(np.clip(np.concatenate([grid, *extra]), lower, upper))
    grid = grid[np.isfinite(grid)]
    if symmetric:
        grid, size = grid[grid >= 0], size // 2 + 1

    some = at_quantiles((np.arange(_VOTERS) + 0.5) / _VOTERS)
    value, spread = units.value[some, None], units.spread[some, None]
    crowd = min(units.weight.sum() / _VOTERS / _CROWD, 1)

    def urgency(points: Vector) -> Vector:
        """Each gap's width in the spreads of the units that have it in sight, if they are many."""
        widths = np.diff(points)
        votes = np.abs(points[:-1] + widths / 2 - value) < _SIGHT * spread + widths / 2
        seen = np.minimum(widths, _SIGHT * spread) / spread
        return np.minimum(crowd * votes.sum(0), 1) * (votes * seen).sum(0) / (votes.sum(0) + 1e-9)

    urgencies = urgency(grid)
    while grid.size < size:
        gap = urgencies.argmax()
        grid = np.insert(grid, gap + 1, grid[gap] / 2 + grid[gap + 1] / 2)
        urgencies = np.concatenate(
            [urgencies[:gap], urgency(grid[gap : gap + 3]), urgencies[gap + 1 :]]
        )
    return np.append(-grid[:0:-1], grid) if symmetric else grid


def bridging_widths(grid: Vector, units: Units) -> Vector:
    """Where the points are too few for the data, the standard deviations that fill their gaps.

    They are 0 where the points are close enough, and everywhere if each unit is near a point.
    """
    if _misfit(grid, units).max() <= _FARTHEST:
        return np.zeros(grid.size)
    finest = np.full(grid.size, units.typical_spread())
    np.minimum.at(finest, _nearest(grid, units), units.spread)
    gaps = np.pad(np.diff(grid), 1, mode="edge")
    widest = np.maximum(gaps[:-1], gaps[1:])
    return np.where(widest > _FARTHEST * finest, 0.6 * widest, 0.0)


def is_covered(
    grid: Vector, units: Units, typical_spread: float, lower: float, upper: float
) -> Bool[np.ndarray, " units"]:
    """Whether the grid has points near each unit, and most of a margin either side of it."""
    reach = (_MARGIN - 1) * np.minimum(units.spread, typical_spread)
    places = (np.clip(units.value + side * reach, lower, upper) for side in (-1, 0, 1))
    return np.all([_misfit(grid, units._replace(value=x)) <= _FARTHEST for x in places], axis=0)


def _demand(units: Units, lower: float, upper: float) -> tuple[Vector, ...]:
    """Cut the line where a unit's reach ends.

    For each piece: the points it asks for, the units that reach it, and the units that lie in it.
    """
    typical = units.typical_spread()
    # A very noisy unit says little about the range, so it must not widen it.
    margin = _MARGIN * np.minimum(units.spread, typical)
    lower, upper = (
        max(lower, (units.value - margin).min()),
        min(upper, (units.value + margin).max()),
    )
    reach = np.clip(units.value + np.array([[-_MARGIN], [_MARGIN]]) * units.spread, lower, upper)
    edges, ranks = np.unique(reach, return_inverse=True)
    start, stop = ranks.reshape(2, -1)

    def covering(weights: Vector) -> Vector:
        steps = np.bincount(start, weights, edges.size) - np.bincount(stop, weights, edges.size)
        return np.maximum(np.cumsum(steps)[:-1], 0)

    # Running sums cancel, so units of very different precision are summed apart.
    relative = units.spread / typical
    band = np.floor(np.log10(relative))
    precision = sum(
        covering((band == b) * units.weight / relative**4) * (covering(1.0 * (band == b)) > 0)
        for b in np.unique(band)
    )
    mass = covering(units.weight / relative) * np.diff(edges)
    return edges, precision**0.25 * np.diff(edges) / typical, covering(units.weight), mass


def _spread_out(edges: Vector, cumulative: Vector, count: int, through_zero: bool) -> Vector:
    """`count` points with equal demand between neighbours."""
    if not (through_zero and edges[0] < 0 < edges[-1]):
        return np.interp(np.linspace(0, 1, count), cumulative, edges)
    at_zero = np.interp(0.0, edges, cumulative)
    # The offset keeps rounding from deciding the tie that symmetric data make.
    index = int(np.clip(at_zero * (count - 1) + 0.501, 1, count - 2))
    levels = np.interp(np.arange(count), [0, index, count - 1], [0, at_zero, 1])
    grid = np.interp(levels, cumulative, edges)
    grid[index] = 0.0
    return grid


def _nearest(grid: Vector, units: Units) -> Int[np.ndarray, " units"]:
    return np.searchsorted(grid[1:] / 2 + grid[:-1] / 2, units.value)


def _misfit(grid: Vector, units: Units) -> Vector:
    return np.abs(units.value - grid[_nearest(grid, units)]) / units.spread


def scattered(size: int) -> Float[np.ndarray, " size"]:
    """Numbers in [0, 1), every run of which is evenly spread."""
    return np.arange(size) * (np.sqrt(5) - 1) / 2 % 1
