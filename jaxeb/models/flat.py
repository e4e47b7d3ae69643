"""Closed forms for uniform components, where the likelihood in μ is itself a known law."""

import abc
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeb.kernels import logspace
from jaxeb.kernels.quadrature import gauss_legendre, in_front, weigh
from jaxeb.kernels.special import Tail
from jaxeb.models.base import ComponentPair, Tilted
from jaxeb.models.likelihood import Likelihood
from jaxeb.priors.distribution import Values
from jaxeb.priors.uniform import Uniform

# Below these sizes a difference of tails cancels, and a short rule is exact instead.
_NARROW_SHARE_OF_TAIL = 0.05
_NARROW_SHARE_OF_SPREAD = 0.005
# The upper tail of a small count is exponential, so it reaches further.
_SPREADS = np.array([-8, -5, -2.5, 0, 2.5, 5, 8, 16, 36])


class InvertibleLikelihood(Likelihood):
    """A likelihood whose density and distribution function are both standard laws in μ."""

    @abc.abstractmethod
    def as_law(self) -> tuple[Any, Values]:
        """The law in μ to which the density is proportional, and the log of the factor."""

    @abc.abstractmethod
    def threshold(self) -> Any:
        """The law of T with P(Z ≤ z | μ) = P(T > μ).

        Its `stein_kernel` is the τ with E[(T - E T); T > x] = τ(x) · density(x).
        """

    def tail(self, mu: Values) -> Tail:
        return self.threshold().tail(mu).mirrored()

    def landmarks(self) -> Values:
        law = self.threshold()
        return law.mean() + in_front(_SPREADS, self.z.ndim) * jnp.sqrt(law.variance())


class Truncated(Tilted):
    """The posterior of a uniform component: the likelihood, cut to the component's ends."""

    def log_between(self, lower: Values, upper: Values) -> Values:
        part = Uniform(*(jnp.clip(x, self.prior.lower, self.prior.upper) for x in (lower, upper)))
        log_share = logspace.log(part.upper - part.lower) + self.prior.log_density(
            self.prior.mean()
        )
        return self._normalise(log_share + UniformPair(self.likelihood, part).log_marginal())


class UniformPair(ComponentPair):
    def posterior(self) -> Truncated:
        return Truncated(self.likelihood, self.prior)

    def log_marginal(self) -> Values:
        law, log_factor = self.likelihood.as_law()
        ends = self._ends()
        (below_lower, below_upper), (above_lower, above_upper) = law.tail(ends).logs()
        from_below = below_upper < above_lower
        big = jnp.where(from_below, below_upper, above_lower)
        small = jnp.where(from_below, below_lower, above_upper)
        narrow = small >= big + math.log1p(-_NARROW_SHARE_OF_TAIL)
        width = jnp.where(narrow, 1.0, ends[1] - ends[0])
        wide = logspace.log_difference(big, jnp.where(narrow, -jnp.inf, small)) - jnp.log(width)

        points, weights = (jnp.asarray(in_front(x, narrow.ndim)) for x in gauss_legendre(5))
        heights = self.likelihood.log_density(self.prior.from_coordinate(points))
        short = weigh(points, weights, heights).log_integral
        return jnp.where(narrow, short, wide + log_factor)

    def marginal_cdf(self) -> Values:
        # The mean of P(T > μ) over [l, u] is (E(T - l)₊ - E(T - u)₊) / (u - l).
        law, ends = self.likelihood.threshold(), self._ends()
        tail, density = law.tail(ends), jnp.exp(law.log_density(ends))
        width, gap = ends[1] - ends[0], law.mean() - ends
        narrow = width < _NARROW_SHARE_OF_SPREAD * jnp.sqrt(law.variance())

        mass = jnp.exp(tail.log_mass)
        curved = law.stein_kernel(ends) * density + gap * jnp.where(tail.is_lower, -mass, mass)
        straight = jnp.where(tail.is_lower[1], width, jnp.where(tail.is_lower[0], gap[0], 0.0))
        wide = (straight + (curved[0] - curved[1])) / jnp.where(narrow, 1.0, width)
        corrected_trapezoid = tail.survival().mean(0) + width * (density[1] - density[0]) / 12
        return jnp.where(narrow, corrected_trapezoid, wide)

    def _ends(self) -> Array:
        ends = jnp.stack(jnp.broadcast_arrays(self.prior.lower, self.prior.upper))
        return jnp.expand_dims(ends, range(1, 2 + self.likelihood.z.ndim - ends.ndim))
