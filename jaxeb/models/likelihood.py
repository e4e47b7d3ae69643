"""Likelihoods as functions of μ, and the registry that finds a sample's."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxeb.kernels.special import Tail, log_between_tails
from jaxeb.priors.distribution import Values
from jaxeb.samples import Sample

Registered = TypeVar("Registered", bound=type)

_LIKELIHOODS: dict[type, Any] = {}


class Observation(eqx.Module):
    """What is known of each unit, as a function of its μ."""

    log_concave: ClassVar[bool] = False
    """If so, quadrature finds the one peak by itself and needs no landmarks."""

    @abc.abstractmethod
    def log_density(self, mu: Values) -> Values: ...

    @abc.abstractmethod
    def landmarks(self) -> Values:
        """Values of μ, along a new first axis, between which the functions here are smooth."""


class Likelihood(Observation):
    """The law of Z given μ, at fixed float64 `z` and `noise`."""

    z: Values
    noise: Values
    log_concave: ClassVar[bool] = True
    faintest: ClassVar[float] = 0.0
    """Probabilities below this cannot be told from 0."""

    @classmethod
    def of(cls, sample: Any) -> Self:
        return cls(sample.z, sample.noise, **sample.settings())

    @abc.abstractmethod
    def tail(self, mu: Values) -> Tail:
        """P(Z ≤ z | μ) or P(Z > z | μ), for a `z` at which neither is certain."""

    def cdf(self, mu: Values) -> Values:
        return self.tail(mu).cdf()

    def fall(self) -> Values:
        """Landmarks for integrating `tail` over μ."""
        return self.landmarks()

    def certain(self) -> tuple[Bool[Array, "..."], Bool[Array, "..."]]:
        """Where Z ≤ z never holds, and where it always does."""
        return self.z == -jnp.inf, self.z == jnp.inf

    def uncertain_z(self) -> float:
        """A z at which `tail` is safe to compute."""
        return 0.0

    def at(self, z: Values) -> tuple[Self, Bool[Array, "..."], Bool[Array, "..."]]:
        """The likelihood at any real or infinite `z`, made safe where Z ≤ z is certain."""
        never, always = dataclasses.replace(self, z=z).certain()
        safe = jnp.where(never | always, self.uncertain_z(), z)
        return dataclasses.replace(self, z=safe), never, always


class RangeEvent(Observation):
    """The event lower < Z ≤ upper."""

    likelihood: Likelihood
    lower: Values
    upper: Values

    def log_density(self, mu: Values) -> Values:
        return self.log_mass(lambda likelihood: likelihood.tail(mu))

    def landmarks(self) -> Values:
        return _together(*(self.likelihood.at(end)[0].fall() for end in (self.lower, self.upper)))

    def log_mass(self, tail_of: Callable[[Likelihood], Tail]) -> Values:
        def tail(end: Values) -> Tail:
            likelihood, never, always = self.likelihood.at(end)
            log_mass, is_lower = tail_of(likelihood)
            certain = never | always
            return Tail(jnp.where(certain, -jnp.inf, log_mass), jnp.where(certain, never, is_lower))

        return log_between_tails(tail(self.lower), tail(self.upper))


class Censored(Observation):
    """The value of Z where it is `exact`, and otherwise its range."""

    range: RangeEvent
    exact: Bool[Array, "..."]

    def log_density(self, mu: Values) -> Values:
        exact = self.range.likelihood.log_density(mu)
        return jnp.where(self.exact, exact, self.range.log_density(mu))

    def landmarks(self) -> Values:
        return self.range.landmarks()


def likelihood_of(family: type[Sample]) -> Callable[[Registered], Registered]:
    def register(likelihood: Registered) -> Registered:
        _LIKELIHOODS[family] = likelihood
        return likelihood

    return register


def likelihood_type(sample: Sample) -> type[Likelihood]:
    for family in type(sample.plain()).__mro__:
        if family in _LIKELIHOODS:
            return _LIKELIHOODS[family]
    raise ValueError(f"No likelihood is registered for {type(sample.plain()).__name__}.")


def as_columns(arrays: Any, ndim: int) -> Any:
    """Float arrays of `ndim` axes and a last one, to broadcast against the components."""
    return jax.tree.map(lambda x: jnp.array(x, float, ndmin=ndim)[..., None], arrays)


def likelihood_at(sample: Sample) -> Likelihood:
    """The likelihood of each unit's z, as if it were exact."""
    plain = sample.plain().replace(counts=None, covariates=None, clusters=None)
    return likelihood_type(sample).of(as_columns(plain, len(sample.shape)))


def observation_of(sample: Sample) -> Observation:
    """Selection leaves this as it is: given z, it says nothing more about μ."""
    likelihood, ranges = likelihood_at(sample), sample.ranges()
    if ranges is None:
        return likelihood
    lower, upper = as_columns(ranges, len(sample.shape))
    ends = map(jnp.asarray, sample.cuts_around(lower, upper))
    return Censored(RangeEvent(likelihood, *ends), lower == upper)


def _together(*landmarks: Values) -> Values:
    rows = jnp.broadcast_shapes(*(marks.shape[1:] for marks in landmarks))
    return jnp.concatenate([jnp.broadcast_to(m, (len(m), *rows)) for m in landmarks])
