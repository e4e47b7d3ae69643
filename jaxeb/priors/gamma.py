"""Mixtures of gamma laws."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array

from jaxeb.core.arrays import Condition, positive
from jaxeb.kernels import logspace
from jaxeb.kernels.special import Tail, gamma_tail
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.priors.base import PriorClass, parameters, spans
from jaxeb.priors.distribution import Continuous, Values


class Gamma(Continuous):
    """The coordinate is log(μ / scale)."""

    shape: Values
    scale: Values
    coordinate_range: ClassVar[tuple[float, float]] = (-1e6, 200.0)

    def mean(self) -> Values:
        return self.shape * self.scale

    def variance(self) -> Values:
        return self.shape * self.scale**2

    def moment(self, order: Array) -> Values:
        rising = gammaln(self.shape + order) - gammaln(self.shape)
        return jnp.exp(rising + order * jnp.log(self.scale))

    def log_density(self, x: Values) -> Values:
        y = jnp.where(x < 0, 1.0, x) / self.scale
        inside = logspace.log_power(y, self.shape - 1) - y - gammaln(self.shape)
        return jnp.where(x < 0, -jnp.inf, inside - jnp.log(self.scale))

    def tail(self, x: Values) -> Tail:
        return gamma_tail(self.shape, x / self.scale)

    def stein_kernel(self, x: Values) -> Values:
        return self.scale * x

    def from_coordinate(self, t: Values) -> Values:
        # Nodes stay off 0, where an integrand such as log μ is infinite.
        return self.scale * jnp.exp(jnp.maximum(t, -600.0))

    def to_coordinate(self, x: Values) -> Values:
        return logspace.log(jnp.maximum(x, 0) / self.scale)

    def log_coordinate_density(self, t: Values) -> Values:
        return self.shape * t - jnp.exp(t) - gammaln(self.shape)

    def moved(self, shift: Values, scale: Values) -> "Gamma":
        return Gamma(self.shape, scale * self.scale)


class GammaMixtures(PriorClass):
    """Mixtures of gamma laws with mean shape · scale. `shape` is shared, or one for each."""

    shape: Numbers
    scales: Numbers
    has_density = True

    def __init__(self, shape: Any, scales: Any):
        self.shape, self.scales = parameters(shape=shape, scales=scales)

    def components(self) -> Gamma:
        return Gamma(jnp.asarray(self.shape), jnp.asarray(self.scales))

    def extent(self) -> tuple[float, float]:
        return 0.0, math.inf

    def _rules(self) -> list[Condition]:
        return [positive("shape", self.shape), positive("scales", self.scales)]

    def _details(self) -> str:
        return spans(shape=self.shape, scales=self.scales)
