"""Batched root finding for increasing functions that may jump."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

# The last bracket's share of the first.
_SHARE = 2.0**-46
_MOST_STEPS = 150


def crossing(f: Callable[[Array], Array], lower: Array, upper: Array) -> tuple[Array, Array]:
    """Narrow each bracket around the point where `f` stops being negative. It has no derivative.

    This is Chandrupatla's method: inverse quadratic steps where `f` is smooth, and else bisection.
    """
    tolerance = _SHARE * (upper - lower) + 4e-16 * jnp.maximum(jnp.abs(lower), jnp.abs(upper))

    def is_open(newest: Array, other: Array) -> Array:
        return jnp.abs(other - newest) > tolerance

    def step(state):
        count, (a, fa), (b, fb), t = state
        x = a + jnp.where(is_open(a, b), t, 0.0) * (b - a)
        fx = f(x)
        same = (fx < 0) == (fa < 0)
        c, fc = jnp.where(same, a, b), jnp.where(same, fa, fb)
        b, fb = jnp.where(same, b, a), jnp.where(same, fb, fa)
        along, rise = (x - b) / (c - b), (fx - fb) / (fc - fb)
        smooth = (rise**2 < along) & ((1 - rise) ** 2 < 1 - along)
        t = fx / (fb - fx) * fc / (fb - fc) + (c - x) / (b - x) * fx / (fc - fx) * fb / (fc - fb)
        least = jnp.minimum(0.5 * tolerance / jnp.abs(b - x), 0.5)
        return count + 1, (x, fx), (b, fb), jnp.where(smooth, jnp.clip(t, least, 1 - least), 0.5)

    # The ends' values are known only by their signs, so infinities stand for them.
    infinite = jnp.full_like(lower, jnp.inf)
    _, (a, _), (b, _), _ = jax.lax.while_loop(
        lambda state: (state[0] < _MOST_STEPS) & is_open(state[1][0], state[2][0]).any(),
        step,
        (0, (lower, -infinite), (upper, infinite), jnp.full_like(lower, 0.5)),
    )
    return jnp.minimum(a, b), jnp.maximum(a, b)
