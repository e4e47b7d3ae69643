"""Targets of the posterior, and the plain ones that are ratios of linear functions of a prior."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp

from jaxeb.core.arrays import Condition, as_floats, as_numbers, finite, whole
from jaxeb.core.functions import pinned
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.models.limits import component_posteriors
from jaxeb.priors import PriorClass
from jaxeb.priors.combined import symmetrised
from jaxeb.priors.distribution import Distribution, Values
from jaxeb.targets.among import Among, Pooled
from jaxeb.targets.arguments import (
    At,
    column,
    elementwise,
    event,
    interval_rules,
    points,
)
from jaxeb.targets.base import Target
from jaxeb.targets.units import Terms

# The Gauss–Hermite rule behind normal moments is exact up to here.
_HIGHEST_MOMENT = 63


class PosteriorTarget(Target):
    """A feature of the law of μ given Z = z, at each unit of the sample `at`, or `Among` them."""

    at: Any

    def _oriented(self, priors: PriorClass) -> PriorClass:
        return symmetrised(priors) if self.at.folded else priors

    def _posterior(self, priors: PriorClass) -> tuple[Distribution, Values]:
        """Each component's posterior, and the log marginal that weighs it."""
        if isinstance(self.at, Among):
            posterior = Pooled(self.at, priors)
            return posterior, posterior.terms(lambda _: 0.0).log_weights
        return component_posteriors(self.at, priors)

    def _terms(self, priors: PriorClass) -> Terms:
        posterior, log_weights = self._posterior(priors)
        values = self._values(posterior, priors)
        return Terms(jnp.where(log_weights == -jnp.inf, 0.0, values), log_weights)

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        raise ValueError(
            f"{type(self).__name__} is not a ratio of linear functions of the prior, so it has "
            "no confidence interval of its own. Call it on a prior for a plug-in estimate."
        )


class PosteriorMean(PosteriorTarget):
    """E[μ | z]."""

    label = "E[μ | z]"
    moves_with_mu: ClassVar[bool] = True

    def __init__(self, at: At):
        self.at = points(at)

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        return posterior.mean()


class PosteriorProbability(PosteriorTarget):
    """P(lower ≤ μ ≤ upper | z). Both ends are closed, so an atom on either counts."""

    lower: Numbers
    upper: Numbers
    limits: ClassVar = (0.0, 1.0)

    def __init__(self, at: At, lower: Any = -math.inf, upper: Any = math.inf):
        self.at = points(at)
        self.lower, self.upper = as_floats(lower, "lower"), as_floats(upper, "upper")

    @property
    def label(self) -> str:
        return f"P({event('μ', self.lower, self.upper)} | z)"

    def _rules(self) -> list[Condition]:
        return interval_rules(self.lower, self.upper)

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        lower, upper = column(self.lower), column(self.upper)
        return jnp.exp(posterior.log_probability(lower, upper, priors.slack()))


class PosteriorExpectation(PosteriorTarget):
    """E[h(μ) | z], for a JAX function `h` of one number.

    Components with a density are integrated numerically, which allows `h` a jump or kink at 0
    and at up to four other points. For an indicator, `PosteriorProbability` is exact and faster.
    """

    h: Callable = eqx.field(static=True)
    label = "E[h(μ) | z]"

    def __init__(self, at: At, h: Callable):
        self.at, self.h = points(at), pinned(h, "h", "μ")

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        return posterior.expect(elementwise(self.h))


class PosteriorMoment(PosteriorTarget):
    """E[μ^m | z], for a whole number `m`."""

    m: Numbers
    label = "E[μ^m | z]"

    def __init__(self, at: At, m: Any):
        self.at, self.m = points(at), as_numbers(m, "m")

    def _rules(self) -> list[Condition]:
        wording = f"lie between 0 and {_HIGHEST_MOMENT}"
        in_range = Condition("m", wording, lambda m: (m >= 0) & (m <= _HIGHEST_MOMENT), (self.m,))
        return [in_range, whole("m", self.m)]

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        return posterior.moment(jnp.asarray(self.m, int)[:, None])


class PosteriorDensity(PosteriorTarget):
    """The density of μ given z, at `mu`. The class must have no point masses."""

    mu: Numbers
    label = "p(μ | z)"
    limits: ClassVar = (0.0, math.inf)
    needs_density: ClassVar[bool] = True

    def __init__(self, at: At, mu: Any):
        self.at, self.mu = points(at), as_floats(mu, "mu")

    def _rules(self) -> list[Condition]:
        return [finite("mu", self.mu)]

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        return jnp.exp(posterior.log_density(column(self.mu)))


class LocalFalseDiscoveryRate(PosteriorTarget):
    """P(μ = 0 | z). It is 0 unless the prior has a point mass at 0."""

    label = "P(μ = 0 | z)"
    limits: ClassVar = (0.0, 1.0)

    def __init__(self, at: At):
        self.at = points(at)

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        is_atom, location = posterior.atoms()
        return jnp.where(is_atom & (jnp.abs(location) <= priors.slack()), 1.0, 0.0)
