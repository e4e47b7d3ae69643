"""Priors: densities as curves, and point masses as stems."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeb.analysis import Analysis
from jaxeb.core.display import flat_arguments, varying
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.mixture.fit import Fit
from jaxeb.plots.style import Axes, canvas, colour, finish
from jaxeb.priors import Prior
from jaxeb.targets import Target

_POINTS = 1001
# The axis may leave out this much of the prior's mass on each side.
_OFF_AXIS = 0.002
_SMALLEST_ATOM = 1e-4


def plot_prior(prior: Prior | Fit, ax: Axes | None = None) -> Axes:
    """A prior, or the prior of a fit."""
    prior = prior.prior if isinstance(prior, Fit) else prior
    return _draw({"": prior}, "Prior", ax)


def plot_extremes(analysis: Analysis, target: Target, ax: Axes | None = None) -> Axes:
    """The two worst-case priors, which set the ends of the interval for one target."""
    if math.prod(target.shape) != 1:
        raise ValueError(f"plot_extremes takes one target; got shape {target.shape}.")
    pair = map(analysis.priors.with_weights, np.reshape(analysis.extremes(target), (2, -1)))
    named = {
        f"{end} end: {target.label} = {np.asarray(target(prior)).item():.3g}": prior
        for end, prior in zip(("lower", "upper"), pair, strict=True)
    }
    at = varying(flat_arguments(target.columns()))[1]
    return _draw(named, "Worst-case priors" + (f" at {', '.join(at)}" if at else ""), ax)


def _draw(priors: Mapping[str, Prior], title: str, ax: Axes | None) -> Axes:
    ax = canvas(ax)
    laws = [jax.device_get(_layout(prior)) for prior in priors.values()]
    low, high = _extent(*map(np.concatenate, zip(*laws, strict=True)))
    lowest, highest = next(iter(priors.values())).priors.extent()
    if np.min(lowest) < np.max(highest):
        low, high = max(low, np.min(lowest)), min(high, np.max(highest))
    mu = np.linspace(low, high, _POINTS)
    # A density that the curve could not resolve would only flatten the rest, so it is a stem too.
    finest = 2 * (mu[1] - mu[0])
    has_curve = any(weights[sd > finest].sum() > _SMALLEST_ATOM for weights, _, sd in laws)
    has_stems = any(weights[sd <= finest].sum() > _SMALLEST_ATOM for weights, _, sd in laws)
    stems = ax.twinx() if has_curve and has_stems else ax
    for number, ((name, prior), (weights, mean, sd)) in enumerate(
        zip(priors.items(), laws, strict=True)
    ):
        label, ink = name or None, colour(number)
        if has_curve:
            density = np.asarray(_density(prior, mu, finest))
            ax.plot(mu, density, color=ink, label=label)
            ax.fill_between(mu, density, color=ink, alpha=0.15, linewidth=0)
        if has_stems:
            places, masses = _stems(mean, weights * (sd <= finest), finest)
            stems.vlines(places, 0, masses, color=ink, alpha=0.8)
            stems.plot(places, masses, "o", color=ink, markersize=4, label=label)
    margin = 0.02 * (high - low) * has_stems
    ax.set(xlim=(low - margin, high + margin), ylim=(0, None))
    if stems is not ax:
        stems.set(ylim=(0, 1), ylabel="probability of a point mass (stem)")
        stems.spines[["top", "left"]].set_visible(False)
    note = next(iter(priors.values())).priors.describe()
    return finish(ax, title, "μ", "density" if has_curve else "probability", note)


def _stems(mean: np.ndarray, weights: np.ndarray, finest: float) -> tuple[np.ndarray, np.ndarray]:
    """Places and masses. Those that would be drawn on top of each other are added."""
    group = np.unique(np.rint(mean / finest), return_inverse=True)[1]
    masses = np.bincount(group, weights)
    shown = masses > _SMALLEST_ATOM
    return np.bincount(group, weights * mean)[shown] / masses[shown], masses[shown]


def _extent(weights: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> tuple[float, float]:
    def end(values: np.ndarray, q: float) -> float:
        return np.quantile(values, q, weights=weights, method="inverted_cdf")

    # A wide component with little weight should not flatten the rest.
    reach = sd * np.sqrt(2 * np.log(np.maximum(weights / _OFF_AXIS, 1)))
    low, high = end(mean - reach, _OFF_AXIS), end(mean + reach, 1 - _OFF_AXIS)
    return (low, high) if low < high else (low - (abs(low) or 1), high + (abs(low) or 1))


@quick_jit
def _layout(prior: Prior) -> list[Array]:
    prior = prior.split()
    laws = prior.priors.components()
    return jnp.broadcast_arrays(
        prior.weights / prior.weights.sum(), laws.mean(), laws.variance() ** 0.5
    )


@quick_jit
def _density(prior: Prior, mu: Any, finest: float) -> Array:
    prior = prior.split()
    laws = prior.priors.components()
    spread_out = (laws.variance() > finest**2) & (prior.weights > 0)
    densities = jnp.where(spread_out, jnp.exp(laws.log_density(mu[:, None])), 0.0)
    return densities @ prior.weights / prior.weights.sum()
