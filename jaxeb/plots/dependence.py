"""How the prior changes with the noise or with a covariate."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxeb.dependence import DependentPrior
from jaxeb.dependence.population import dependence_of
from jaxeb.families.moderation import moderated, variances_for
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.mixture.fit import Fit
from jaxeb.plots.style import Axes, canvas, colour, finish, tint
from jaxeb.priors import Prior
from jaxeb.samples import Sample
from jaxeb.samples.covariates import Covariates
from jaxeb.samples.rows import Rows, flat_rows, take_rows, usable_rows
from jaxeb.shrinkage import Shrinkage

_MOST_DOTS, _PLACES, _MOST_LABELS, _MOST_PANELS = 20_000, 60, 30, 3
_LEVELS = (np.arange(100) + 0.5) / 100


def plot_dependence(
    data: Sample,
    result: Shrinkage | Fit | Prior,
    along: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The prior's mean and central 90% over the raw estimates, along the noise or a covariate.

    `along` is by default the first of these that has an effect. The others are held at their
    median or their commonest label.
    """
    prior = getattr(result, "prior", result)
    if not isinstance(prior, Prior):
        raise ValueError(f"result must come from shrink or npmle; got {type(result).__name__}.")
    if (dependence := dependence_of(prior)) is None:
        raise ValueError("This prior is the same for all units, so there is no dependence to plot.")
    known_noise = moderated(data, variances_for(data, prior))
    rows = flat_rows(usable_rows(known_noise)[0] or known_noise)
    dependence(take_rows(rows, slice(1)))
    variables = _variables(rows, dependence.names)
    along = along or next(iter(dependence.variables()), dependence.noise_name)
    if along not in variables:
        raise ValueError(f"along must be one of {', '.join(map(repr, variables))}; got {along!r}.")
    x, labels = variables[along]
    known = x[~np.isnan(x)]
    is_skew = known.mean() > 1.2 * np.median(known) or along == rows.noise_name
    logarithmic = labels is None and is_skew and known.max() > 10 * known.min() > 0
    # A number with two values, such as 0 and 1, has nothing between them to draw.
    is_curve = labels is None and np.unique(known).size > 2
    if is_curve:
        spaced: Any = np.geomspace if logarithmic else np.linspace
        places = spaced(*np.quantile(known, [0.005, 0.995]), _PLACES)
    elif labels is None:
        places = np.unique(known)
    else:
        sizes = np.bincount(known.astype(int))
        places = np.sort(np.argsort(-sizes)[: min(_MOST_LABELS, np.count_nonzero(sizes))])
    points = {name: np.full(places.size, _typical(*each)) for name, each in variables.items()}
    noise, *columns = (points | {along: places.astype(float)}).values()
    kinds = tuple(labels for _, labels in variables.values())[1:]
    covariates = Covariates(dependence.names, kinds, tuple(columns))
    at = take_rows(rows, np.zeros(places.size, int)).replace(noise=noise, covariates=covariates)
    mean, lower, upper = _bands(prior, at)

    ax, raw = canvas(ax), rows.z / rows.noise if rows.discrete else rows.z
    band: dict[str, Any] = {"color": tint(0), "label": "the prior's central 90%"}
    if is_curve:
        ax.fill_between(places, lower, upper, **band)
        ax.plot(places, mean, color=colour(0), label="the prior's mean", zorder=3)
        ax.set(xscale="log" if logarithmic else "linear", xlim=places[[0, -1]])
    else:
        steps, shown = np.arange(places.size), np.isin(x, places)
        ax.bar(steps, upper - lower, 0.8, lower, **band)
        ax.hlines(mean, steps - 0.4, steps + 0.4, colour(0), label="the prior's mean", zorder=3)
        ticks = [labels[j] if labels else f"{j:g}" for j in places]
        ax.set_xticks(steps, ticks, rotation=90 * (places.size > 8))
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, x.size)
        x = np.where(shown, np.searchsorted(places, x) + jitter, np.nan)
    some = slice(None, None, math.ceil(x.size / _MOST_DOTS))
    ax.scatter(x[some], raw[some], 4, "0.35", alpha=0.4, linewidths=0, rasterized=True, zorder=2)
    low, high = np.nanquantile(raw, [0.02, 0.98])
    low, high = min(low, lower.min()), max(high, upper.max())
    ax.set_ylim(low - (high - low) / 10, high + (high - low) / 10)
    held = [name for name in dependence.variables() if name != along]
    note = dependence.describe() + f". Held at a typical value: {', '.join(held)}" * bool(held)
    estimate = f"z / {rows.noise_name}" if rows.discrete else "z"
    return finish(ax, "How the prior varies", along, f"μ, and {estimate} as dots", note)


def dependence_panels(data: Sample, prior: Prior) -> list[Callable[[Axes], Axes]]:
    """A plot along each of the first few variables that have an effect."""
    dependence = dependence_of(prior)
    variables = dependence.variables()[:_MOST_PANELS] if dependence else []
    return [functools.partial(plot_dependence, data, prior, along) for along in variables]


def _variables(rows: Rows, names: tuple[str, ...]) -> dict[str, tuple[np.ndarray, Any]]:
    """The values and any labels of the noise, and then of these covariates."""
    held = rows.covariates
    places = {name: held.names.index(name) for name in names}
    others = {name: (held.columns[j], held.labels[j]) for name, j in places.items()}
    return {rows.noise_name: (rows.noise, None)} | others


def _typical(x: np.ndarray, labels: tuple[str, ...] | None) -> float:
    known = x[~np.isnan(x)]
    if known.size == 0:
        return math.nan
    return float(np.median(known) if labels is None else np.bincount(known.astype(int)).argmax())


def _bands(prior: Any, at: Sample) -> tuple[np.ndarray, ...]:
    """Each unit's prior mean and 5% and 95% points, from even quantiles of its components."""
    from scipy import special

    if not isinstance(prior, DependentPrior):
        # The NPMLE's components are points, or all but that.
        points, weights = np.asarray(prior.priors.components().mean()), np.asarray(prior.weights)
        ends = np.quantile(points, [0.05, 0.95], weights=weights, method="inverted_cdf")
        shift, scale = prior.priors.population.placed(at).covariates.columns
        return tuple(shift + scale * x for x in (np.average(points, weights=weights), *ends))
    weights, means, (a, b) = jax.device_get(_own_laws(prior, prior.dependence.moves(at)))
    a, b, weights = a[..., None], b[..., None], weights / weights.sum(1, keepdims=True)
    draws = {
        "identity": lambda: a + b * special.ndtri(_LEVELS),
        "log": lambda: b * special.gammaincinv(a, _LEVELS),
        "logit": lambda: special.betaincinv(a, b, _LEVELS),
    }[prior.dependence.link]().reshape(len(a), -1)
    shares = np.repeat(weights, _LEVELS.size, axis=1)
    lower, upper = np.quantile(draws, [0.05, 0.95], 1, weights=shares, method="inverted_cdf")
    return (weights * means).sum(1), lower, upper


@quick_jit
def _own_laws(prior: DependentPrior, moves: Any) -> tuple[Any, Any, list[Any]]:
    own = jax.vmap(prior.of_unit)(moves)
    laws = jax.vmap(lambda priors: priors.components())(own.priors)
    return own.weights, laws.mean(), jax.tree.leaves(laws)
