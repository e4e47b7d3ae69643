"""The data beside the fitted marginal law, and the marginals that the localization allows."""

import math
from typing import Any

import numpy as np

from jaxeb.analysis import Analysis
from jaxeb.core.status import Status
from jaxeb.dependence.population import DependentPriors
from jaxeb.kernels import ranges
from jaxeb.kernels.conic import reuse
from jaxeb.methods.certified import CertifiedEngine
from jaxeb.mixture.model import MixtureModel
from jaxeb.plots.style import Axes, canvas, colour, finish, whole_ticks
from jaxeb.summary import Cells

_BARS = 48
_OFF_AXIS = 0.002


def plot_marginal(analysis: Analysis, ax: Axes | None = None) -> Axes:
    """A histogram, the NPMLE's fit to it, and its range over the localization or AMARI's pilot."""
    ax, engine = canvas(ax), analysis.engine
    if (summary := analysis.summary) is None:
        raise ValueError("plot_marginal needs observations, which a MixtureModel does not have.")
    cells = summary.under(analysis.priors).cells(engine.priors)
    weights, cells = np.asarray(MixtureModel.of_cells(cells).fit()[0].weights), cells.pooled()
    whole = cells.discrete and not cells.by_rate
    edges, first, last = _bars(cells, whole)

    def per_bar(table: np.ndarray) -> np.ndarray:
        below = np.insert(np.cumsum(table, axis=0), 0, 0, axis=0)
        return ((below[last] - below[first]).T / np.diff(edges)).T

    seen = per_bar(np.asarray(cells.counts[0] / cells.n))
    components = per_bar(np.asarray(cells.probabilities[0]))
    middles = (edges[:-1] + edges[1:]) / 2
    bars: dict[str, Any] = {"color": "0.9", "edgecolor": "0.6", "linewidth": 0.5}
    ax.bar(middles, seen, np.diff(edges), label="data", **bars)
    if isinstance(engine, CertifiedEngine) and engine.status != Status.EMPTY:
        lower, upper = _band(engine, components).T
        style: dict[str, Any] = {
            "color": colour(0),
            "alpha": 0.4,
            "label": "priors in the localization",
        }
        if whole:
            ax.bar(middles, upper - lower, np.diff(edges) / 2, lower, **style)
        else:
            ax.fill_between(middles, lower, upper, linewidth=0, **style)
    ax.plot(middles, components @ weights, "o" if whole else "-", c="black", ms=3.5, label="NPMLE")
    if whole:
        whole_ticks(ax)
        if seen.max() > 100 * np.median(seen) > 0:
            ax.set(yscale="log", ylim=(seen[seen > 0].min() / 10, 1.5))
    x = f"z / {summary.template.noise_name}" if cells.by_rate else "z"
    if whole and last[-1] > np.isfinite(cells.cuts).sum():
        x += f" (the last bar is {middles[-1]:g} or more)"
    if isinstance(analysis.priors, DependentPriors) and not whole:
        x += ", on the common scale"
    y = "probability" if whole else "density"
    return finish(ax, "Marginal fit", x, y, analysis.priors.describe())


def _bars(cells: Cells, whole: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The edges of nearly even bars, with each bar's first cell and the cell after its last."""
    cuts = np.asarray(cells.cuts)
    cuts = cuts[np.isfinite(cuts)]
    # Boundary i has i cells below it. Counts have a lowest value, and one bar for all the highest.
    bounds = np.append(-1.0, cuts) + 0.5 if whole else np.append(-np.inf, cuts)
    if whole and bounds.size < _BARS:
        # A binomial count may have no values beyond the last cut.
        if np.asarray(cells.probabilities)[0, cuts.size :].any():
            bounds = np.append(bounds, bounds[-1] + 1)
        chosen = np.unique(bounds, return_index=True)[1]
    else:
        below = np.cumsum(np.asarray(cells.counts[0] / cells.n))[: cuts.size]
        low, high = np.minimum(np.searchsorted(below, [_OFF_AXIS, 1 - _OFF_AXIS]), cuts.size - 1)
        count = min(_BARS, math.ceil(3 * float(cells.n) ** (1 / 3)))
        even = np.linspace(cuts[low], cuts[high], count + 1)
        if whole:
            # Equal whole widths, from the first cell that has units.
            step = math.ceil((bounds[high + 1] - bounds[low]) / count)
            even = np.arange(bounds[low], bounds[high + 1] + step, step)
        chosen = np.unique(np.abs(bounds - even[:, None]).argmin(axis=1))
    if chosen.size < 2:
        raise ValueError("The data have too few distinct values for a histogram.")
    return bounds[chosen], chosen[:-1], chosen[1:]


def _band(engine: CertifiedEngine, components: np.ndarray) -> np.ndarray:
    """The range of each row over the engine's region. Padding keeps the shape of the solve."""
    values: Any = np.pad(components, ((0, _BARS - len(components)), (0, 0)), "edge")
    keys: Any = np.stack([np.zeros(_BARS), np.arange(_BARS)], axis=-1)
    terms = ranges.Ratios(
        values, ranges.scaled_weights(engine.region, np.zeros_like(values)), keys=keys
    )
    found = reuse.run(ranges.ratio_range, engine.region, terms, engine.search(terms))
    return np.asarray(found.ends)[: len(components)]
