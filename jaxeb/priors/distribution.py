"""Batches of laws for μ: the components of a class, or their posteriors."""

import abc
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxeb.kernels import logspace
from jaxeb.kernels.quadrature import Quadrature, peak_quadrature, rough_points, weigh
from jaxeb.kernels.special import Tail

Values = Float[Array, "..."]
Function = Callable[[Values], Values]
Ends = tuple[Values, Values]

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


class Integrable(Distribution):
    """Laws whose expectations come from a quadrature rule."""

    @abc.abstractmethod
    def rule(self, between: Ends | None = None) -> Quadrature:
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

    def rule(self, between: Ends | None = None) -> Quadrature:
        return self.tilted_rule(jnp.zeros_like, between)

    def log_between(self, lower: Values, upper: Values) -> Values:
        below_lower, above_lower = self._log_tails(lower)
        below_upper, above_upper = self._log_tails(upper)
        from_below = below_upper < above_lower
        return logspace.log_difference(
            jnp.where(from_below, below_upper, above_lower),
            jnp.where(from_below, below_lower, above_upper),
        )

    def tilted_rule(self, log_tilt: Function, between: Ends | None = None) -> Quadrature:
        """A rule in μ for this density times e^log_tilt(μ), which should be log-concave."""

        def log_integrand(t: Values) -> Values:
            return self.log_coordinate_density(t) + log_tilt(self.from_coordinate(t))

        rule = peak_quadrature(log_integrand, *self.coordinate_ends(between))
        return rule._replace(nodes=self.from_coordinate(rule.nodes))

    def coordinate_ends(self, between: Ends | None) -> list[Values]:
        def end(x: Values) -> Values:
            t = jnp.where(jnp.isinf(x), x, self.to_coordinate(jnp.where(jnp.isinf(x), 0.0, x)))
            return jnp.clip(t, *self.coordinate_range)

        return [jnp.asarray(t) for t in (map(end, between) if between else self.coordinate_range)]

    def _log_tails(self, x: Values) -> tuple[Values, Values]:
        infinite = jnp.isinf(x)
        tail = self.tail(jnp.where(infinite, 0.0, x))
        log_mass = jnp.where(infinite, -jnp.inf, tail.log_mass)
        return Tail(log_mass, jnp.where(infinite, x < 0, tail.is_lower)).logs()
