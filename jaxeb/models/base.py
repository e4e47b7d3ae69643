"""Likelihoods, their pairing with prior components, and the registry of both.

A new family subclasses `Likelihood` and names its sample with `@likelihood_of`. It then works with
every prior class by quadrature; `@closed_form` replaces that for a pair where a formula exists.
"""

import abc
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxeb.kernels.quadrature import Quadrature, in_front
from jaxeb.priors.discrete import Point
from jaxeb.priors.distribution import Distribution, Ends, Integrable, Values
from jaxeb.samples import Sample

Registered = TypeVar("Registered", bound=type)

_LIKELIHOODS: dict[type, type] = {}
_PAIRS: dict[tuple[type, type], type] = {}

# P(Z ≤ z | μ) is 1 or 0, to rounding, this many spreads from the middle of its fall.
_SPREADS = np.array([-36.0, 0.0, 36.0])


class Likelihood(eqx.Module):
    """The law of Z given μ, at fixed float64 `z` and `noise`. It should be log-concave in μ."""

    z: Values
    noise: Values

    @abc.abstractmethod
    def log_density(self, mu: Values) -> Values: ...

    @abc.abstractmethod
    def cdf(self, mu: Values) -> Values:
        """P(Z ≤ z | μ), for a `z` at which it is not certain."""

    @abc.abstractmethod
    def fall(self) -> tuple[Values, Values]:
        """Roughly the μ at which `cdf` falls from 1 to 0, and the spread of that fall."""

    @abc.abstractmethod
    def certain(self) -> tuple[Bool[Array, "..."], Bool[Array, "..."]]:
        """Where Z ≤ z never holds, and where it always does. Neither may be so at z = 0."""


class Pair(eqx.Module):
    """A likelihood with a batch of prior components, integrated numerically."""

    likelihood: Any
    prior: Any

    def log_marginal(self) -> Values:
        return self.prior.tilted_rule(self.likelihood.log_density).log_integral

    def posterior(self) -> Distribution:
        return Tilted(self.likelihood, self.prior)

    def marginal_cdf(self) -> Values:
        # Either factor may be far the narrower, so integrate only across the likelihood's fall.
        middle, spread = jax.lax.stop_gradient(self.likelihood.fall())
        cuts = middle + in_front(_SPREADS, max(middle.ndim, spread.ndim)) * spread
        rule = self.prior.rule((cuts[:-1], cuts[1:]))
        pieces = jnp.exp(rule.log_integral) * rule.mean_of(self.likelihood.cdf)
        is_atom, _ = self.prior.atoms()
        spread_out = self.prior.cdf(cuts[0]) + pieces.sum(0)
        return jnp.where(is_atom, self.likelihood.cdf(self.prior.mean()), spread_out)


class Tilted(Integrable):
    """The posterior of a pair that is not conjugate."""

    likelihood: Likelihood
    prior: Any

    def rule(self, between: Ends | None = None) -> Quadrature:
        return self.prior.tilted_rule(self.likelihood.log_density, between)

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


def likelihood_of(family: type[Sample]) -> Callable[[Registered], Registered]:
    def register(likelihood: Registered) -> Registered:
        _LIKELIHOODS[family] = likelihood
        return likelihood

    return register


def closed_form(
    likelihood: type[Likelihood], prior: type[Distribution]
) -> Callable[[Registered], Registered]:
    def register(pair: Registered) -> Registered:
        _PAIRS[likelihood, prior] = pair
        return pair

    return register


def likelihood_type(sample: Sample) -> type[Likelihood]:
    for family in type(sample).__mro__:
        if family in _LIKELIHOODS:
            return _LIKELIHOODS[family]
    raise ValueError(f"No likelihood is registered for {type(sample).__name__}.")


def pair_of(likelihood: Likelihood, prior: Distribution) -> Pair:
    """Closed forms go by exact type, because a subclass may change the law."""
    fallback = PointPair if isinstance(prior, Point) else Pair
    return _PAIRS.get((type(likelihood), type(prior)), fallback)(likelihood, prior)


class PointPair(Pair):
    def log_marginal(self) -> Values:
        return self.likelihood.log_density(self.prior.location)

    def posterior(self) -> Distribution:
        return self.prior

    def marginal_cdf(self) -> Values:
        return self.likelihood.cdf(self.prior.location)
