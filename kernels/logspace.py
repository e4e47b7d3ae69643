"""Logarithms and roots whose derivatives stay finite at 0."""

import sys
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

TINY = sys.float_info.min


def log(x: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    zero = jnp.equal(x, 0)
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1.0, x)))


def sqrt(x: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """0 for an x that rounding has made negative."""
    zero = jnp.less_equal(x, 0)
    return jnp.where(zero, 0.0, jnp.sqrt(jnp.where(zero, 1.0, x)))


def log_power(x: Float[ArrayLike, "..."], power: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """log(x ** power), with 0 ** 0 = 1."""
    zero = jnp.equal(x, 0)
    return jnp.where(zero, _log_of_zero_to(power), power * jnp.log(jnp.where(zero, 1.0, x)))


def log_complement_power(
    x: Float[ArrayLike, "..."], power: Float[ArrayLike, "..."]
) -> Float[Array, "..."]:
    """log((1 - x) ** power), with 0 ** 0 = 1."""
    one = jnp.equal(x, 1)
    return jnp.where(one, _log_of_zero_to(power), power * jnp.log1p(-jnp.where(one, 0.0, x)))


def log_difference(big: Float[Array, "..."], small: Float[Array, "..."]) -> Float[Array, "..."]:
    """log(e^big - e^small), or -inf where that is not positive."""
    empty = big <= small
    return jnp.where(empty, -jnp.inf, big + jnp.log(-jnp.expm1(jnp.where(empty, -1, small - big))))


def _log_of_zero_to(power: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    return jnp.where(jnp.equal(power, 0), 0.0, jnp.where(jnp.greater(power, 0), -jnp.inf, jnp.inf))


def odds_scaled(p: Any, factor: Any) -> Any:
    """The chance whose odds are `factor` times those of `p`, in NumPy or in JAX."""
    return p * factor / (p * factor + (1 - p))
