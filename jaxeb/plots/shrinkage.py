"""How far each observation is pulled."""

import math
from typing import Any

import numpy as np

from jaxeb.plots.style import Axes, canvas, colour, finish
from jaxeb.samples import Sample
from jaxeb.shrinkage import Shrinkage

_MOST_POINTS = 50_000


def plot_shrinkage(data: Sample, result: Shrinkage, ax: Axes | None = None) -> Axes:
    """Posterior means against the raw estimates, coloured by noise where it differs."""
    from matplotlib.colors import LogNorm

    ax = canvas(ax)
    rows = slice(None, None, math.ceil(result.posterior_mean.size / _MOST_POINTS))
    given = np.broadcast_arrays(data.z, data.noise, result.posterior_mean)
    z, noise, mean = (column.ravel()[rows] for column in given)
    raw, name = (z / noise, f"z / {data.noise_name}") if data.discrete else (z, "z")
    usual = noise[(noise > 0) & np.isfinite(noise)]
    low, high = np.quantile(usual, [0.01, 0.99]) if usual.size else (1, 1)
    dots: dict[str, Any] = {"s": 6, "linewidths": 0, "rasterized": True}
    if low < high:
        drawn = ax.scatter(raw, mean, c=noise.clip(low, high), norm=LogNorm(low, high), **dots)
        ax.figure.colorbar(drawn, ax=ax, label=data.noise_name)
    else:
        ax.scatter(raw, mean, color=colour(0), **dots)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    ax.axline((0, 0), slope=1, color="0.5", linewidth=0.8, linestyle="--", label="no shrinkage")
    return finish(ax, "Posterior means", name, "E[μ | z]")
