"""Intervals for a ratio of two means over the units."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from ..ranges import SIGNS

Values = Float[Array, "..."]
Pairs = Float[Array, "... 2"]


class Bounded(NamedTuple):
    """An estimate, and how far from it the truth may be."""

    estimate: Values
    error: Values


def _root(square: Values) -> Values:
    return jnp.sqrt(square + 1e-300)


def _over(top: Values, bottom: Values, defined: Bool[Array, "..."], otherwise: ArrayLike) -> Values:
    return jnp.where(defined, top / jnp.where(defined, bottom, 1), otherwise)


def plain_ratio(top: Values, bottom: Values) -> Values:
    return _over(top, bottom, bottom > 0, jnp.nan)


def frequency(count: Values, n: Values, critical: Values) -> Bounded:
    """The distance to the farther of Wilson's bounds. With a count of 0 it is infinite.

    The bounds also hold for a sum of terms in [0, 1], which varies less than a count does.
    """
    n, square = jnp.where(n > 0, n, 1), critical**2
    share = count / n
    reach = critical * _root(count * (1 - share) + square / 4) + square * jnp.abs(0.5 - share)
    return Bounded(share, jnp.where(count > 0, reach / (n + square), jnp.inf))


def bounded_mean(values: Values, counts: Values, peak: Values, critical: Values) -> Bounded:
    """A normal bound, which like Wilson's allows for unseen values as large as `peak`."""
    n = jnp.where(counts.sum() > 0, counts.sum(), 1)
    mean = values @ counts / n
    growth = peak * critical**2 / (2 * n)
    variance = (values - mean) ** 2 @ counts / n**2
    return Bounded(mean, growth + critical * _root(variance + (peak * critical / (2 * n)) ** 2))


def pensky_ends(top: Bounded, bottom: Bounded) -> Pairs:
    """θ ± 2|θ|(δ₁ + δ₂), where δ are the errors as shares of their estimates.

    It is unbounded unless the denominator's δ₁ is below 1/2.
    """
    bounded = (bottom.error < bottom.estimate / 2) & (top.error < jnp.inf)
    top_error, bottom_error = (jnp.where(bounded, part.error, 0) for part in (top, bottom))
    ratio = _over(top.estimate, bottom.estimate, bounded, 0)
    reach = 2 * _over(top_error + jnp.abs(ratio) * bottom_error, bottom.estimate, bounded, jnp.inf)
    return ratio[..., None] + SIGNS * reach[..., None]


def score_ends(top: Values, bottom: Values, critical: Values) -> Pairs:
    """The c with (top − c·bottom)² ≤ critical² · c · (top + bottom), for two counts.

    Given their sum, `top` is binomial with odds c, and this is Wilson's interval for those.
    """
    total = top + bottom
    spread = critical * _root(total * (critical**2 * total + 4 * top * bottom))
    middle = 2 * top * bottom + critical**2 * total + spread
    lower = _over(2 * top**2, middle, top > 0, 0)
    return jnp.stack([lower, _over(middle, 2 * bottom**2, bottom**2 > 0, jnp.inf)], axis=-1)


def delta_ends(top: Values, bottom: Values, critical: Values) -> Pairs:
    """The ratio of two counts ± its standard errors. It is unbounded if either count is 0."""
    seen = (top > 0) & (bottom**2 > 0)
    ratio = _over(top, bottom, seen, 0)
    reach = jnp.where(seen, critical * _root(_over(ratio * (1 + ratio), bottom, seen, 1)), jnp.inf)
    return ratio[..., None] + SIGNS * reach[..., None]
