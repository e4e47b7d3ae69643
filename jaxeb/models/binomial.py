"""The binomial likelihood and its closed forms."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxeb.kernels import logspace
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.special import Tail, beta_binomial_log_mass, beta_binomial_tail, log_choose
from jaxeb.models.base import ClosedPair, closed_form
from jaxeb.models.flat import InvertibleLikelihood, UniformPair
from jaxeb.models.likelihood import likelihood_of
from jaxeb.priors.beta import Beta
from jaxeb.priors.distribution import Values
from jaxeb.priors.uniform import Uniform
from jaxeb.samples import BinomialSample


@likelihood_of(BinomialSample)
class BinomialLikelihood(InvertibleLikelihood):
    def log_density(self, mu: Values) -> Values:
        z, n = self.z, self.noise
        return (
            log_choose(n, z) + logspace.log_power(mu, z) + logspace.log_complement_power(mu, n - z)
        )

    def cdf(self, mu: Values) -> Values:
        # The first two forms keep the slopes at μ = 0 and 1, which a tail in log space loses.
        at_zero = jnp.where(self.z == 0, 1 - self.noise * mu, 1.0)
        at_one = jnp.where(self.z == self.noise - 1, self.noise * (1 - mu), 0.0)
        inside = self.tail(mu).cdf()
        return jnp.where(mu == 0, at_zero, jnp.where(mu == 1, at_one, inside))

    def certain(self) -> tuple[Array, Array]:
        return self.z < 0, self.z >= self.noise

    def as_law(self) -> tuple[Beta, Values]:
        return Beta(self.z + 1, self.noise - self.z + 1), -jnp.log1p(self.noise)

    def threshold(self) -> Beta:
        return Beta(self.z + 1, self.noise - self.z)


@closed_form(BinomialLikelihood, Beta)
class BinomialBeta(ClosedPair):
    def log_marginal(self) -> Values:
        z, trials = self.likelihood.z, self.likelihood.noise
        return beta_binomial_log_mass(z, trials, self.prior.a, self.prior.b)

    def marginal_tail(self) -> Tail:
        trials = refuse_derivative(
            self.likelihood.noise,
            "The distribution function under BetaMixtures has no derivative in trials.",
        )
        return beta_binomial_tail(self.likelihood.z, trials, self.prior.a, self.prior.b)

    def posterior(self) -> Beta:
        z, trials = self.likelihood.z, self.likelihood.noise
        return Beta(self.prior.a + z, self.prior.b + (trials - z))


closed_form(BinomialLikelihood, Uniform)(UniformPair)
