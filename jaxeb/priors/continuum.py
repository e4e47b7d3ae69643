"""The class of all priors, for which a grid is a means of solving and no assumption."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxeb.core.checks import require
from jaxeb.kernels.staging.tracing import concrete
from jaxeb.priors.base import spans
from jaxeb.priors.discrete import DiscretePriors, PointMass
from jaxeb.priors.distribution import Function, Values

# Where h is sampled across a gap. The outermost places see a jump that lies on a grid point.
_ACROSS = np.linspace(1e-9, 1 - 1e-9, 16)


class AllPriors(DiscretePriors):
    """Every prior on [`lowest`, `highest`]. Make one with `default_priors`.

    Fits use the points `support`. Intervals let each point stand for all μ up to its neighbours,
    and the two outermost for all μ beyond them.
    """

    lowest: float = eqx.field(static=True)
    highest: float = eqx.field(static=True)

    def __init__(self, support: Any, lowest: float, highest: float):
        super().__init__(support)
        self.lowest, self.highest = float(lowest), float(highest)
        if (known := concrete(self.support)) is not None:
            require(np.diff(known, prepend=-np.inf) > 0, known, "support", "increase strictly")

    def continuum(self) -> "AllPriors":
        return self

    def describe(self) -> str:
        return f"all priors (solved on {self.size} points{spans(μ=self.support)})"


class Stretch(PointMass):
    """A point that stands for all μ strictly between its neighbours.

    A μ in a gap gives nearly the data of a mix of the gap's ends. Each feature here is such that
    the mix's is at least that μ's if `side` is 1, and at most if it is -1.
    """

    left: Values
    right: Values
    side: int = eqx.field(static=True)

    def variance(self) -> Values:
        return min(self.side, 0) * ((self._neighbours() - self.location) ** 2).max(0) / 4

    def atoms(self) -> tuple[bool, Array]:
        # Only a point mass at 0 is ever asked for by name.
        holds_zero = (self.left < 0) & (self.right > 0)
        return self.side > 0, jnp.where(holds_zero, 0.0, self.location)

    def log_probability(self, lower: Values, upper: Values, slack: ArrayLike = 0.0) -> Values:
        inside = (lower - slack <= self.location) & (self.location <= upper + slack)
        if self.side > 0:
            holds = inside | (lower < self.right) & (self.left < upper)
        else:
            holds = inside & (lower <= self.left) & (self.right <= upper)
        return jnp.where(holds, 0.0, -jnp.inf)

    def expect(self, h: Function) -> Values:
        ends = self._neighbours()
        across = _ACROSS.reshape(-1, *(1,) * ends.ndim)
        own, at_ends = self.side * h(self.location), self.side * h(ends)
        sampled = self.side * h(self.location + across * (ends - self.location))
        excess = (sampled - own - across * (at_ends - own)).max((0, 1))
        most = jnp.maximum(own, sampled.max((0, 1)))
        return self.side * jnp.where(own + excess < most, own + jnp.maximum(excess, 0), most)

    def moved(self, shift: Values, scale: Values) -> "Stretch":
        places = (self.location, self.left, self.right)
        own, left, right = (
            jnp.where(jnp.isinf(x), x, shift + scale * jnp.nan_to_num(x, posinf=0, neginf=0))
            for x in places
        )
        return Stretch(own, left, right, self.side)

    def reflected(self) -> "Stretch":
        return Stretch(-self.location, -self.right, -self.left, self.side)

    def _neighbours(self) -> Values:
        ends = jnp.stack([self.left, self.right])
        return jnp.where(jnp.isinf(ends), self.location, ends)


class Stretches(DiscretePriors):
    """Sorted points as `Stretch`es. A target over them bounds the target over all priors."""

    limits: tuple[float, float] = eqx.field(static=True)
    side: int = eqx.field(static=True)

    def __init__(self, support: Float[Array, " points"], priors: AllPriors, side: int):
        self.support, self.limits, self.side = support, (priors.lowest, priors.highest), side

    def components(self) -> Stretch:
        padded = jnp.pad(self.support, 1, constant_values=self.limits)
        return Stretch(padded[1:-1], padded[:-2], padded[2:], self.side)

    def slack(self) -> Float[Array, ""]:
        return jnp.zeros(())
