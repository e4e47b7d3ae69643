"""Critical values of intervals that allow for a bounded bias (Armstrong and Kolesár 2018)."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, ndtri
from jaxtyping import Array, ArrayLike, Float

Values = Float[Array, "..."]

# Beyond this many standard errors of bias, the far tail is below rounding.
_FAR = 100.0
DRAWS = 2000
_SMALLEST_DRAWN_ALPHA = 0.004


def critical_value(bias: ArrayLike, alpha: ArrayLike) -> Values:
    """The 1 − alpha quantile of |N(bias, 1)|."""
    return _beyond(jnp.minimum(bias, _FAR), alpha) + bias


def _beyond(bias: Values, alpha: ArrayLike) -> Values:
    def newton(_: int, beyond: Values) -> Values:
        tails = jnp.stack([beyond, beyond + 2 * bias])
        miss = erfc(tails / 2**0.5).sum(0) / 2 - alpha
        return beyond + miss / (jnp.exp(-(tails**2) / 2).sum(0) / (2 * jnp.pi) ** 0.5)

    return jax.lax.fori_loop(0, 6, newton, jnp.maximum(-ndtri(alpha), -ndtri(alpha / 2) - bias))


def _bias_in_errors(bias: Values, se: Values) -> Values:
    near = bias < _FAR * se
    return jnp.where(near, bias / jnp.where(near, se, 1), _FAR)


def half_width(bias: Values, se: Values, alpha: ArrayLike, two_sided: bool) -> Values:
    """How far an estimate with this worst bias may err. It is convex in (bias, se)."""
    return bias + se * (_beyond(_bias_in_errors(bias, se), alpha) if two_sided else -ndtri(alpha))


def variance_price(bias: Values, se: Values, alpha: ArrayLike, two_sided: bool) -> Values:
    """The Γ at which bias² + Γ·se² trades the two off as `half_width` does here."""
    ratio = jnp.maximum(_bias_in_errors(bias, se), 1e-2)
    if not two_sided:
        return jnp.maximum(-ratio * ndtri(alpha), 1e-2)
    value = critical_value(ratio, alpha)
    return jnp.maximum(ratio * (value / jnp.tanh(ratio * value) - ratio), 1e-2)


@functools.cache
def fixed_draws(rows: int) -> Float[np.ndarray, "rows draws"]:
    """Pass them as an argument: a constant would be slow to compile into a program."""
    return np.random.default_rng(0).standard_normal((rows, DRAWS))


def largest_quantile(errors: Float[Array, "rows draws"], alpha: ArrayLike) -> Float[Array, ""]:
    """The 1 − alpha quantile of the largest |error|, from normal draws of variance at most 1."""
    largest = jnp.sort(jnp.abs(errors).max(0))
    # A weighted mean of neighbouring ranks is smooth in alpha, and steadier than one rank.
    drawn = jnp.maximum(alpha, _SMALLEST_DRAWN_ALPHA)
    tails = 1 - np.arange(1, DRAWS + 1) / (DRAWS + 1)
    critical = largest @ jax.nn.softmax(-DRAWS * (tails - drawn) ** 2 / (drawn * (1 - drawn)))
    # Beyond the draws' reach, Ehrhard's inequality bounds the growth by a normal tail's.
    return jnp.maximum(critical + ndtri(drawn) - ndtri(alpha), -ndtri(alpha / 2))
