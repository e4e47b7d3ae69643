"""PointMass masses on a grid."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxeb.core.arrays import Condition, finite
from jaxeb.kernels.logspace import odds_scaled
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.priors.base import PriorClass, parameters, spans
from jaxeb.priors.distribution import Distribution, Function, Values


class PointMass(Distribution):
    location: Values

    def mean(self) -> Values:
        return self.location

    def variance(self) -> Values:
        return jnp.zeros_like(self.location)

    def moment(self, order: Array) -> Values:
        return self.location**order

    def expect(self, h: Function) -> Values:
        return h(self.location)

    def atoms(self) -> tuple[bool, Array]:
        return True, self.location

    def log_density(self, x: Values) -> Values:
        return jnp.array(-jnp.inf)

    def log_between(self, lower: Values, upper: Values) -> Values:
        return jnp.array(-jnp.inf)

    def cdf(self, x: Values) -> Values:
        return jnp.where(self.location <= x, 1.0, 0.0)

    def moved(self, shift: Values, scale: Values) -> "PointMass":
        return PointMass(shift + scale * self.location)

    def odds_scaled(self, factor: Values) -> "PointMass":
        return jax.tree.map(lambda place: odds_scaled(place, factor), self)

    def reflected(self) -> "PointMass":
        return PointMass(-self.location)


class DiscretePriors(PriorClass):
    """Every prior on the points `support`. On a fine grid this assumes almost nothing."""

    support: Numbers
    has_density = False

    def __init__(self, support: Any):
        (self.support,) = parameters(support=support)

    def components(self) -> PointMass:
        return PointMass(self._without_strays(self.support))

    def extent(self) -> tuple[Numbers, Numbers]:
        return self.support, self.support

    def _rules(self) -> list[Condition]:
        return [finite("support", self.support)]

    def _details(self) -> str:
        return spans(support=self.support)
