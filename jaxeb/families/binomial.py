"""Successes out of a known number of trials."""

import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeb.core.arrays import Condition, non_negative, positive, whole
from jaxeb.kernels import logspace
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.special import Tail, beta_binomial_log_mass, beta_binomial_tail, log_choose
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.models.base import ClosedPair, closed_form
from jaxeb.models.flat import InvertibleLikelihood, UniformPair
from jaxeb.models.likelihood import likelihood_of
from jaxeb.models.scales import StableScale, stable_scale
from jaxeb.priors import (
    BetaMixtures,
)
from jaxeb.priors.beta import Beta
from jaxeb.priors.distribution import Values
from jaxeb.priors.uniform import Uniform
from jaxeb.samples.base import Sample


class BinomialSample(Sample):
    """z ~ Binomial(trials, μ)."""

    discrete = True
    noise_name = "trials"
    parameter_name = "success probability"
    parameter_range = (0.0, 1.0)
    whole_noise = True
    void_at_zero = "noise"
    saved_name = "BinomialSample"
    command_name = "binomial"
    command_options = ("trials",)

    def __init__(
        self,
        z: Any,
        trials: Any,
        *,
        counts: Any = None,
        covariates: Any = None,
        clusters: Any = None,
    ):
        super().__init__(z, trials, counts, covariates, clusters)

    @property
    def trials(self) -> Numbers:
        return self.noise

    def cdf_curvature(self, lowest_noise: Numbers) -> Numbers:
        # Centred on N > z trials, the second difference is (z + 1) / (N (N − z)) times
        # P(Z = z + 1) |Nμ − z|, which is at most 1. It is 0 where z ≥ trials.
        xp = namespace(self.z, lowest_noise)
        centre = xp.maximum(lowest_noise, self.z) + 1
        bound = (self.z + 1) / (centre * (centre - self.z))
        return xp.where((self.z >= 0) & (self.z < self.trials), bound, 0.0)

    def _rules(self) -> list[Condition]:
        name = "The successes z"
        return [
            non_negative(name, self.z),
            whole(name, self.z),
            positive("trials", self.trials),
            whole("trials", self.trials),
            Condition(name, "not exceed trials", operator.le, (self.z, self.trials)),
        ]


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


@stable_scale.register
def _(sample: BinomialSample) -> StableScale:
    return StableScale(
        estimate=lambda z, trials: z / trials,
        forward=lambda p: 2 * namespace(p).arcsin(p**0.5),
        backward=lambda u: np.sin(u / 2) ** 2,
        spread=lambda trials: trials**-0.5,
        smooth=lambda p, width: BetaMixtures(1 + p / width**2, 1 + (1 - p) / width**2),
        takes_jax=True,
    )
