"""Targets that are linear in the prior."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp

from jaxeb.models import log_marginal
from jaxeb.priors import PriorClass
from jaxeb.priors.distribution import Values
from jaxeb.samples import Sample
from jaxeb.samples.arrays import Numbers, Rule, as_floats, finite
from jaxeb.targets.arguments import checked_function, elementwise, interval_rules
from jaxeb.targets.base import LinearTarget, points


class MarginalDensity(LinearTarget):
    """The density of Z at `at`, or its probability for counts."""

    at: Sample
    label: ClassVar[str] = "f(z)"

    def __init__(self, at: Sample):
        self.at = points(at)

    def _values(self, priors: PriorClass) -> Values:
        return jnp.exp(log_marginal(self.at, priors))


class PriorDensity(LinearTarget):
    """The prior's density at `mu`. The class must have no point masses."""

    mu: Numbers
    label: ClassVar[str] = "g(μ)"
    needs_density: ClassVar[bool] = True

    def __init__(self, mu: Any):
        self.mu = as_floats(mu, "mu")

    def _rules(self) -> list[Rule]:
        return [finite("mu", self.mu)]

    def _values(self, priors: PriorClass) -> Values:
        return jnp.exp(priors.components().log_density(jnp.expand_dims(self.mu, -1)))


class PriorProbability(LinearTarget):
    """P(lower ≤ μ ≤ upper). Both ends are closed, so an atom on either counts."""

    lower: Numbers
    upper: Numbers
    label: ClassVar[str] = "P(lower ≤ μ ≤ upper)"

    def __init__(self, lower: Any = -math.inf, upper: Any = math.inf):
        self.lower, self.upper = as_floats(lower, "lower"), as_floats(upper, "upper")

    def _rules(self) -> list[Rule]:
        return interval_rules(self.lower, self.upper)

    def _values(self, priors: PriorClass) -> Values:
        lower, upper = jnp.expand_dims(self.lower, -1), jnp.expand_dims(self.upper, -1)
        return jnp.exp(priors.components().log_probability(lower, upper, priors.slack()))


class PriorExpectation(LinearTarget):
    """E h(μ), for a JAX function `h` of one number. See `PosteriorExpectation`."""

    h: Callable = eqx.field(static=True)
    # A flattened target needs one array, to carry its length.
    _anchor: Numbers = eqx.field(repr=False)
    label: ClassVar[str] = "E[h(μ)]"

    def __init__(self, h: Callable):
        self.h, self._anchor = checked_function(h), as_floats(0.0, "anchor")

    def _arrays(self) -> dict[str, Numbers]:
        return {}

    def _values(self, priors: PriorClass) -> Values:
        return priors.components().expect(elementwise(self.h))
