"""Batches of laws for μ: the components of a class, or their posteriors."""

import abc
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxeb.kernels.quadrature import (
    Quadrature,
    panel_quadrature,
    peak_landmarks,
    peak_quadrature,
    rough_points,
    weigh,
)
from jaxeb.kernels.special import Tail, log_between_tails

Values = Float[Array, "..."]
Function = Callable[[Values], Values]
Limits = tuple[Values, Values]

_BREAKS = 4


class Distribution(eqx.Module):
    """Laws of one family. Every method is elementwise, and broadcasts with the parameters."""

    @abc.abstractmethod
    def mean(self) -> Values: ...

    @abc.abstractmethod
    def variance(self) -> Values: ...

    @abc.abstractmethod
    def moment(self, order: Array) -> Values: ...

    @abc.abstractmethod
    def expect(self, h: Function) -> Values:
        """E h(μ), for an elementwise `h`."""

    def atoms(self) -> tuple[Bool[ArrayLike, "..."], Float[ArrayLike, "..."]]:
        """Which laws are point masses, and where those lie."""
        return False, 0.0

    @abc.abstractmethod
    def log_density(self, x: Values) -> Values:
        """Finite or -inf, but meaningless, for a point mass."""

    @abc.abstractmethod
    def log_between(self, lower: Values, upper: Values) -> Values:
        """`log_probability` for the laws that are not point masses."""

    def log_probability(self, lower: Values, upper: Values, slack: ArrayLike = 0.0) -> Values:
        """log P(lower ≤ μ ≤ upper). An atom within `slack` of an end is on it."""
        is_atom, location = self.atoms()
        inside = (lower - slack <= location) & (location <= upper + slack)
        return jnp.where(is_atom, jnp.where(inside, 0.0, -jnp.inf), self.log_between(lower, upper))

    def cdf(self, x: Values) -> Values:
        return jnp.exp(self.log_probability(jnp.array(-jnp.inf), x))

    def moved(self, shift: Values, scale: Values) -> "Distribution":
        """The laws of shift + scale · μ, for the components of a default class."""
        raise NotImplementedError

    def odds_scaled(self, factor: Values) -> "Distribution":
        """The laws of the chance with `factor` times the odds of μ, for points."""
        raise NotImplementedError

    def reflected(self) -> "Distribution":
        """The laws of −μ, for the components of a class."""
        raise NotImplementedError


class Integrable(Distribution):
    """Laws whose expectations come from a quadrature rule."""

    @abc.abstractmethod
    def rule(self, between: Limits | None = None) -> Quadrature:
        """Nodes in μ for this law, or its part between two ends, up to a constant factor."""

    def moment(self, order: Array) -> Values:
        return self.rule().mean_of(lambda mu: mu**order)

    def expect(self, h: Function) -> Values:
        """Panels meet at 0 and where `h` is roughest, so a few jumps and kinks cost no accuracy."""
        mean, variance = jax.lax.stop_gradient((self.mean(), self.variance()))
        reach = 10 * jnp.sqrt(variance)
        rough = rough_points(h, jnp.nanmin(mean - reach), jnp.nanmax(mean + reach), _BREAKS)
        cuts = jnp.sort(jnp.append(rough, np.array([-np.inf, 0, np.inf])))
        cuts = cuts.reshape(-1, *(1,) * max(mean.ndim, reach.ndim))
        panels = self.rule((cuts[:-1], cuts[1:]))
        # An empty panel's nodes may lie where h is undefined.
        means = panels.mean_of(lambda mu: h(jnp.where(panels.weights == 0, mean, mu)))
        return weigh(means, jnp.ones(()), panels.log_integral).mean_of(lambda x: x)


class Continuous(Integrable):
    """A family that can be integrated against any likelihood.

    It maps a coordinate t to μ, such that its density in t is smooth and single-peaked.
    """

    coordinate_range: ClassVar[tuple[float, float]] = (-1e6, 1e6)

    @abc.abstractmethod
    def from_coordinate(self, t: Values) -> Values: ...

    @abc.abstractmethod
    def to_coordinate(self, x: Values) -> Values:
        """For any finite `x`; infinite outside the support."""

    @abc.abstractmethod
    def log_coordinate_density(self, t: Values) -> Values: ...

    @abc.abstractmethod
    def tail(self, x: Values) -> Tail:
        """For any finite `x`."""

    def rule(self, between: Limits | None = None) -> Quadrature:
        return self.tilted_rule(jnp.zeros_like, between, [])

    def log_between(self, lower: Values, upper: Values) -> Values:
        return log_between_tails(self._any_tail(lower), self._any_tail(upper))

    def reflected(self) -> "Continuous":
        return Reflected(self)

    def tilted_rule(
        self, log_tilt: Function, between: Limits | None, landmarks: list
    ) -> Quadrature:
        """A rule in μ for this density times e^log_tilt(μ): log-concave, or with landmarks."""

        def log_integrand(t: Values) -> Values:
            return self.log_coordinate_density(t) + log_tilt(self.from_coordinate(t))

        lower, upper = self.coordinate_ends(between)
        if landmarks:
            own = peak_landmarks(self.log_coordinate_density, *self.coordinate_range)
            marks = [self.to_coordinate(jax.lax.stop_gradient(each)) for each in landmarks]
            rule = panel_quadrature(log_integrand, lower, upper, [own, *marks])
        else:
            rule = peak_quadrature(log_integrand, lower, upper)
        return rule._replace(nodes=self.from_coordinate(rule.nodes))

    def coordinate_ends(self, between: Limits | None) -> list[Values]:
        def end(x: Values) -> Values:
            t = jnp.where(jnp.isinf(x), x, self.to_coordinate(jnp.where(jnp.isinf(x), 0.0, x)))
            return jnp.clip(t, *self.coordinate_range)

        return [jnp.asarray(t) for t in (map(end, between) if between else self.coordinate_range)]

    def _any_tail(self, x: Values) -> Tail:
        infinite = jnp.isinf(x)
        tail = self.tail(jnp.where(infinite, 0.0, x))
        log_mass = jnp.where(infinite, -jnp.inf, tail.log_mass)
        return Tail(log_mass, jnp.where(infinite, x < 0, tail.is_lower))


class Reflected(Continuous):
    """The law of −μ, for a family with no negative values that cannot hold its own mirror image."""

    law: Continuous
    coordinate_range: ClassVar[tuple[float, float]] = (-200.0, 1e6)

    def mean(self) -> Values:
        return -self.law.mean()

    def variance(self) -> Values:
        return self.law.variance()

    def log_density(self, x: Values) -> Values:
        # At 0 the law itself has the density: counted twice, a symmetric mixture would spike.
        return jnp.where(x == 0, -jnp.inf, self.law.log_density(-x))

    def tail(self, x: Values) -> Tail:
        return self.law.tail(-x).mirrored()

    def from_coordinate(self, t: Values) -> Values:
        return -self.law.from_coordinate(-t)

    def to_coordinate(self, x: Values) -> Values:
        return -self.law.to_coordinate(-x)

    def log_coordinate_density(self, t: Values) -> Values:
        return self.law.log_coordinate_density(-t)

    def reflected(self) -> Continuous:
        return self.law
