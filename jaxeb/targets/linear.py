"""Targets that are linear in the prior."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeb.core.arrays import Condition, as_floats, finite
from jaxeb.core.functions import pinned
from jaxeb.dependence.population import DependentPriors, MovedPriors, Population
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.models import log_marginal
from jaxeb.models.selection import log_seen
from jaxeb.priors import PriorClass
from jaxeb.priors.distribution import Values
from jaxeb.samples import Sample
from jaxeb.targets.arguments import (
    column,
    elementwise,
    event,
    interval_rules,
    points,
)
from jaxeb.targets.base import Target
from jaxeb.targets.units import ManyUnits, Terms


class LinearTarget(Target):
    """A mean over the prior: Σ w values."""

    @abc.abstractmethod
    def _values(self, priors: PriorClass) -> Values: ...

    def _terms(self, priors: PriorClass) -> Terms:
        return Terms(self._values(priors), jnp.zeros(priors.size))

    def within(self, priors: PriorClass, placed: bool = False) -> Target:
        if isinstance(priors, DependentPriors) and priors.population.varies and not self._samples():
            return _OverUnits(self, priors.population)
        return super().within(priors, placed)


class _OverUnits(LinearTarget):
    """A feature of the prior, averaged over the units' own priors."""

    target: Target
    units: ManyUnits
    on_odds: bool = eqx.field(static=True)

    def __init__(self, target: Target, population: Population):
        self.target, self.on_odds = target, population.dependence.link == "logit"
        self.units = ManyUnits(population.shares, (population.shifts, population.scales))

    @property
    def label(self) -> str:
        return self.target.label

    def arguments(self) -> dict[str, Numbers]:
        return self.target.arguments()

    def _values(self, priors: PriorClass) -> Values:
        def of_unit(unit: tuple[Array, Array]) -> Terms:
            return self.target._terms(MovedPriors(priors, unit[0][0], unit[1][0], self.on_odds))

        return self.units.pooled(of_unit).values


def _single(at: Sample) -> Sample:
    if not isinstance(found := points(at), Sample):
        raise ValueError("Among is for posterior targets: give this one a sample.")
    return found


class MarginalDensity(LinearTarget):
    """The density of Z at `at`, or its probability for counts and censored ranges.

    At a `SelectedSample` it is the density among the units that are seen, which is a ratio.
    """

    at: Sample
    label = "f(z)"
    limits: ClassVar = (0.0, math.inf)

    def __init__(self, at: Sample):
        self.at = _single(at)

    def _values(self, priors: PriorClass) -> Values:
        return jnp.exp(log_marginal(self.at, priors))

    def _terms(self, priors: PriorClass) -> Terms:
        if self.at.selection() is None:
            return super()._terms(priors)
        return Terms(self._values(priors), log_seen(self.at, priors))


class SelectionProbability(LinearTarget):
    """The share of all units that are seen, under the selection and at the noise of `at`."""

    at: Sample
    label = "P(seen)"

    def __init__(self, at: Sample):
        self.at = _single(at)
        if at.selection() is None:
            raise ValueError(f"at must be a SelectedSample; got {type(at).__name__}.")
        # Only the selection and the noise matter, so a whole data set makes one target.
        self.at = at.template.replace(noise=at.common_noise())

    def is_valid(self) -> Numbers:
        return np.ones(self.shape, bool)

    def arguments(self) -> dict[str, Numbers]:
        return {name: a for name, a in super().arguments().items() if name != "z"}

    def _values(self, priors: PriorClass) -> Values:
        return jnp.exp(log_seen(self.at, priors))


class PriorDensity(LinearTarget):
    """The prior's density at `mu`. The class must have no point masses."""

    mu: Numbers
    label = "g(μ)"
    limits: ClassVar = (0.0, math.inf)
    needs_density: ClassVar[bool] = True

    def __init__(self, mu: Any):
        self.mu = as_floats(mu, "mu")

    def _rules(self) -> list[Condition]:
        return [finite("mu", self.mu)]

    def _values(self, priors: PriorClass) -> Values:
        return jnp.exp(priors.components().log_density(column(self.mu)))


class PriorProbability(LinearTarget):
    """P(lower ≤ μ ≤ upper). Both ends are closed, so an atom on either counts."""

    lower: Numbers
    upper: Numbers
    limits: ClassVar = (0.0, 1.0)

    def __init__(self, lower: Any = -math.inf, upper: Any = math.inf):
        self.lower, self.upper = as_floats(lower, "lower"), as_floats(upper, "upper")

    @property
    def label(self) -> str:
        return f"P({event('μ', self.lower, self.upper)})"

    def _rules(self) -> list[Condition]:
        return interval_rules(self.lower, self.upper)

    def _values(self, priors: PriorClass) -> Values:
        lower, upper = column(self.lower), column(self.upper)
        return jnp.exp(priors.components().log_probability(lower, upper, priors.slack()))


class PriorExpectation(LinearTarget):
    """E h(μ), for a JAX function `h` of one number. See `PosteriorExpectation`."""

    h: Callable = eqx.field(static=True)
    # A flattened target needs one array, to carry its length.
    _anchor: Numbers = eqx.field(repr=False)
    label = "E[h(μ)]"

    def __init__(self, h: Callable):
        self.h, self._anchor = pinned(h, "h", "μ"), as_floats(0.0, "anchor")

    def arguments(self) -> dict[str, Numbers]:
        return {}

    def _values(self, priors: PriorClass) -> Values:
        return priors.components().expect(elementwise(self.h))
