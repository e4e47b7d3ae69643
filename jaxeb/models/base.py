"""The pairing of a likelihood with prior components.

A family works with every prior class by quadrature; `@closed_form` replaces that for a pair where a
formula exists.
"""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import ArrayLike, Bool, Float

from jaxeb.kernels.quadrature import Quadrature
from jaxeb.kernels.special import Tail
from jaxeb.models.likelihood import Censored, Likelihood, Observation, RangeEvent, Registered
from jaxeb.priors.composite import Composite, Joined
from jaxeb.priors.discrete import PointMass
from jaxeb.priors.distribution import Distribution, Function, Integrable, Limits, Values

_PAIRS: dict[tuple[type, type], type] = {}


class ComponentPair(eqx.Module):
    """A likelihood with a batch of prior components, integrated numerically."""

    likelihood: Any
    prior: Any

    def log_marginal(self) -> Values:
        return _joint_rule(self.likelihood, self.prior).log_integral

    def posterior(self) -> Distribution:
        return Tilted(self.likelihood, self.prior)

    def marginal_cdf(self) -> Values:
        def log_cdf(mu: Values) -> Values:
            return self.likelihood.tail(mu).logs()[0]

        return jnp.exp(self.prior.tilted_rule(log_cdf, None, [self.likelihood.fall()]).log_integral)


class Tilted(Integrable):
    """The posterior of a pair that is not conjugate."""

    likelihood: Any
    prior: Any

    def rule(self, between: Limits | None = None) -> Quadrature:
        return _joint_rule(self.likelihood, self.prior, between)

    def tilted_rule(
        self, log_tilt: Function, between: Limits | None, landmarks: list
    ) -> Quadrature:
        """As for a prior component, so that a posterior can be paired with a new observation."""
        own = [] if self.likelihood.log_concave else [self.likelihood.landmarks()]
        rule = self.prior.tilted_rule(
            lambda mu: log_tilt(mu) + self.likelihood.log_density(mu), between, landmarks + own
        )
        return rule._replace(log_integral=self._normalise(rule.log_integral))

    def mean(self) -> Values:
        return self.rule().mean_of(lambda mu: mu)

    def variance(self) -> Values:
        rule = self.rule()
        return rule.mean_of(lambda mu: (mu - rule.mean_of(lambda x: x)) ** 2)

    def atoms(self) -> tuple[Bool[ArrayLike, "..."], Float[ArrayLike, "..."]]:
        return self.prior.atoms()

    def log_density(self, x: Values) -> Values:
        log_prior = self.prior.log_density(x)
        inside = jnp.where(log_prior == -jnp.inf, self.prior.mean(), x)
        joint = log_prior + self.likelihood.log_density(inside)
        # At an end of the support, a pole of the prior can meet a zero of the likelihood.
        joint = jnp.where(jnp.isnan(joint) & jnp.isposinf(log_prior), -jnp.inf, joint)
        return self._normalise(joint)

    def log_between(self, lower: Values, upper: Values) -> Values:
        return self._normalise(self.rule((lower, upper)).log_integral)

    def _normalise(self, log_joint: Values) -> Values:
        total = pair_of(self.likelihood, self.prior).log_marginal()
        return log_joint - jnp.where(total == -jnp.inf, 0.0, total)


class ClosedPair(ComponentPair):
    """A pair whose marginal has a formula for its tails."""

    @abc.abstractmethod
    def marginal_tail(self) -> Tail: ...

    def marginal_cdf(self) -> Values:
        return self.marginal_tail().cdf()


class PointPair(ComponentPair):
    def log_marginal(self) -> Values:
        return self.likelihood.log_density(self.prior.location)

    def posterior(self) -> Distribution:
        return self.prior

    def marginal_cdf(self) -> Values:
        return self.likelihood.cdf(self.prior.location)


class CompositePair(ComponentPair):
    def log_marginal(self) -> Values:
        return self.prior.each(lambda law: pair_of(self.likelihood, law).log_marginal())

    def posterior(self) -> Distribution:
        parts = (pair_of(self.likelihood, law).posterior() for law in self.prior.parts)
        return Joined(tuple(parts), self.prior.sizes)

    def marginal_cdf(self) -> Values:
        return self.prior.each(lambda law: pair_of(self.likelihood, law).marginal_cdf())


class RangePair(ComponentPair):
    def log_marginal(self) -> Values:
        closed: Any = type(pair_of(self.likelihood.likelihood, self.prior))
        if not issubclass(closed, ClosedPair):
            return super().log_marginal()
        return self.likelihood.log_mass(lambda end: closed(end, self.prior).marginal_tail())


class CensoredPair(ComponentPair):
    def log_marginal(self) -> Values:
        exact, event = self.likelihood.exact, self.likelihood.range
        if not isinstance(pair_of(event.likelihood, self.prior), ClosedPair):
            return super().log_marginal()
        at, within = (pair_of(x, self.prior).log_marginal() for x in (event.likelihood, event))
        return jnp.where(exact, at, within)


def closed_form(
    likelihood: type[Likelihood], prior: type[Distribution]
) -> Callable[[Registered], Registered]:
    def register(pair: Registered) -> Registered:
        _PAIRS[likelihood, prior] = pair
        return pair

    return register


def pair_of(observation: Observation, prior: Distribution) -> ComponentPair:
    """Closed forms go by exact type, because a subclass may change the law."""
    if isinstance(prior, Composite):
        return CompositePair(observation, prior)
    if isinstance(prior, PointMass):
        return PointPair(observation, prior)
    fallback = {RangeEvent: RangePair, Censored: CensoredPair}.get(type(observation), ComponentPair)
    return _PAIRS.get((type(observation), type(prior)), fallback)(observation, prior)


def _joint_rule(observation: Observation, prior: Any, between: Limits | None = None) -> Quadrature:
    landmarks = [] if observation.log_concave else [observation.landmarks()]
    return prior.tilted_rule(observation.log_density, between, landmarks)
