"""Scoring rows in chunks: by a fused kernel for normal mixtures, and otherwise by the targets."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_softmax
from jax.scipy.special import logsumexp

from jaxeb import targets
from jaxeb.batches.threads import in_parallel
from jaxeb.display import track
from jaxeb.kernels import spike_slabs
from jaxeb.kernels.compiling import quick_jit
from jaxeb.kernels.spike_slabs import Scores, SpikeSlabs
from jaxeb.models import log_marginal, require_compatible
from jaxeb.models.selection import log_seen
from jaxeb.priors import Prior
from jaxeb.priors.normal import Normal
from jaxeb.samples import NormalSample, Sample
from jaxeb.samples.arrays import Numbers
from jaxeb.samples.rows import take_rows
from jaxeb.shrinkage import student

_BLOCK = 32
_CHUNKS = (1 << 8, 1 << 14)
# Components are padded to a multiple of this, so that similar fits share compiled code.
_SLAB_STEP = 4


def score_rows(
    data: Sample, prior: Prior, tail: float, threshold: float
) -> tuple[dict[str, np.ndarray], float]:
    """The fields of `Scores` for every row, and the log-likelihood of those that have one."""
    require_compatible(data, prior.priors)
    data, size = jax.tree.map(np.asarray, data), math.prod(data.shape)
    score, chunk = _scorer(data, prior, threshold), _CHUNKS[size > 8 * _CHUNKS[0]]
    columns = {name: np.empty(size) for name in Scores._fields if name != "log_marginal"}

    def fill(start: int) -> float:
        stop = min(start + chunk, size)
        rows = take_rows(data, np.minimum(np.arange(start, start + chunk), size - 1))
        rows = jax.tree.map(lambda leaf: np.broadcast_to(leaf, chunk), rows)
        found = jax.device_get(score(rows.replace(counts=None), tail, float(threshold)))
        for name, column in columns.items():
            column[start:stop] = getattr(found, name)[: stop - start]
        counts = np.ones(chunk) if rows.counts is None else rows.counts
        counted = np.flatnonzero(counts[: stop - start])
        return np.nansum(counts[counted] * found.log_marginal[counted])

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


def _scorer(data: Sample, prior: Prior, threshold: float) -> Callable[..., Scores]:
    split = prior.split()
    laws = split.priors.components()
    if type(laws) is Normal:
        weights, locations, scales = map(np.asarray, (split.weights, laws.location, laws.scale))
        weights, slab = weights / weights.sum(), (scales > 0) & (weights > 0)
        if slab.any() and not locations[~slab & (weights > 0)].any():
            padding = (0, -slab.sum() % _SLAB_STEP)
            shapes = (np.pad(x[slab], padding, "edge") for x in (locations, scales))
            parts = (weights[~slab].sum(), np.pad(weights[slab], padding), *shapes)
            slabs = SpikeSlabs(*jax.device_put(parts))
            if type(data) is NormalSample:
                return functools.partial(_by_kernel, slabs)
            reach = max(threshold, (np.abs(locations) + scales)[slab].max())
            if count := student.node_count(data, reach):
                return functools.partial(_by_noises, slabs, reach=reach, count=count)
    return functools.partial(_by_targets, prior.thinned())


@jax.jit
def _by_kernel(prior: SpikeSlabs, rows: Sample, tail: float, threshold: float) -> Scores:
    blocks = rows.z.reshape(-1, _BLOCK), rows.noise.reshape(-1, _BLOCK)
    found = jax.lax.map(lambda b: spike_slabs.scores(prior, b[0], b[1], tail, threshold), blocks)
    return jax.tree.map(jnp.ravel, found)


_by_noises = jax.jit(student.scores, static_argnames="count")


@functools.partial(quick_jit, heavy=lambda *_: True)
def _by_targets(prior: Prior, rows: Sample, tail: float, threshold: float) -> Scores:
    lower, upper = targets.PosteriorQuantile(rows, jnp.stack([tail, 1 - tail])[:, None])(prior)
    inside = targets.PosteriorProbability(rows, -threshold, threshold)(prior)
    log_weights = jnp.log(prior.weights)
    if rows.selection() is not None:
        # Among the units that are seen, a component counts as often as it is seen.
        log_weights += log_seen(rows, prior.priors)
    log_marginals = logsumexp(log_marginal(rows, prior.priors) + log_softmax(log_weights), axis=-1)
    at_limit = rows.additive_noise & ((rows.noise == 0) | (rows.noise == jnp.inf))
    return Scores(
        mean=targets.PosteriorMean(rows)(prior),
        sd=jnp.sqrt(targets.PosteriorVariance(rows)(prior)),
        lower=lower,
        upper=upper,
        lfsr=targets.LocalFalseSignRate(rows)(prior),
        lfdr=targets.LocalFalseDiscoveryRate(rows)(prior),
        beyond=jnp.maximum(1 - inside, 0.0),
        log_marginal=jnp.where(at_limit, 0.0, log_marginals),
    )
