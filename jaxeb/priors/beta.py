"""Mixtures of beta laws."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxeb.core.arrays import Condition, positive
from jaxeb.kernels import logspace
from jaxeb.kernels.special import Tail, beta_tail, log_beta
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.priors.base import PriorClass, parameters, spans
from jaxeb.priors.distribution import Continuous, Values


class Beta(Continuous):
    """The coordinate is the log odds."""

    a: Values
    b: Values

    def mean(self) -> Values:
        return self.a / (self.a + self.b)

    def variance(self) -> Values:
        total = self.a + self.b
        return self.a * self.b / (total**2 * (total + 1))

    def moment(self, order: Array) -> Values:
        return jnp.exp(log_beta(self.a + order, self.b) - log_beta(self.a, self.b))

    def log_density(self, x: Values) -> Values:
        outside = (x < 0) | (x > 1)
        x = jnp.where(outside, 0.5, x)
        kernel = logspace.log_power(x, self.a - 1) + logspace.log_complement_power(x, self.b - 1)
        return jnp.where(outside, -jnp.inf, kernel - log_beta(self.a, self.b))

    def tail(self, x: Values) -> Tail:
        return beta_tail(self.a, self.b, x, 1 - x)

    def stein_kernel(self, x: Values) -> Values:
        return x * (1 - x) / (self.a + self.b)

    def from_coordinate(self, t: Values) -> Values:
        # Nodes stay off 0 and 1, where an integrand such as the log odds is infinite.
        return jax.nn.sigmoid(jnp.clip(t, -600.0, 36.0))

    def to_coordinate(self, x: Values) -> Values:
        x = jnp.clip(x, 0, 1)
        return logspace.log(x) - logspace.log(1 - x)

    def log_coordinate_density(self, t: Values) -> Values:
        kernel = self.a * jax.nn.log_sigmoid(t) + self.b * jax.nn.log_sigmoid(-t)
        return kernel - log_beta(self.a, self.b)


class BetaMixtures(PriorClass):
    """Mixtures of Beta(a, b) laws."""

    a: Numbers
    b: Numbers
    has_density = True

    def __init__(self, a: Any, b: Any):
        self.a, self.b = parameters(a=a, b=b)

    def components(self) -> Beta:
        return Beta(jnp.asarray(self.a), jnp.asarray(self.b))

    def extent(self) -> tuple[float, float]:
        return 0.0, 1.0

    def _rules(self) -> list[Condition]:
        return [positive("a", self.a), positive("b", self.b)]

    def _details(self) -> str:
        return spans(a=self.a, b=self.b)
