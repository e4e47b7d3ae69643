"""Scoring rows in chunks, by the fastest way that the family and the prior allow."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_softmax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from jaxeb import targets
from jaxeb.dependence import DependentPrior
from jaxeb.dependence.model import Moves
from jaxeb.dependence.population import DependentPriors
from jaxeb.dependence.prior import dependence_of
from jaxeb.dependence.rows import flat_rows
from jaxeb.families import CustomSample, FoldedNormalSample, NormalSample, ScaledChiSquaredSample
from jaxeb.kernels import spike_slabs
from jaxeb.kernels.spike_slabs import Scores
from jaxeb.kernels.staging.blocks import in_batches
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.progress import track
from jaxeb.kernels.staging.threads import in_parallel
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.models import require_compatible
from jaxeb.models.marginal import log_density
from jaxeb.models.selection import log_seen
from jaxeb.priors import Prior
from jaxeb.priors.normal import Normal
from jaxeb.samples import Sample
from jaxeb.samples.placement import Placement
from jaxeb.samples.rows import take_rows
from jaxeb.shrinkage import conjugate, panels, student
from jaxeb.shrinkage.mixture import Mixture, as_mixture

_BLOCK = 32
# Only the fastest kernel, on very many rows, repays compiling a second shape.
_CHUNK, _LARGE_CHUNK, _MANY_ROWS = 1 << 8, 1 << 14, 1 << 17

_optimised: Any = functools.partial(quick_jit, heavy=lambda *_, **__: True)


def score_rows(
    data: Sample, prior: Prior, tail: float, threshold: float
) -> tuple[dict[str, np.ndarray], float]:
    """The fields of `Scores` for every row, and the log-likelihood of those that have one."""
    require_compatible(data, prior.priors)
    data = jax.tree.map(np.asarray, data).replace(clusters=None)
    if (dependence := dependence_of(prior)) is not None:
        dependence.warn_of_novelty(data)
    if isinstance(prior.priors, DependentPriors):
        data = prior.priors.population.placed(data)
        prior = prior.priors.common().with_weights(prior.weights)
    elif dependence is None:
        data = data.replace(covariates=None)
    if not data.discrete:
        return _in_chunks(data, prior, tail, threshold)
    # Counts repeat, so each distinct row is scored once.
    rows, place = flat_rows(data), np.zeros(math.prod(data.shape), int)
    for column in jax.tree.leaves(rows.replace(counts=None)):
        values, code = np.unique(column, return_inverse=True)
        _, first, place = np.unique(place * values.size + code, True, True)
    distinct = take_rows(rows, first).replace(counts=np.bincount(place, rows.counts))
    columns, total = _in_chunks(distinct, prior, tail, threshold)
    return {name: column[place].reshape(data.shape) for name, column in columns.items()}, total


def _in_chunks(
    data: Sample, prior: Prior, tail: float, threshold: float
) -> tuple[dict[str, np.ndarray], float]:
    size, score = math.prod(data.shape), _scorer(data, prior, threshold)
    chunk = _LARGE_CHUNK if size > _MANY_ROWS and score.func is _by_kernel else _CHUNK
    columns = {name: np.empty(size) for name in Scores._fields if name != "log_marginal"}

    def fill(start: int) -> float:
        stop = min(start + chunk, size)
        rows = take_rows(data, np.minimum(np.arange(start, start + chunk), size - 1))
        rows = jax.tree.map(lambda leaf: np.broadcast_to(leaf, chunk), rows)
        counts = np.ones(chunk) if rows.counts is None else rows.counts
        moves = prior.dependence.moves(rows) if isinstance(prior, DependentPrior) else None
        rows = rows.replace(counts=None, covariates=None if moves else rows.covariates)
        found = jax.device_get(score(rows, moves, tail, float(threshold)))
        for name, column in columns.items():
            column[start:stop] = getattr(found, name)[: stop - start]
        # Scorers give the density of z before any folding or selection.
        logs = found.log_marginal + math.log(2) * rows.folded
        if rows.selection() is not None:
            logs = logs - np.asarray(_log_seen(prior, rows, moves))
        at_limit = rows.additive_noise & ((rows.noise == 0) | (rows.noise == np.inf))
        counted = np.flatnonzero((counts * ~at_limit)[: stop - start])
        return np.nansum(counts[counted] * logs[counted])

    starts = range(0, size, chunk)
    total = sum(track(in_parallel(fill, starts), len(starts), "Posteriors"))
    return {name: column.reshape(data.shape) for name, column in columns.items()}, float(total)


def s_values(lfsr: np.ndarray, counts: Numbers | None) -> np.ndarray:
    """The mean lfsr of all units whose own is no larger. Equal rates get equal values."""
    order = np.argsort(lfsr, axis=None)
    rates = lfsr.reshape(-1)[order]
    if counts is None:
        means = np.cumsum(rates)
        means /= np.arange(1, rates.size + 1)
    else:
        weights = np.broadcast_to(counts, lfsr.shape).reshape(-1)[order]
        seen = np.cumsum(weights)
        means = np.divide(np.cumsum(weights * rates), seen, out=rates.copy(), where=seen > 0)
    tied = np.flatnonzero(rates[:-1] == rates[1:])
    means[tied] = means[np.searchsorted(rates, rates[tied], "right") - 1]
    rates[order] = means
    return rates.reshape(lfsr.shape)


def _scorer(data: Sample, prior: Prior, threshold: float) -> functools.partial[Scores]:
    dependence = prior.dependence if isinstance(prior, DependentPrior) else None
    # The fast ways need components that are conjugate and stay apart from their mirror images.
    is_placed = isinstance(data.covariates, Placement)
    if is_placed or (dependence is not None and (data.folded or data.ranges() is not None)):
        return functools.partial(_by_targets, prior)
    mixture = as_mixture(prior, data.folded)
    if mixture is not None and type(mixture.laws) is Normal:
        if type(data.plain()) in (NormalSample, FoldedNormalSample) and data.ranges() is None:
            return functools.partial(_by_kernel, mixture)
        reach = (np.abs(np.asarray(mixture.laws.location)) + np.asarray(mixture.laws.scale)).max()
        if dependence is not None:
            shift, scale = dependence(data)
            reach = (np.abs(shift) + 2 * scale * reach).max()
        if count := student.node_count(data, reach := float(max(threshold, reach))):
            return functools.partial(_by_noises, mixture, reach=reach, count=count)
    unconjugated = isinstance(data.plain(), CustomSample | ScaledChiSquaredSample)
    if mixture is not None and (unconjugated or data.ranges() is not None):
        return functools.partial(
            _by_panels, mixture, panels.prior_cuts(jax.device_get(mixture.laws))
        )
    if mixture is not None and (type(data.plain()), type(mixture.laws)) in conjugate.PAIRS:
        return functools.partial(_by_conjugacy, mixture)
    return functools.partial(_by_targets, prior.thinned())


@_optimised
def _by_kernel(
    prior: Mixture, rows: Sample, moves: Moves | None, tail: float, threshold: float
) -> Scores:
    def of_block(rows: Any, moves: Moves | None) -> Scores:
        own = prior.of_rows(moves).spike_slabs()
        return spike_slabs.scores(own, rows.z, rows.noise, tail, threshold)

    # Few rows at a time stay in the cache, and wait only for each other.
    return in_batches(of_block, (rows, moves), _BLOCK)


_by_panels = _optimised(panels.scores)
_by_conjugacy = _optimised(conjugate.scores)
_by_noises = _optimised(student.scores, static=("count",))


@_optimised
def _by_targets(
    prior: Prior, rows: Sample, moves: Moves | None, tail: float, threshold: float
) -> Scores:
    if isinstance(prior, DependentPrior):
        return prior.map(lambda row, own: _by_targets(own, row, None, tail, threshold), rows, moves)
    levels = jnp.stack([tail, 1 - tail]).reshape(2, *[1] * len(rows.shape))
    lower, upper = targets.PosteriorQuantile(rows, levels)(prior)
    inside = targets.PosteriorProbability(rows, -threshold, threshold)(prior)
    log_densities = log_density(rows, prior.priors) + log_softmax(jnp.log(prior.weights))
    return Scores(
        mean=targets.PosteriorMean(rows)(prior),
        sd=jnp.sqrt(targets.PosteriorVariance(rows)(prior)),
        lower=lower,
        upper=upper,
        lfsr=targets.LocalFalseSignRate(rows)(prior),
        lfdr=targets.LocalFalseDiscoveryRate(rows)(prior),
        beyond=jnp.maximum(1 - inside, 0.0),
        log_marginal=logsumexp(log_densities, axis=-1) - math.log(2) * rows.folded,
    )


@_optimised
def _log_seen(prior: Prior, rows: Sample, moves: Moves | None) -> Float[Array, " rows"]:
    if isinstance(prior, DependentPrior):
        return prior.map(lambda row, own: _log_seen(own, row, None), rows, moves)
    return logsumexp(log_seen(rows, prior.priors) + log_softmax(jnp.log(prior.weights)), axis=-1)
