"""Posteriors of counts under gamma or beta components, which are again such mixtures."""

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array

from jaxeb.dependence.model import Moves
from jaxeb.families import BinomialSample, PoissonSample
from jaxeb.kernels.spike_slabs import Scores
from jaxeb.kernels.staging.blocks import in_batches
from jaxeb.kernels.staging.sizes import block_size
from jaxeb.models.base import pair_of
from jaxeb.models.likelihood import observation_of
from jaxeb.priors.beta import Beta
from jaxeb.priors.gamma import Gamma
from jaxeb.samples import Sample
from jaxeb.shrinkage.general import shortfall
from jaxeb.shrinkage.mixture import Mixture, coordinate_of

PAIRS = ((PoissonSample, Gamma), (BinomialSample, Beta))

_NUMBERS_PER_ROW, _MOST_STEPS = 4096, 100
# Newton's method squares the error, so the step that follows this one would be near 1e-10.
_LAST_MISS = 1e-5


def scores(
    prior: Mixture, rows: Sample, moves: Moves | None, tail: float, threshold: float
) -> Scores:
    """Summaries of each posterior, which ignore any selection."""

    def of_block(rows: Sample, moves: Moves | None) -> Scores:
        return _of_block(prior.of_rows(moves), rows, tail, threshold)

    return in_batches(of_block, (rows, moves), block_size(_NUMBERS_PER_ROW))


def draws(prior: Mixture, rows: Sample, moves: Moves | None, key: Array, count: int) -> Array:
    return _posterior(prior.of_rows(moves), rows)[0].draws(key, count)


def _posterior(prior: Mixture, rows: Sample) -> tuple[Mixture, Array]:
    pair = pair_of(observation_of(rows), prior.laws)
    logs = jnp.log(prior.weights) + pair.log_marginal()
    return Mixture(jnp.zeros(len(logs)), jax.nn.softmax(logs), pair.posterior()), logsumexp(logs, 1)


def _of_block(prior: Mixture, rows: Sample, tail: float, threshold: float) -> Scores:
    (none, weights, laws), log_marginal = _posterior(prior, rows)
    coordinate = coordinate_of(laws)
    mean = (weights * laws.mean()).sum(1)
    sd = jnp.sqrt((weights * (laws.variance() + (laws.mean() - mean[:, None]) ** 2)).sum(1))
    side = jnp.array([[-1.0], [1.0]])

    def step(state: tuple) -> tuple:
        """Newton's method on the log of each end's tail, which is nearly linear in t."""
        t, low, high, done, count = state
        mu = coordinate.backward(t)[..., None]
        tails = laws.tail(mu)
        mass = (weights * jnp.where(side[..., None] < 0, tails.cdf(), tails.survival())).sum(-1)
        density = weights * jnp.exp(laws.log_density(mu) + coordinate.log_slope(t)[..., None])
        miss = side * jnp.log(mass / tail)
        low, high = jnp.where(miss > 0, t, low), jnp.where(miss > 0, high, t)
        newton, close = t + miss * mass / density.sum(-1), jnp.abs(miss) <= _LAST_MISS
        # Regular bisections end any cycle between the modes of a posterior.
        trusted = close | ((low < newton) & (newton < high) & (count % 8 < 7))
        halfway = jnp.sinh((jnp.arcsinh(low) + jnp.arcsinh(high)) / 2)
        following = jnp.where(done, t, jnp.where(trusted, newton, halfway))
        return following, low, high, done | close | ~(high - low > 1e-12), count + 1

    # Chebyshev's inequality gives the bracket.
    reach = side * sd / jnp.sqrt(tail)
    low, high = (jnp.tile(end, (2, 1)) for end in coordinate.forward(mean + reach))
    centre = coordinate.forward(mean)
    guess = centre + side * jnp.minimum(2 * sd / jnp.exp(coordinate.log_slope(centre)), 2.0)
    start = jnp.clip(guess, low, high), low, high, jnp.isnan(low + mean), jnp.array(0)
    ends = jax.lax.while_loop(lambda s: ~s[3].all() & (s[4] < _MOST_STEPS), step, start)[0]
    lower, upper = coordinate.backward(ends)
    above = jnp.minimum((weights * laws.tail(jnp.asarray(threshold)).survival()).sum(1), 1.0)
    loss = (weights * shortfall(laws, jnp.asarray(threshold))).sum(1)
    return Scores(mean, sd, lower, upper, none, none, above, above, loss, log_marginal)
