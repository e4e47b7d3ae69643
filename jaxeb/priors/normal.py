"""Mixtures of normal laws."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeb.core.arrays import Condition, finite, non_negative, positive
from jaxeb.kernels.quadrature import Quadrature, in_front, normal_quadrature
from jaxeb.kernels.special import LOG_ROOT_TWO_PI, Tail, normal_cdf, normal_tail
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.priors.base import PriorClass, all_positive, parameters, spans
from jaxeb.priors.distribution import Continuous, Limits, Values


class Normal(Continuous):
    """A scale of 0 is a point mass."""

    location: Values
    scale: Values

    def mean(self) -> Values:
        return self.location

    def variance(self) -> Values:
        return self.scale**2

    def moment(self, order: Array) -> Values:
        points, weights = np.polynomial.hermite_e.hermegauss(32)
        ndim = max(self.location.ndim, self.scale.ndim, order.ndim)
        powers = self.from_coordinate(jnp.asarray(in_front(points, ndim))) ** order
        return (in_front(weights / weights.sum(), ndim) * powers).sum(0)

    def rule(self, between: Limits | None = None) -> Quadrature:
        lower, upper = self.coordinate_ends(between or (jnp.array(-jnp.inf), jnp.array(jnp.inf)))
        # The long reach serves an h that grows like e^μ.
        rule = normal_quadrature(lower, upper, count=56, fall=90.0)
        nodes, log_integral = self.from_coordinate(rule.nodes), rule.log_integral - LOG_ROOT_TWO_PI
        return Quadrature(nodes, jnp.where(lower == upper, 0.0, rule.weights), log_integral)

    def atoms(self) -> tuple[Array, Array]:
        return self.scale == 0, self.location

    def log_density(self, x: Values) -> Values:
        return self.log_coordinate_density(self.to_coordinate(x)) - jnp.log(self._width())

    def cdf(self, x: Values) -> Values:
        return jnp.where(self.scale == 0, self.location <= x, normal_cdf(self.to_coordinate(x)))

    def tail(self, x: Values) -> Tail:
        return normal_tail(self.to_coordinate(x))

    def stein_kernel(self, x: Values) -> Values:
        return self.scale**2

    def moved(self, shift: Values, scale: Values) -> "Normal":
        return Normal(shift + scale * self.location, scale * self.scale)

    def reflected(self) -> "Normal":
        return Normal(-self.location, self.scale)

    def from_coordinate(self, t: Values) -> Values:
        return self.location + self.scale * t

    def to_coordinate(self, x: Values) -> Values:
        return (x - self.location) / self._width()

    def log_coordinate_density(self, t: Values) -> Values:
        return -0.5 * t**2 - LOG_ROOT_TWO_PI

    def _width(self) -> Values:
        return jnp.where(self.scale == 0, 1.0, self.scale)


class NormalLocationMixtures(PriorClass):
    """Mixtures of N(location, scale²): smooth priors with no feature narrower than `scale`."""

    locations: Numbers
    scale: Numbers
    has_density = True

    def __init__(self, locations: Any, scale: Any):
        self.locations, self.scale = parameters(locations=locations, scale=scale)

    def components(self) -> Normal:
        return Normal(jnp.asarray(self.locations), jnp.asarray(self.scale))

    def extent(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def _rules(self) -> list[Condition]:
        return [finite("locations", self.locations), positive("scale", self.scale)]

    def _details(self) -> str:
        return spans(locations=self.locations, scale=self.scale)


class NormalScaleMixtures(PriorClass):
    """Mixtures of N(0, scale²): symmetric, unimodal priors. A scale of 0 is a point mass."""

    scales: Numbers
    has_density: bool = eqx.field(static=True)
    is_symmetric: ClassVar[bool] = True

    def __init__(self, scales: Any):
        (self.scales,) = parameters(scales=scales)
        self.has_density = all_positive(self.scales)

    def components(self) -> Normal:
        return Normal(jnp.zeros(self.size), jnp.asarray(self.scales))

    def extent(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def _rules(self) -> list[Condition]:
        return [non_negative("scales", self.scales)]

    def _details(self) -> str:
        return spans(scales=self.scales)


class NormalLocationScaleMixtures(PriorClass):
    """Mixtures of N(location, scale²) for every location with every scale; scales vary fastest.

    A scale of 0 is a point mass.
    """

    locations: Numbers
    scales: Numbers
    has_density: bool = eqx.field(static=True)

    def __init__(self, locations: Any, scales: Any):
        (centres,), (widths,) = parameters(locations=locations), parameters(scales=scales)
        self.locations = namespace(centres).repeat(centres, widths.size)
        self.scales = namespace(widths).tile(widths, centres.size)
        self.has_density = all_positive(widths)

    def components(self) -> Normal:
        return Normal(self._without_strays(self.locations), jnp.asarray(self.scales))

    def extent(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def _rules(self) -> list[Condition]:
        return [finite("locations", self.locations), non_negative("scales", self.scales)]

    def _details(self) -> str:
        return spans(locations=self.locations, scales=self.scales)
