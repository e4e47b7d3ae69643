"""Posteriors that have no closed form, from one quadrature rule for each row's whole mixture."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float
from scipy import special

from jaxeb.kernels.logspace import TINY
from jaxeb.kernels.quadrature import bisect, gauss_legendre
from jaxeb.kernels.spike_slabs import Scores
from jaxeb.kernels.staging.blocks import in_batches
from jaxeb.kernels.staging.sizes import block_size
from jaxeb.models.likelihood import observation_of
from jaxeb.priors.beta import Beta
from jaxeb.priors.gamma import Gamma
from jaxeb.priors.normal import Normal
from jaxeb.samples import Sample
from jaxeb.shrinkage.mixture import Mixture, coordinate_of

_NODES, _CUT_STEP, _NUMBERS_PER_ROW = 8, 64, 8192
_SCORES = np.arange(-8.0, 9.0, 2.0)[:, None]
# A node with more of the posterior than this shows that its panel is too wide, and it is cut up.
_HEAVIEST, _MOST_PASSES = 0.25, 8
_ZOOM = np.linspace(-1, 1, 17)


def prior_cuts(laws: Any) -> Float[np.ndarray, " cuts"]:
    """Values of μ between which every component is smooth: its quantiles, less needless ones."""
    if isinstance(laws, Gamma):
        marks = laws.scale * special.gammaincinv(laws.shape, special.ndtr(_SCORES))
        places = np.log(np.maximum(marks, TINY))
    elif isinstance(laws, Beta):
        marks = special.betaincinv(laws.a, laws.b, special.ndtr(_SCORES))
        places = special.logit(np.clip(marks, TINY, 1 - 1e-15))
    elif isinstance(laws, Normal):
        marks = places = laws.location + laws.scale * _SCORES
    else:
        marks = places = np.array([laws.lower, laws.lower, laws.upper, laws.upper])
    gaps = np.pad(np.diff(places, axis=0), [(1, 1), (0, 0)], "edge")
    room = np.minimum(gaps[:-1], gaps[1:]) / 2
    cuts, last = [], -np.inf
    for index in np.argsort(places, axis=None):
        if places.flat[index] > last + room.flat[index]:
            cuts.append(marks.flat[index])
            last = places.flat[index]
    return np.pad([*cuts, marks.max()], (0, -(len(cuts) + 1) % _CUT_STEP), "edge")


def scores(
    prior: Mixture, rows: Sample, _: None, tail: float, threshold: float, cuts: Array
) -> Scores:
    """Summaries of each posterior, which ignore any selection."""
    cuts = jnp.append(cuts, jnp.array([0.0, -threshold, threshold]))
    size = block_size(_NUMBERS_PER_ROW)
    return in_batches(lambda block: _of_block(prior, cuts, block, tail, threshold), (rows,), size)


def draws(prior: Mixture, rows: Sample, _: None, key: Array, count: int, cuts: Array) -> Array:
    def of_block(rows: Sample, levels: Array) -> Array:
        edges, masses, spike, _ = _posterior(prior, jnp.append(cuts, 0.0), rows)
        return _quantiles(prior, edges, masses, spike, levels.T).T

    levels = jax.random.uniform(key, (len(rows.z), count))
    return in_batches(of_block, (rows, levels), block_size(_NUMBERS_PER_ROW))


def _of_block(prior: Mixture, cuts: Array, rows: Sample, tail: float, threshold: float) -> Scores:
    edges, masses, spike, log_marginal = _posterior(prior, cuts, rows)
    mu = coordinate_of(prior.laws).backward(_nodes(edges))

    def expected(values: Array) -> Array:
        return (masses * values).sum((1, 2))

    mean, negative, positive = expected(mu), expected(mu < 0), expected(mu > 0)
    variance = spike * mean**2 + expected((mu - mean[:, None, None]) ** 2)
    lower, upper = _quantiles(prior, edges, masses, spike, jnp.array([tail, 1 - tail]))
    lfsr = jnp.clip(spike + jnp.minimum(negative, positive), TINY, 1.0)
    beyond = jnp.minimum(expected(jnp.abs(mu) > jnp.abs(threshold)), 1.0)
    above = jnp.minimum(expected(mu > threshold) + spike * (threshold < 0), 1.0)
    loss = expected(jnp.maximum(threshold - mu, 0.0)) + spike * jnp.maximum(threshold, 0.0)
    sd = jnp.sqrt(variance)
    found = Scores(mean, sd, lower, upper, lfsr, spike, beyond, above, loss, log_marginal)
    missing = jnp.isnan(rows.z + rows.noise + mean)
    return jax.tree.map(lambda column: jnp.where(missing, jnp.nan, column), found)


def _quantiles(
    prior: Mixture, edges: Array, masses: Array, spike: Array, levels: Float[Array, "levels *rows"]
) -> Float[Array, "levels rows"]:
    coordinate = coordinate_of(prior.laws)
    negative = (masses * (coordinate.backward(_nodes(edges)) < 0)).sum((1, 2))

    def quantile(q: Array) -> Array:
        t = _crossing(edges, masses, jnp.where(negative < q, q - spike, q))
        return jnp.where((negative < q) & (q <= negative + spike), 0.0, coordinate.backward(t))

    return jax.vmap(quantile)(levels)


def _posterior(prior: Mixture, cuts: Array, rows: Sample) -> tuple[Array, ...]:
    """Each row's panel edges, the masses of their nodes and of the spike, and its log marginal."""
    evidence, coordinate = observation_of(rows), coordinate_of(prior.laws)
    count = len(rows.z)
    marks = jnp.hstack([jnp.tile(cuts, (count, 1)), evidence.landmarks()[..., 0].T])
    marks = coordinate.forward(jnp.where(jnp.isfinite(marks), marks, 0.0))

    def refine(state: tuple) -> tuple:
        passes, extra, *_ = state
        edges = jnp.sort(jnp.hstack([marks, extra]), stable=False)
        t, widths = _nodes(edges).reshape(count, -1), jnp.diff(edges)
        mu = coordinate.backward(t)
        lengths = (widths[..., None] * gauss_legendre(_NODES)[1]).reshape(count, -1)
        laws = jax.tree.map(lambda leaf: leaf[:, None, None], prior.laws)
        log_prior = logsumexp(jnp.log(prior.weights)[:, None, None] + laws.log_density(mu), axis=0)
        log_prior += jnp.log(lengths) + coordinate.log_slope(t)
        # The spike is one more node.
        log_prior = jnp.pad(log_prior, [(0, 0), (0, 1)], constant_values=jnp.log(prior.spike))
        log_likelihood = evidence.log_density(jnp.pad(mu, [(0, 0), (0, 1)]))
        logs = jnp.where(log_prior > -jnp.inf, log_prior + log_likelihood, -jnp.inf)
        top = logs.max(1, keepdims=True)
        masses = jnp.exp(logs - top)
        total = masses.sum(1, keepdims=True)
        masses /= total

        heaviest = logs[:, :-1].argmax(1, keepdims=True)
        coarse = masses[:, :-1].max(1, keepdims=True) > _HEAVIEST * (1 - masses[:, -1:]) + 1e-9
        zoom = jnp.take_along_axis(widths, heaviest // _NODES, 1) * _ZOOM
        extra = jnp.where(coarse, jnp.take_along_axis(t, heaviest, 1) + zoom, extra)
        passes = jnp.where(coarse.any(), passes + 1, _MOST_PASSES)
        return passes, extra, edges, masses, (top + jnp.log(total))[:, 0]

    size = marks.shape[1] + _ZOOM.size
    shapes = (count, size), (count, (size - 1) * _NODES + 1), count
    start = jnp.array(0), jnp.tile(marks[:, :1], _ZOOM.size), *map(jnp.zeros, shapes)
    *_, edges, masses, log_marginal = jax.lax.while_loop(
        lambda state: state[0] < _MOST_PASSES, refine, start
    )
    return edges, masses[:, :-1].reshape(count, -1, _NODES), masses[:, -1], log_marginal


def _nodes(edges: Float[Array, "rows panels+1"]) -> Float[Array, "rows panels nodes"]:
    return edges[:, :-1, None] + jnp.diff(edges)[..., None] * gauss_legendre(_NODES)[0]


def _crossing(edges: Array, masses: Array, q: Float[Array, " rows"]) -> Float[Array, " rows"]:
    """Where the mass below reaches q, by the polynomial through the nodes of that panel."""
    totals, rows = masses.sum(2), np.arange(len(q))
    below = totals.cumsum(1)
    panel = jnp.minimum((below < q[:, None]).sum(1), totals.shape[1] - 1)
    points, weights = gauss_legendre(_NODES)
    to_integral = np.linalg.inv(np.vander(points)).T / weights[:, None] / np.arange(_NODES, 0, -1)
    coefficients = (masses[rows, panel] @ to_integral).T
    rest = q - (below - totals)[rows, panel]
    ends = jnp.zeros_like(q), jnp.ones_like(q)
    share, _ = bisect(lambda x: x * jnp.polyval(coefficients, x) < rest, *ends, steps=36)
    return edges[rows, panel] + share * jnp.diff(edges)[rows, panel]
