"""The Poisson likelihood and its closed forms."""

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array

from jaxeb.kernels import logspace
from jaxeb.kernels.special import Tail, beta_tail
from jaxeb.models.base import ClosedPair, closed_form
from jaxeb.models.flat import InvertibleLikelihood, UniformPair
from jaxeb.models.likelihood import likelihood_of
from jaxeb.priors.distribution import Values
from jaxeb.priors.gamma import Gamma
from jaxeb.priors.uniform import Uniform
from jaxeb.samples import PoissonSample

# Counts beyond this are not whole numbers in float64.
_LARGEST_COUNT = 2.0**53


@likelihood_of(PoissonSample)
class PoissonLikelihood(InvertibleLikelihood):
    def log_density(self, mu: Values) -> Values:
        of_row = self.z * jnp.log(self.noise) - gammaln(self.z + 1)
        return logspace.log_power(mu, self.z) - self.noise * mu + of_row

    def cdf(self, mu: Values) -> Values:
        # The first form keeps the slope at μ = 0, which a tail in log space loses.
        at_zero = jnp.where(self.z == 0, 1 - self.noise * mu, 1.0)
        return jnp.where(mu == 0, at_zero, self.tail(mu).cdf())

    def certain(self) -> tuple[Array, Array]:
        return self.z < 0, self.z > _LARGEST_COUNT

    def as_law(self) -> tuple[Gamma, Values]:
        return self.threshold(), -jnp.log(self.noise)

    def threshold(self) -> Gamma:
        return Gamma(self.z + 1, 1 / self.noise)


@closed_form(PoissonLikelihood, Gamma)
class PoissonGamma(ClosedPair):
    """The marginal is negative binomial."""

    def log_marginal(self) -> Values:
        z, shape, odds = self.likelihood.z, self.prior.shape, self._odds()
        ways = gammaln(z + shape) - gammaln(shape) - gammaln(z + 1)
        return ways - z * jnp.log1p(1 / odds) - shape * jnp.log1p(odds)

    def marginal_tail(self) -> Tail:
        odds = self._odds()
        return beta_tail(self.prior.shape, self.likelihood.z + 1, 1 / (1 + odds), odds / (1 + odds))

    def posterior(self) -> Gamma:
        return Gamma(self.prior.shape + self.likelihood.z, self.prior.scale / (1 + self._odds()))

    def _odds(self) -> Values:
        return self.likelihood.noise * self.prior.scale


closed_form(PoissonLikelihood, Uniform)(UniformPair)
