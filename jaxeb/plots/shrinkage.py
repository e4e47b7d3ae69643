"""How far each observation is pulled."""

import math
from typing import Any

import numpy as np

from jaxeb.core.display import percent
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.plots.style import Axes, canvas, colour, finish
from jaxeb.samples import Sample
from jaxeb.shrinkage import Shrinkage

_MOST_POINTS = 50_000
_MOST_BARS = 1000
_FEW = 0.002


def plot_shrinkage(data: Sample, result: Shrinkage, ax: Axes | None = None) -> Axes:
    """Posterior means against the raw estimates, coloured by noise where it differs."""
    from matplotlib.colors import LogNorm

    ax = canvas(ax)
    rows = slice(None, None, math.ceil(result.posterior_mean.size / _MOST_POINTS))
    given = np.broadcast_arrays(data.z, data.noise, result.posterior_mean)
    z, noise, mean = (column.ravel()[rows] for column in given)
    raw, name = (z / noise, f"z / {data.noise_name}") if data.discrete else (z, "z")
    near = _near(raw)
    raw, name = (np.exp(z), "ratio") if result.in_ratios else (raw, name)
    raw, noise, mean, beyond = raw[near], noise[near], mean[near], np.sum(~near & ~np.isnan(mean))
    usual = noise[(noise > 0) & np.isfinite(noise)]
    low, high = np.quantile(usual, [0.01, 0.99]) if usual.size else (1, 1)
    dots: dict[str, Any] = {"s": 6 if raw.size > 200 else 20, "linewidths": 0, "rasterized": True}
    if low < high:
        drawn = ax.scatter(raw, mean, c=noise.clip(low, high), norm=LogNorm(low, high), **dots)
        ticks = np.geomspace(low, high, 4)
        bar = ax.figure.colorbar(drawn, ax=ax, label=data.noise_name, ticks=ticks, format="%.3g")
        bar.minorticks_off()
    else:
        ax.scatter(raw, mean, color=colour(0), **dots)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    ax.axline((0, 0), slope=1, color="0.5", linewidth=0.8, linestyle="--", label="no shrinkage")
    note = f"far rows left out: {beyond:,}" if beyond else ""
    return finish(ax, "Posterior means", name, "exp " * result.in_ratios + "E[μ | z]", note)


def plot_ranking(result: Shrinkage, chances: Numbers, k: int, ax: Axes | None = None) -> Axes:
    """Credible intervals in the order of the means. The k with the best `chances` stand out."""
    ax, mean = canvas(ax), result.posterior_mean
    order = np.argsort(-mean)[: np.count_nonzero(~np.isnan(mean))]
    is_chosen, ranks = np.isin(order, np.argsort(-chances)[:k]), np.arange(1, order.size + 1)
    groups = (is_chosen, colour(0), f"the {k:,} likeliest"), (~is_chosen, "0.65", "the rest")
    for members, ink, label in groups:
        some = np.flatnonzero(members)[:: max(math.ceil(members.sum() / _MOST_BARS), 1)]
        ends = result.credible_lower[order[some]], result.credible_upper[order[some]]
        ax.vlines(ranks[some], *ends, color=ink, linewidth=0.6, label=label)
    ax.plot(ranks, mean[order], color="black", linewidth=1.2, label="posterior mean")
    ax.set_yscale("log" if result.in_ratios else "linear")
    title = f"The top {k:,}, with {percent(result.level)} credible intervals"
    return finish(ax, title, "rank of the posterior mean", "exp " * result.in_ratios + "μ")


def _near(raw: np.ndarray) -> np.ndarray:
    """The rows that are not so far out as to flatten the rest."""
    low, high = np.nanquantile(raw, [_FEW, 1 - _FEW])
    return np.abs(raw - (low + high) / 2) <= (1.5 * (high - low) or np.inf)
