"""The normal likelihood and its closed forms."""

import jax
import jax.numpy as jnp

from jaxeb.kernels.quadrature import Quadrature, normal_quadrature
from jaxeb.kernels.special import LOG_ROOT_TWO_PI, Tail, normal_cdf
from jaxeb.models.base import ClosedPair, closed_form
from jaxeb.models.flat import InvertibleLikelihood, Truncated, UniformPair
from jaxeb.models.likelihood import likelihood_of
from jaxeb.priors.distribution import Ends, Values
from jaxeb.priors.normal import Normal
from jaxeb.priors.uniform import Uniform
from jaxeb.samples import FoldedNormalSample, NormalSample


@likelihood_of(FoldedNormalSample)
@likelihood_of(NormalSample)
class NormalLikelihood(InvertibleLikelihood):
    def log_density(self, mu: Values) -> Values:
        return -0.5 * ((self.z - mu) / self.noise) ** 2 - (jnp.log(self.noise) + LOG_ROOT_TWO_PI)

    def cdf(self, mu: Values) -> Values:
        return normal_cdf((self.z - mu) / self.noise)

    def as_law(self) -> tuple[Normal, Values]:
        return self.threshold(), jnp.zeros(())

    def threshold(self) -> Normal:
        return Normal(self.z, self.noise)


@closed_form(NormalLikelihood, Normal)
class NormalNormal(ClosedPair):
    def log_marginal(self) -> Values:
        return self._widened().log_density(self.prior.location)

    def marginal_tail(self) -> Tail:
        return self._widened().tail(self.prior.location)

    def marginal_cdf(self) -> Values:
        return self._widened().cdf(self.prior.location)

    def posterior(self) -> Normal:
        share = self.prior.scale / self._widened().noise
        location = self.prior.location + share**2 * (self.likelihood.z - self.prior.location)
        return Normal(location, share * self.likelihood.noise)

    def _widened(self) -> NormalLikelihood:
        spread = jnp.sqrt(self.likelihood.noise**2 + self.prior.scale**2)
        return NormalLikelihood(self.likelihood.z, spread)


class TruncatedNormal(Truncated):
    """Tail formulas for its moments cancel far from z; a short rule around the mode does not."""

    def rule(self, between: Ends | None = None) -> Quadrature:
        if between is not None:
            return super().rule(between)
        law = Normal(self.likelihood.z, self.likelihood.noise)
        ends = law.to_coordinate(self.prior.lower), law.to_coordinate(self.prior.upper)
        rule = normal_quadrature(*ends, count=32, fall=36.0)
        # The clip only undoes rounding, so it must not touch the derivative.
        nodes = law.from_coordinate(rule.nodes)
        nodes += jax.lax.stop_gradient(jnp.clip(nodes, self.prior.lower, self.prior.upper) - nodes)
        return rule._replace(nodes=nodes)


@closed_form(NormalLikelihood, Uniform)
class NormalUniform(UniformPair):
    def posterior(self) -> TruncatedNormal:
        return TruncatedNormal(self.likelihood, self.prior)
