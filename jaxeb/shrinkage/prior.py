"""The default prior for shrinkage: a mixture whose weights have a Dirichlet prior of their own.

Maximum likelihood gives no weight to what the data do not demand, so its credible intervals are
far too short. Here each component keeps weight until the data rule it out.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from jaxeb.dependence import Dependence, DependentPrior
from jaxeb.dependence.fit import fitted
from jaxeb.dependence.prior import standardised
from jaxeb.dependence.rows import condensed, thinned
from jaxeb.kernels.dirichlet import dirichlet_weights
from jaxeb.kernels.staging.threads import one_blas_thread
from jaxeb.priors import (
    NormalLocationMixtures,
    NormalScaleMixtures,
    Prior,
    UniformMixtures,
)
from jaxeb.samples import Sample
from jaxeb.samples.rows import Rows
from jaxeb.shrinkage.components import Components, Vector, components
from jaxeb.shrinkage.merging import groupings, merged, with_moments
from jaxeb.shrinkage.selected import over_noise, selected_weights
from jaxeb.shrinkage.table import tabulate

_MOST_ROWS = 1 << 14
_SIZES, _MANY_ROWS = (8, 12, 24, 48, 96), 100_000
# A component that is seen this much less often than another is left out.
_UNSEEN = 1e-12
# What the spike gains where there are discoveries. They are set by benchmarks/shrinkage.py.
_NULL_UNITS, _NULL_ODDS = 0.76, 3.6


def default_prior(data: Sample, independent: bool = False) -> Prior:
    """For rows that are all usable."""
    found = None if independent else fitted([data], extended=True)
    if data.selection_varies():
        # Bins would blur each unit's threshold, and the fit is repeated many times.
        return _mixture(data, *condensed(_plain_rows(data), _MOST_ROWS // 4, binned=False), None)
    if found is None:
        return _mixture(data, *condensed(_plain_rows(data), _MOST_ROWS), None)
    dependence, rows, first, *_ = found
    if moving := dependence if dependence.effects() else None:
        rows, second = thinned(rows, _MOST_ROWS // (1 + (rows.covariates is not None)))
    else:
        rows, second = condensed(_plain_rows(rows), _MOST_ROWS)
    prior = _mixture(data, rows, first * second, moving)
    return DependentPrior.among(prior, dependence, found.rows)


def _plain_rows(data: Sample) -> Sample:
    return data.replace(covariates=None, clusters=None)


def _mixture(data: Sample, rows: Rows, inflation: float, dependence: Dependence | None) -> Prior:
    """The prior of τ, from rows that stand for the data."""
    moves = None if dependence is None else dependence.moves(rows)
    # A sample of the rows is less sure of the prior than all of them.
    rows = _plain_rows(rows).replace(counts=rows.counts / inflation)
    with one_blas_thread():
        parts = components(standardised(rows, moves))
        priors = parts.as_class(parts.centres, parts.widths)
        logs, seen, means, variances = tabulate(data, rows, moves, priors)
        if not (possible := np.isfinite(logs.max(1))).all():
            raise ValueError(
                f"z = {rows.z[~possible][0]:g} has no finite likelihood under the default prior's "
                "components. Check that row, or pass a class as `priors`."
            )
        odds: Any = 1.0
        if dependence is not None and moves is not None and parts.spike:
            # The spike stays at 0. Near the fitted share of zeros, the rows' total masses under
            # their own odds do not vary with the weights, so the problem stays convex.
            unshifted = moves._replace(shift=np.zeros(rows.shape))
            spike_alone = jax.tree.map(lambda leaf: leaf[:1], priors)
            odds = moves.null_odds
            logs[:, 0] = tabulate(data, rows, unshifted, spike_alone).logs[:, 0] + np.log(odds)
        law, own_fit = None, None
        if data.selection_varies():
            own_fit = functools.partial(selected_weights, logs - parts.roughness, rows.counts, seen)
            law = rows.counts / (seen @ own_fit(parts.imagined))
        logs, seen = over_noise(logs, seen, law)
        weights = _weights(logs, rows.counts, seen, parts, odds, own_fit)
        best = _log_density(logs, weights * seen)

        slab = (weights > 0) & (np.arange(weights.size) >= parts.spike)
        spike = weights[: int(parts.spike)]
        moments = weights[slab], means[slab], variances[slab]
        # Many rows reach far into a thin tail, which merging by weight alone would lose first.
        heed = np.sqrt(weights) if math.prod(data.shape) >= _MANY_ROWS else weights
        shapes = heed[slab], parts.centres[slab], np.hypot(parts.widths[slab], parts.narrowest)
        for groups in groupings(*shapes, (*_sizes(data, rows), weights.size)):
            shares, centres, spreads = merged(*moments, groups)
            slabs = with_moments(priors, centres, spreads)
            own_logs, own_seen, *_ = tabulate(data, rows, moves, slabs)
            own_logs, own_seen = over_noise(own_logs, own_seen, law)
            found = _log_density(
                np.hstack([logs[:, : spike.size], own_logs]),
                np.append(spike * seen[: spike.size], shares * own_seen),
            )
            # Merging undoes what was fitted to chance, about half a unit for each parameter.
            loss, allowed = best - found, slabs.size / 2
            if loss.max() <= allowed and rows.counts @ loss <= allowed + 1e-4 * rows.counts.sum():
                break
    return _assembled(spike, slabs, shares, data.folded)


def _sizes(data: Sample, rows: Rows) -> tuple[int, ...]:
    """The numbers of components to try. The more scoring costs, the fewer they start from."""
    if data.discrete and rows.shape[0] < _MOST_ROWS // 4:
        return _SIZES[2:]
    return _SIZES if math.prod(data.shape) >= _MANY_ROWS else _SIZES[1:]


def _weights(
    logs: Float[np.ndarray, "rows K"],
    counts: np.ndarray,
    seen: Vector,
    parts: Components,
    odds: Any,
    own_fit: Callable[[Vector], Vector] | None,
) -> Vector:
    """The prior's weights, before any selection, through which the imagined units pass too."""
    kept = seen > _UNSEEN * seen.max()
    likelihood = np.exp(logs[:, kept] - logs[:, kept].max(1, keepdims=True) - parts.roughness[kept])

    def fit(imagined: Vector, near: Vector | None = None) -> Vector:
        if own_fit is not None:
            return own_fit(imagined)
        weights, start = np.zeros(seen.size), None if near is None else (near * seen)[kept]
        found = dirichlet_weights(likelihood, counts, (imagined * seen)[kept], start)
        weights[kept] = found / seen[kept]
        return weights / weights.sum()

    weights = fit(parts.imagined)
    if not (parts.spike and kept[0]):
        return weights
    # The data cannot tell the spike from the narrowest slabs. Intervals need those slabs, and
    # error rates need the spike, so it is favoured only as far as any unit looks like a discovery.
    log_odds = _log_density(logs, weights * seen) + np.log(weights @ seen / seen[0]) - logs[:, 0]
    log_odds += np.log(odds / (1 + weights[0] * (odds - 1)))
    discoveries = counts @ -np.expm1(np.minimum(math.log(10) - log_odds, 0))
    caution = weights[0] ** 0.35 * discoveries / (discoveries + 1.5)
    resolution = max(counts.sum(), 1) ** 0.25
    is_spike = np.arange(seen.size) == 0
    weights = fit(parts.imagined + is_spike * _NULL_UNITS * caution * resolution, weights)
    weights[0] *= 1 + _NULL_ODDS * caution / resolution
    return weights / weights.sum()


def _log_density(logs: Float[np.ndarray, "rows K"], weights: Vector) -> np.ndarray:
    return logsumexp(logs, axis=1, b=weights / weights.sum())


def _assembled(spike: np.ndarray, slabs: Any, weights: Vector, folded: bool) -> Prior:
    if folded:
        mirrored = np.append(-slabs.locations, slabs.locations), np.tile(slabs.scale, 2)
        slabs, weights = NormalLocationMixtures(*mirrored), np.tile(weights / 2, 2)
    if spike.size:
        boxes = isinstance(slabs, UniformMixtures)
        slabs = (UniformMixtures(0.0, 0.0) if boxes else NormalScaleMixtures(0.0)) | slabs
    return slabs.with_weights(np.append(spike, weights))
