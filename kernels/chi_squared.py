"""The upper quantile of the χ² distribution, traceable in both arguments."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .staging.tracing import Numbers

_BISECTIONS = 52


def upper_quantile(alpha: ArrayLike, freedom: ArrayLike, most_freedom: int) -> Float[Array, ""]:
    """The x with P(χ² > x) = alpha, for whole `freedom` from 1 to `most_freedom`.

    The tail is a finite sum of densities, which compiles far faster than the gamma integral.
    """
    fixed = jax.lax.stop_gradient(jnp.asarray(alpha, float))
    orders = np.arange(1, most_freedom + 1)
    log_gammas = np.array([math.lgamma(order / 2) for order in orders])
    summed = (orders > 1) & (orders <= freedom) & (orders % 2 == jnp.remainder(freedom, 2))

    def doubled_densities(x: Array) -> Array:
        return jnp.exp((orders / 2 - 1) * jnp.log(x / 2) - x / 2 - log_gammas)

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, width = bracket
        x = low + width / 2
        tail = jnp.remainder(freedom, 2) * jax.lax.erfc(jnp.sqrt(x / 2))
        tail += doubled_densities(x).sum(where=summed)
        return jnp.where(tail > fixed, x, low), width / 2

    # Laurent and Massart's tail bound puts the quantile below this.
    top = 2 * freedom - 3 * jnp.log(fixed)
    low, width = jax.lax.fori_loop(0, _BISECTIONS, halve, (jnp.zeros_like(top), top))
    quantile = low + width
    density = doubled_densities(quantile).sum(where=orders == freedom) / 2
    return quantile - (alpha - fixed) / density


def approximate_quantile(normal: Numbers, freedom: Numbers) -> Numbers:
    """Wilson and Hilferty's cube, at the level of this normal quantile and for any `freedom`."""
    spread = 2 / (9 * freedom)
    return freedom * (1 - spread + normal * spread**0.5) ** 3
