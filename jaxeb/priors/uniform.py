"""Mixtures of uniform laws."""

import operator
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxeb.core.arrays import Condition, finite
from jaxeb.kernels import logspace
from jaxeb.kernels.special import Tail
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.priors.base import PriorClass, all_positive, parameters, spans
from jaxeb.priors.distribution import Continuous, Values


class Uniform(Continuous):
    """Equal ends make a point mass."""

    lower: Values
    upper: Values
    coordinate_range: ClassVar[tuple[float, float]] = (0.0, 1.0)

    def mean(self) -> Values:
        return (self.lower + self.upper) / 2

    def variance(self) -> Values:
        return (self.upper - self.lower) ** 2 / 12

    def atoms(self) -> tuple[Array, Array]:
        return self.lower == self.upper, self.mean()

    def log_density(self, x: Values) -> Values:
        # A mirrored end at 0 is -0, and is open: a symmetric mixture must not count 0 twice.
        is_open = [(end == 0) & jnp.signbit(end) & (x == 0) for end in (self.lower, self.upper)]
        inside = (self.lower <= x) & (x <= self.upper) & ~(is_open[0] | is_open[1])
        return jnp.where(inside, -jnp.log(self._width()), -jnp.inf)

    def tail(self, x: Values) -> Tail:
        is_lower = x < self.mean()
        length = jnp.where(is_lower, x - self.lower, self.upper - x)
        return Tail(logspace.log(jnp.maximum(length, 0) / self._width()), is_lower)

    def reflected(self) -> "Uniform":
        return Uniform(-self.upper, -self.lower)

    def from_coordinate(self, t: Values) -> Values:
        return self.lower + (self.upper - self.lower) * t

    def to_coordinate(self, x: Values) -> Values:
        return (x - self.lower) / self._width()

    def log_coordinate_density(self, t: Values) -> Values:
        return jnp.zeros_like(t * self.lower)

    def _width(self) -> Values:
        return jnp.where(self.lower == self.upper, 1.0, self.upper - self.lower)


class UniformMixtures(PriorClass):
    """Mixtures of uniform laws on [lower, upper]. If all share an end, the priors are unimodal."""

    lower: Numbers
    upper: Numbers
    has_density: bool = eqx.field(static=True)

    def __init__(self, lower: Any, upper: Any):
        self.lower, self.upper = parameters(lower=lower, upper=upper)
        self.has_density = all_positive(self.upper > self.lower)

    def components(self) -> Uniform:
        return Uniform(jnp.asarray(self.lower), jnp.asarray(self.upper))

    def extent(self) -> tuple[Numbers, Numbers]:
        return self.lower, self.upper

    def _rules(self) -> list[Condition]:
        return [
            finite("lower", self.lower),
            finite("upper", self.upper),
            Condition("lower", "not exceed upper", operator.le, (self.lower, self.upper)),
        ]

    def _details(self) -> str:
        return spans(lower=self.lower, upper=self.upper)
