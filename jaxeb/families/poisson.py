"""Counts of events."""

import math
from typing import Any

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array

from jaxeb.core.arrays import Condition, non_negative, positive, whole
from jaxeb.kernels import logspace
from jaxeb.kernels.special import Tail, beta_tail
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.models.base import ClosedPair, closed_form
from jaxeb.models.flat import InvertibleLikelihood, UniformPair
from jaxeb.models.likelihood import likelihood_of
from jaxeb.models.scales import StableScale, stable_scale
from jaxeb.priors import (
    GammaMixtures,
)
from jaxeb.priors.distribution import Values
from jaxeb.priors.gamma import Gamma
from jaxeb.priors.uniform import Uniform
from jaxeb.samples.base import Sample

# Counts beyond this are not whole numbers in float64.
_LARGEST_COUNT = 2.0**53


class PoissonSample(Sample):
    """z ~ Poisson(exposure · μ), where μ is a rate for each unit of exposure."""

    discrete = True
    noise_name = "exposure"
    void_at_zero = "noise"
    parameter_name = "rate"
    parameter_range = (0.0, math.inf)
    saved_name = "PoissonSample"
    command_name = "poisson"
    command_options = ("exposure",)

    def __init__(
        self,
        z: Any,
        exposure: Any = 1.0,
        *,
        counts: Any = None,
        covariates: Any = None,
        clusters: Any = None,
    ):
        super().__init__(z, exposure, counts, covariates, clusters)

    @property
    def exposure(self) -> Numbers:
        return self.noise

    def cdf_curvature(self, lowest_noise: Numbers) -> Numbers:
        # With m = z + 1 it is m P(Z = m) |m − λ|, and P(Z = m) |m − λ| peaks at 0.3090.
        return 0.31 * namespace(self.z).maximum(self.z + 1, 0)

    def _rules(self) -> list[Condition]:
        name = "The Poisson counts z"
        return [
            non_negative(name, self.z),
            whole(name, self.z),
            positive("exposure", self.exposure),
        ]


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


@stable_scale.register
def _(sample: PoissonSample) -> StableScale:
    return StableScale(
        estimate=lambda z, exposure: z / exposure,
        forward=lambda rate: 2 * rate**0.5,
        backward=lambda u: (u / 2) ** 2,
        spread=lambda exposure: exposure**-0.5,
        smooth=lambda rate, width: GammaMixtures(1 + rate / width**2, width**2),
        takes_jax=True,
    )
