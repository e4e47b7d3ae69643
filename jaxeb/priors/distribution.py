"""Batches of laws for μ: the components of a class, or their posteriors."""

import abc
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxeb.kernels import logspace
from jaxeb.kernels.quadrature import Quadrature, peak_quadrature
from jaxeb.kernels.special import Tail

Values = Float[Array, "..."]
Function = Callable[[Values], Values]


class Distribution(eqx.Module):
    """Laws of one family. Every method is elementwise, and broadcasts with the parameters."""

    @abc.abstractmethod
    def mean(self) -> Values: ...

    @abc.abstractmethod
    def variance(self) -> Values: ...

    @abc.abstractmethod
    def expect(self, h: Function) -> Values:
        """E h(μ), for an elementwise `h`."""

    def moment(self, order: Array) -> Values:
        return self.expect(lambda mu: mu**order)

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


class Continuous(Distribution):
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

    def expect(self, h: Function) -> Values:
        rule = self.quadrature()
        return (rule.weights * h(rule.nodes)).sum(0)

    def log_between(self, lower: Values, upper: Values) -> Values:
        below_lower, above_lower = self._log_tails(lower)
        below_upper, above_upper = self._log_tails(upper)
        from_below = below_upper < above_lower
        return logspace.log_difference(
            jnp.where(from_below, below_upper, above_lower),
            jnp.where(from_below, below_lower, above_upper),
        )

    def quadrature(
        self,
        log_tilt: Function = jnp.zeros_like,
        between: tuple[Values, Values] | None = None,
    ) -> Quadrature:
        """A rule in μ for this density times e^log_tilt(μ), which should be log-concave."""

        def log_integrand(t: Values) -> Values:
            return self.log_coordinate_density(t) + log_tilt(self.from_coordinate(t))

        lower, upper = self.coordinate_range if between is None else map(self._end, between)
        rule = peak_quadrature(log_integrand, lower, upper)
        return rule._replace(nodes=self.from_coordinate(rule.nodes))

    def _end(self, x: Values) -> Values:
        t = jnp.where(jnp.isinf(x), x, self.to_coordinate(jnp.where(jnp.isinf(x), 0.0, x)))
        return jnp.clip(t, *self.coordinate_range)

    def _log_tails(self, x: Values) -> tuple[Values, Values]:
        infinite = jnp.isinf(x)
        tail = self.tail(jnp.where(infinite, 0.0, x))
        log_mass = jnp.where(infinite, -jnp.inf, tail.log_mass)
        return Tail(log_mass, jnp.where(infinite, x < 0, tail.is_lower)).logs()
