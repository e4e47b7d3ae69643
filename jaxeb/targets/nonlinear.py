"""Posterior targets that are not ratios. Each can be evaluated at one prior."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.arrays import Condition, as_floats
from jaxeb.kernels.roots import crossing
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.priors import Prior
from jaxeb.priors.distribution import Distribution, Values
from jaxeb.samples import Sample
from jaxeb.targets.arguments import column, probability
from jaxeb.targets.base import PosteriorTarget, points, shares
from jaxeb.targets.posterior import PosteriorProbability

_TINY = float(np.finfo(float).tiny)


class LocalFalseSignRate(PosteriorTarget):
    """min(P(μ ≥ 0 | z), P(μ ≤ 0 | z)). A positive rate never underflows to 0."""

    label = "local false sign rate"

    def __init__(self, at: Sample):
        self.at = points(at)

    def sides(self) -> tuple[PosteriorProbability, PosteriorProbability]:
        """P(μ ≥ 0 | z) and P(μ ≤ 0 | z)."""
        return PosteriorProbability(self.at, lower=0.0), PosteriorProbability(self.at, upper=0.0)

    def _value(self, prior: Prior) -> Values:
        posterior, log_weights = self._posterior(prior.priors)
        weights, possible = shares(prior.weights, log_weights), log_weights > -jnp.inf
        zero, infinity = jnp.zeros(()), jnp.array(jnp.inf)

        def side(lower: Values, upper: Values) -> Values:
            log_sides = posterior.log_probability(lower, upper, prior.priors.slack())
            positive = (possible & (prior.weights > 0) & (log_sides > -jnp.inf)).any(-1)
            value = (weights * jnp.exp(log_sides)).sum(-1)
            return jnp.where(positive & (value < _TINY), _TINY, value)

        return jnp.minimum(side(zero, infinity), side(-infinity, zero))


class PosteriorVariance(PosteriorTarget):
    """Var[μ | z]."""

    label = "Var[μ | z]"

    def __init__(self, at: Sample):
        self.at = points(at)

    def _value(self, prior: Prior) -> Values:
        posterior, log_weights = self._posterior(prior.priors)
        return _mean_and_variance(posterior, shares(prior.weights, log_weights))[1][:, 0]


class PosteriorQuantile(PosteriorTarget):
    """The smallest x with P(μ ≤ x | z) ≥ q."""

    q: Numbers
    label = "posterior quantile"

    def __init__(self, at: Sample, q: Any):
        self.at, self.q = points(at), as_floats(q, "q")

    def _rules(self) -> list[Condition]:
        return [probability("q", self.q)]

    def _value(self, prior: Prior) -> Values:
        posterior, log_weights = self._posterior(prior.priors)
        weights, q = shares(prior.weights, log_weights), column(self.q)
        lower, upper = _bracket(*jax.lax.stop_gradient((posterior, weights, q)))

        is_atom, location = posterior.atoms()
        caught = jnp.where(is_atom & (lower < location) & (location <= upper), weights, 0.0)
        caught = jax.lax.stop_gradient(caught)
        on_atom = caught.sum(-1) > 0
        atom = jnp.where(caught == caught.max(-1, keepdims=True), location, -jnp.inf).max(-1)

        # One Newton step of length 0 carries the implicit derivative.
        density = weights * jnp.where(is_atom, 0.0, jnp.exp(posterior.log_density(upper)))
        slope = jax.lax.stop_gradient(density.sum(-1))
        miss = (weights * posterior.cdf(upper)).sum(-1) - q[:, 0]
        step = (miss - jax.lax.stop_gradient(miss)) / jnp.where(slope > 0, slope, jnp.inf)
        return jnp.where(on_atom, atom, upper[:, 0] - step)


def _mean_and_variance(posterior: Distribution, weights: Values) -> tuple[Values, Values]:
    means = posterior.mean()
    mean = (weights * means).sum(-1, keepdims=True)
    return mean, (weights * (posterior.variance() + (means - mean) ** 2)).sum(-1, keepdims=True)


def _bracket(posterior: Distribution, weights: Values, q: Values) -> tuple[Values, Values]:
    """Two close points around the quantile, starting from Chebyshev's inequality."""
    mean, variance = _mean_and_variance(posterior, weights)
    reach = jnp.sqrt(variance / jnp.minimum(q, 1 - q)) + 1e-12 * jnp.abs(mean) + 1e-280

    def excess(x: Values) -> Values:
        return (weights * posterior.cdf(x)).sum(-1, keepdims=True) - q

    return crossing(excess, mean - reach, mean + reach)
