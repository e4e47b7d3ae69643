"""The upper quantile of the χ² distribution, traceable in both arguments."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaincc
from jax.scipy.stats import chi2
from jaxtyping import Array, ArrayLike, Float

_BISECTIONS = 52


def upper_quantile(alpha: ArrayLike, freedom: ArrayLike) -> Float[Array, ""]:
    """The x with P(χ² > x) = alpha. It has a derivative in `alpha`; `freedom` is a count."""
    fixed, freedom = jax.lax.stop_gradient((jnp.asarray(alpha, float), jnp.asarray(freedom, float)))

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, width = bracket
        middle = low + width / 2
        return jnp.where(gammaincc(freedom / 2, middle / 2) > fixed, middle, low), width / 2

    # Laurent and Massart's tail bound puts the quantile below this.
    top = 2 * freedom - 3 * jnp.log(fixed)
    low, width = jax.lax.fori_loop(0, _BISECTIONS, halve, (jnp.zeros_like(top), top))
    quantile = low + width
    return quantile - (alpha - fixed) / chi2.pdf(quantile, freedom)
