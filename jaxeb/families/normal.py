"""Estimates with normal noise."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxeb.core.arrays import Condition, finite
from jaxeb.families.reported import FromResults
from jaxeb.kernels.quadrature import Quadrature, normal_quadrature
from jaxeb.kernels.special import LOG_ROOT_TWO_PI, Tail, normal_cdf
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.models.base import ClosedPair, closed_form
from jaxeb.models.flat import InvertibleLikelihood, Truncated, UniformPair
from jaxeb.models.likelihood import likelihood_of
from jaxeb.models.scales import StableScale, stable_scale
from jaxeb.priors import (
    NormalLocationMixtures,
)
from jaxeb.priors.distribution import Limits, Values
from jaxeb.priors.normal import Normal
from jaxeb.priors.uniform import Uniform
from jaxeb.samples.base import Sample, standard_error


class NormalSample(FromResults, Sample):
    """z ~ N(μ, se²), with one standard error for all units or one for each.

    With se = 0 the posterior is a point at z, and with se = inf it is the prior. Fits use neither.
    """

    discrete = False
    noise_name = "se"
    additive_noise = True
    saved_name = "NormalSample"
    command_name = "normal"
    command_options = ("se",)

    def __init__(
        self,
        z: Any,
        se: Any = 1.0,
        *,
        counts: Any = None,
        covariates: Any = None,
        clusters: Any = None,
    ):
        super().__init__(z, se, counts, covariates, clusters)

    @property
    def se(self) -> Numbers:
        return self.noise

    def cdf_curvature(self, lowest_noise: Numbers) -> float:
        # The largest value of |x (1 − x²) φ(x)| is 0.3258.
        return 0.326

    def _rules(self) -> list[Condition]:
        return [finite("z", self.z), standard_error(self.se)]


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

    def rule(self, between: Limits | None = None) -> Quadrature:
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


@stable_scale.register(NormalSample)
def location_scale(sample: Sample) -> StableScale:
    def same(x: Any) -> Any:
        return namespace(x).asarray(x)

    return StableScale(lambda z, se: z, same, same, same, NormalLocationMixtures, takes_jax=True)
