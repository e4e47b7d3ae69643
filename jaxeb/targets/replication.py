"""What one study says about the sign of its effect, and about a repeat of it."""

import abc
from typing import Any, ClassVar

import jax.numpy as jnp
from jax.scipy.special import ndtri

from jaxeb.core.arrays import Condition, as_floats, positive
from jaxeb.families import FoldedNormalSample, NormalSample, StudentSample
from jaxeb.families.normal import NormalLikelihood
from jaxeb.kernels.logspace import TINY
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.models.base import pair_of
from jaxeb.priors import PriorClass
from jaxeb.priors.distribution import Distribution, Values
from jaxeb.samples import Sample
from jaxeb.targets.arguments import At, column, points, probability
from jaxeb.targets.posterior import PosteriorTarget


class SignAgreementProbability(PosteriorTarget):
    """P(μ has the sign of z | z). An effect of 0 has no sign; a z of 0 counts as positive."""

    label = "P(μ has the sign of z | z)"
    limits: ClassVar = (0.0, 1.0)

    def __init__(self, at: At):
        self.at = estimates(self, at, NormalSample, FoldedNormalSample, StudentSample)

    def _rules(self) -> list[Condition]:
        return _sign_rules(self.at)

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        negative = column(self.at.z) < 0
        lower, upper = jnp.where(negative, -jnp.inf, 0.0), jnp.where(negative, 0.0, jnp.inf)
        # A negative slack opens the ends.
        return jnp.exp(posterior.log_probability(lower, upper, -(priors.slack() + TINY)))


class FalseSignRate(SignAgreementProbability):
    """P(μ lacks the sign of z | z). `Among` the units of a list, the share of wrong signs in it."""

    label = "false sign rate"

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        negative = column(self.at.z) < 0
        lower, upper = jnp.where(negative, 0.0, -jnp.inf), jnp.where(negative, jnp.inf, 0.0)
        return jnp.exp(posterior.log_probability(lower, upper, priors.slack()))


class ReplicationTarget(PosteriorTarget):
    """The chance of an event for a new estimate Z′ ~ N(μ, se²), given z."""

    new_se: Numbers | None
    """None if each unit of a set keeps its own."""

    def __init__(self, at: At, se: Any):
        self.at = estimates(self, at, NormalSample, FoldedNormalSample)
        self.new_se = (
            None
            if se is None and self.sets
            else as_floats(at.plain().noise if se is None else se, "se")
        )

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        return self._chance(
            posterior, column(self.at.noise if self.new_se is None else self.new_se)
        )

    @abc.abstractmethod
    def _chance(self, posterior: Distribution, se: Values) -> Values: ...

    def _rules(self) -> list[Condition]:
        return [] if self.new_se is None else [positive("The new study's se", self.new_se)]


class ReplicationProbability(ReplicationTarget):
    """The chance that a new study is significant at two-sided level `alpha`, with the sign of z.

    Its standard error `se` is by default that of `at`.
    """

    alpha: Numbers
    label = "P(replication | z)"
    limits: ClassVar = (0.0, 1.0)

    def __init__(self, at: At, se: Any = None, alpha: Any = 0.05):
        super().__init__(at, se)
        self.alpha = as_floats(alpha, "alpha")

    def _rules(self) -> list[Condition]:
        return [*super()._rules(), probability("alpha", self.alpha), *_sign_rules(self.at)]

    def _chance(self, posterior: Distribution, se: Values) -> Values:
        negative, cut = column(self.at.z) < 0, critical_value(self.alpha) * se
        below = estimate_cdf(posterior, jnp.where(negative, -cut, cut), se)
        return jnp.where(negative, below, 1 - below)


class FutureCoverageProbability(ReplicationTarget):
    """The chance that a new study's confidence interval holds the present estimate z.

    Its standard error `se` is by default that of `at`.
    """

    confidence: Numbers
    label = "P(a new interval holds z | z)"
    limits: ClassVar = (0.0, 1.0)

    def __init__(self, at: At, se: Any = None, confidence: Any = 0.95):
        super().__init__(at, se)
        self.confidence = as_floats(confidence, "confidence")
        if self.sets or at.ranges() is not None:
            raise ValueError(
                "FutureCoverageProbability needs exact values of z, not censored ones or a set."
            )

    def _rules(self) -> list[Condition]:
        return [*super()._rules(), probability("confidence", self.confidence)]

    def _chance(self, posterior: Distribution, se: Values) -> Values:
        return estimate_within(
            posterior, column(self.at.z), critical_value(1 - self.confidence), se
        )


class PosteriorPower(ReplicationTarget):
    """E[power | z]: the chance that a new study is significant, in either direction.

    With the default `se`, that of `at`, it estimates the power that the study itself had.
    """

    alpha: Numbers
    label = "E[power | z]"
    limits: ClassVar = (0.0, 1.0)

    def __init__(self, at: At, se: Any = None, alpha: Any = 0.05):
        super().__init__(at, se)
        self.alpha = as_floats(alpha, "alpha")

    def _rules(self) -> list[Condition]:
        return [*super()._rules(), probability("alpha", self.alpha)]

    def _chance(self, posterior: Distribution, se: Values) -> Values:
        return 1 - estimate_within(posterior, jnp.zeros(()), critical_value(self.alpha), se)


def critical_value(alpha: Numbers) -> Values:
    """Of a two-sided z-test, as a column."""
    return -ndtri(column(alpha) / 2)


def estimate_cdf(law: Distribution, x: Values, se: Values) -> Values:
    """P(Z′ ≤ x), where Z′ ~ N(μ, se²) and μ has this law."""
    return jnp.clip(pair_of(NormalLikelihood(x, se), law).marginal_cdf(), 0.0, 1.0)


def estimate_within(law: Distribution, centre: Values, errors: Values, se: Values) -> Values:
    """The chance that Z′ is within so many standard errors of `centre`."""
    return estimate_cdf(law, centre + errors * se, se) - estimate_cdf(law, centre - errors * se, se)


def estimates(target: PosteriorTarget, at: At, *families: type[Sample]) -> At:
    at = points(at)
    if not isinstance(at.plain(), families):
        names = " or ".join(family.__name__ for family in families)
        raise ValueError(
            f"{type(target).__name__} is for a {names}; got a {type(at.plain()).__name__}."
        )
    return at


def _sign_rules(at: At) -> list[Condition]:
    ranges = at.ranges()
    if ranges is None or at.folded:
        return []
    wording = "lie on one side of 0, so that z has a sign"
    return [Condition("The censored ranges", wording, lambda a, b: (a >= 0) | (b < 0), ranges)]
