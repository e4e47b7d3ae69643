"""The components of the default prior: every width and place that the data can resolve."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxeb.dependence.rows import condensed
from jaxeb.families import CustomSample, ScaledChiSquaredSample
from jaxeb.families.custom import likelihood_peaks
from jaxeb.kernels.grids import Units
from jaxeb.models.scales import stable_scale
from jaxeb.priors import NormalLocationMixtures, PriorClass, UniformMixtures
from jaxeb.samples.rows import Rows

Vector = Float[np.ndarray, " K"]

_RATIO = math.sqrt(2)
# The Dirichlet prior, in imagined units: on the spike, on each slab at 0, on all the bumps, and on
# all the slabs at one end of the range. They and the roughness are set by benchmarks/shrinkage.py.
_ON_SPIKE, _ON_SLAB, _ON_BUMPS, _ON_END = 0.35, 0.2, 0.12, 0.03
_ROUGHNESS = 0.04
_MOST_WIDTHS, _MOST_BUMPS, _MORE_FOR_EACH_WIDTH = 48, 128, 4
_ROWS = 1 << 11


class Components(NamedTuple):
    """Densities on the stable scale. If `spike`, the first stands for a point mass at 0."""

    centres: Vector
    widths: Vector
    imagined: Vector
    roughness: Vector
    """The log-likelihood that a component must gain for each unit that it takes."""
    spike: bool
    narrowest: float
    """The least width that the data resolve."""
    as_class: Callable[[Vector, Vector], PriorClass]


def components(rows: Rows) -> Components:
    """For folded rows these are one side, to be mirrored."""
    units, limits, as_class = _on_stable_scale(condensed(rows, _ROWS)[0].plain())
    # A few very precise units must not set the resolution for all.
    fine = np.quantile(units.spread, 0.05, weights=units.weight, method="inverted_cdf")
    relative = fine / np.maximum(units.spread, fine)
    # n units resolve a width of about n^(-1/4) standard errors, since they see only its square.
    narrowest = fine * (2 / (units.weight @ relative**4)) ** 0.25
    # A bump can lie anywhere, so it needs more evidence than a slab at 0: BIC's log n.
    least = math.log(max(units.weight.sum(), math.e))
    # A very noisy unit says little about the range, so it must not widen it.
    middle = np.quantile(units.value, 0.5, weights=units.weight, method="inverted_cdf")
    reached = np.clip(middle, units.value - 2 * units.spread, units.value + 2 * units.spread)
    span = np.ptp(reached) + 2 * min(units.typical_spread(), 4 * fine)
    # A gamma density cannot be much wider than this on the log scale.
    widest = 1.0 if isinstance(rows.plain(), ScaledChiSquaredSample) else np.inf
    ends = (0.0, np.inf) if rows.folded else limits
    centres, widths, shares = _bumps(
        units, _ladder(narrowest * least**0.25, min(span, widest)), least, *ends
    )
    spike = rows.parameter_range[0] < 0 < rows.parameter_range[1]
    # Slabs at 0 are preferred to narrow bumps that fit alike, or a large sample would give lumps.
    roughness = spike * _ROUGHNESS * np.log1p((fine / widths) ** 2) / math.sqrt(units.weight.sum())
    parts = [(centres, widths, _ON_BUMPS * shares / shares.sum(), roughness)]

    if spike:
        slabs = _ladder(narrowest, max(np.abs(reached).max(), span))
        parts = [(0.0, 1e-6 * narrowest, _ON_SPIKE, 0.0), (0.0, slabs, _ON_SLAB, 0.0), *parts]
    for end in limits[np.isfinite(limits) & (widest == np.inf)]:
        # Rare events have rates far below what one unit resolves.
        pooled = fine / math.sqrt(units.weight @ relative**2)
        slabs = _ladder(pooled / 8, span, _RATIO**2)
        # The fewer the events, the less their absence says.
        events = units.weight @ (units.value != end)
        parts.append((end, slabs, (_ON_END + 2 / (1 + events)) / slabs.size, 0.0))
    table = np.hstack([np.broadcast_arrays(*map(np.atleast_1d, part)) for part in parts])
    return Components(table[0], table[1], table[2], table[3], spike, narrowest, as_class)


def _ladder(narrowest: float, widest: float, ratio: float = _RATIO) -> Vector:
    """Rising widths, of which the last is the first to reach `widest`."""
    steps = np.arange(max(math.log(widest / narrowest, ratio), 0) + 1)
    if steps.size > _MOST_WIDTHS:
        # A wild outlier needs one width that reaches it, and few on the way.
        close = 3 * _MOST_WIDTHS // 4
        steps = np.append(steps[:close], np.geomspace(close, steps[-1], _MOST_WIDTHS - close))
    return narrowest * ratio**steps


def _bumps(
    units: Units, widths: Vector, least: float, lower: float, upper: float
) -> Float[np.ndarray, "3 K"]:
    """Centres, widths and prior shares. A bump is split while the units near it resolve it.

    So a lone unit gets no narrow bump of its own, under which its interval would be too short.
    """
    found: list[np.ndarray] = []
    most = _MOST_BUMPS + _MORE_FOR_EACH_WIDTH * widths.size
    centres, levels = units.value, np.linspace(0.05, 0.95, 10)
    crowds = np.quantile(centres, levels, weights=units.weight, method="inverted_cdf")
    for width in widths[::-1]:
        places = np.unique(np.rint(np.append(centres, crowds) / width)[:, None] + [-1, 0, 1])
        centres = np.unique(np.clip(places * width, lower, upper))
        total = np.hypot(width, units.spread)
        near = np.exp(-0.5 * ((units.value - centres[:, None]) / total) ** 2)
        # Up to a constant, Fisher's information on the bump's log width.
        information = near @ (units.weight * (width / total) ** 4)
        shares = near @ (units.weight * (width / total) ** 2.5)
        if not found:
            information[:] = np.inf
        table = np.stack([centres, np.full(centres.size, width), shares, information])
        found.append(table[:, information >= least])
        table = np.hstack(found)
        bar = np.sort(table[3])[-most:][0]
        centres = centres[information >= max(bar, least)]
    return table[:3, (table[3] >= bar) & (table[2] > 0)]


def _on_stable_scale(
    rows: Rows,
) -> tuple[Units, Float[np.ndarray, " 2"], Callable[[Vector, Vector], PriorClass]]:
    """The units, the ends of the parameter's range, and a maker of densities."""
    limits = np.array(rows.parameter_range)
    z, noise, counts = rows.z, rows.noise, rows.counts
    if not isinstance(rows, CustomSample):
        scale = stable_scale(rows)
        values = scale.forward(scale.estimate(z, noise))
        return (
            Units(values, scale.spread(noise), counts),
            scale.forward(limits),
            lambda centres, widths: scale.smooth(scale.backward(centres), widths),
        )

    def boxes(centres: Vector, widths: Vector) -> PriorClass:
        reach = math.sqrt(3) * widths
        # A likelihood need not be defined at the very ends of its range.
        inner = limits[:, None] + 1e-6 * np.outer([1, -1], widths.min())
        return UniformMixtures(*np.clip([centres - reach, centres + reach], *inner))

    units = Units(*likelihood_peaks(rows, z, noise), counts)
    return units, limits, boxes if np.isfinite(limits).any() else NormalLocationMixtures
