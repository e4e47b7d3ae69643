"""Tails of the normal, Student, gamma, beta and beta-binomial laws, to full relative accuracy.

JAX's own incomplete gamma and beta functions underflow, and lack derivatives in their shapes.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import erfc, gammaln
from jaxtyping import Array, Bool, Float

from . import logspace
from .series import Partial, continued_fraction, series

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

# Beyond this erfc nears underflow, and six terms of the asymptotic series are exact.
_FAR = 35.0
# Student's law with this many degrees of freedom is the normal law, to the last bit.
NORMAL_DF = 1e30


class Tail(NamedTuple):
    """The logarithm of the tail beyond a point, on the side away from the bulk."""

    log_mass: Float[Array, "..."]
    is_lower: Bool[Array, "..."]

    def cdf(self) -> Float[Array, "..."]:
        mass = jnp.exp(self.log_mass)
        return jnp.where(self.is_lower, mass, 1 - mass)

    def survival(self) -> Float[Array, "..."]:
        return self.mirrored().cdf()

    def mirrored(self) -> "Tail":
        return Tail(self.log_mass, ~self.is_lower)

    def logs(self) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
        """The logarithms of the lower and the upper tail."""
        rest = jnp.log1p(-jnp.exp(self.log_mass))
        return (
            jnp.where(self.is_lower, self.log_mass, rest),
            jnp.where(self.is_lower, rest, self.log_mass),
        )


def log_between_tails(lower: Tail, upper: Tail) -> Float[Array, "..."]:
    """The log of the mass between two points, from the side on which it cancels least."""
    (below_lower, above_lower), (below_upper, above_upper) = lower.logs(), upper.logs()
    from_below = below_upper < above_lower
    return logspace.log_difference(
        jnp.where(from_below, below_upper, above_lower),
        jnp.where(from_below, below_lower, above_upper),
    )


def log_beta(a: Array, b: Array) -> Float[Array, "..."]:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def log_choose(n: Array, k: Array) -> Float[Array, "..."]:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def normal_cdf(x: Array) -> Float[Array, "..."]:
    return 0.5 * erfc(-x * math.sqrt(0.5))


def normal_tail(x: Array) -> Tail:
    """For the standard normal law, at a finite `x`."""
    distance = jnp.where(x < 0, -x, x)
    is_far = distance > _FAR
    near, far = jnp.where(is_far, _FAR, distance), jnp.where(is_far, distance, _FAR)
    u = 1 / far**2
    mills = (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u * (1 - 11 * u)))))) / far
    exponent = jnp.where(is_far, -0.5 * far**2 - LOG_ROOT_TWO_PI, 0.0)
    return Tail(exponent + jnp.log(jnp.where(is_far, mills, normal_cdf(-near))), x < 0)


def stirling_error(a: Array) -> Float[Array, "..."]:
    """log Γ(a) less Stirling's formula, which at large `a` cannot be had by subtracting."""
    small, large = jnp.where(a < 20, a, 20.0), jnp.where(a < 20, 20.0, a)
    u = 1 / large**2
    series = (1 / 12 - u * (1 / 360 - u * (1 / 1260 - u * (1 / 1680 - u / 1188)))) / large
    direct = gammaln(small) - (small - 0.5) * jnp.log(small) + small - LOG_ROOT_TWO_PI
    return jnp.where(a < 20, direct, series)


def student_log_density(df: Array, x: Array) -> Float[Array, "..."]:
    df = jnp.minimum(df, NORMAL_DF)
    errors = stirling_error((df + 1) / 2) - stirling_error(df / 2)
    peak = (df * jnp.log1p(1 / df) - 1) / 2 + errors - LOG_ROOT_TWO_PI
    return peak - (df + 1) / 2 * jnp.log1p(x**2 / df)


def student_tail(df: Array, x: Array) -> Tail:
    """For Student's law, at a finite `x`."""
    distance = jnp.minimum(jnp.where(x < 0, -x, x), 1e100)
    # Squaring would lose the slope at 0.
    central = distance < 1e-5
    df, t = jnp.minimum(df, NORMAL_DF), jnp.where(central, 1.0, distance)
    # The incomplete beta function's leading factor is t times the density, accurate at any df.
    fraction = _beta_over_front(df / 2, jnp.array(0.5), df / (df + t**2), t**2 / (df + t**2))
    log_mass = jnp.log(t) + student_log_density(df, t) + fraction.log_mass
    both = Tail(log_mass, fraction.is_lower).logs()[0]
    drop = 2 * jnp.exp(student_log_density(df, jnp.zeros(()))) * jnp.where(central, distance, 0.0)
    return Tail(jnp.where(central, jnp.log1p(-drop), both) - math.log(2), x < 0)


def gamma_tail(a: Array, x: Array) -> Tail:
    """For Gamma(a, 1), at a finite `x`."""
    outside = x <= 0
    a, x = jnp.where(a > 0, a, jnp.nan), jnp.where(outside, 1e-30, x)
    log_mass = a * jnp.log(x) - x - gammaln(a) - jnp.log(_gamma_fraction(a, x))
    return Tail(jnp.where(outside, -jnp.inf, log_mass), _below_gamma_bulk(a, x))


def beta_tail(a: Array, b: Array, x: Array, complement: Array) -> Tail:
    """For Beta(a, b). `complement` is 1 - x, which the caller may know more exactly."""
    outside = (x <= 0) | (complement <= 0)
    a, b = jnp.where(a > 0, a, jnp.nan), jnp.where(b > 0, b, jnp.nan)
    log_rest, is_lower = _beta_over_front(a, b, x, complement)
    x, y = jnp.where(x <= 0, 1e-30, jnp.minimum(x, 2.0)), jnp.where(outside, 1.0, complement)
    log_front = a * jnp.log(x) + b * jnp.log(y) - log_beta(a, b)
    return Tail(jnp.where(outside, -jnp.inf, log_front + log_rest), is_lower)


def _beta_over_front(a: Array, b: Array, x: Array, y: Array) -> Tail:
    """`beta_tail`, divided by xᵃ yᵇ / B(a, b)."""
    is_lower, outside = x * (b + 1) < y * (a + 1), (x <= 0) | (y <= 0)
    fraction = _beta_fraction(
        jnp.where(is_lower, a, b),
        jnp.where(is_lower, b, a),
        jnp.where(outside, 0.0, jnp.where(is_lower, x, y)),
        jnp.where(outside, 1.0, jnp.where(is_lower, y, x)),
    )
    return Tail(-jnp.log(fraction), is_lower)


def beta_binomial_log_mass(z: Array, n: Array, a: Array, b: Array) -> Float[Array, "..."]:
    return log_choose(n, z) + log_beta(z + a, n - z + b) - log_beta(a, b)


def beta_binomial_tail(z: Array, n: Array, a: Array, b: Array) -> Tail:
    """P(Z ≤ z) or P(Z > z), for a whole `z` in [0, n), summed away from the mean."""
    is_lower = (z + 0.5) * (a + b) < n * a
    start = jnp.where(is_lower, z, n - z - 1)
    a, b = jnp.where(is_lower, a, b), jnp.where(is_lower, b, a)
    relative = _beta_binomial_sum(start, n, a, b)
    return Tail(beta_binomial_log_mass(start, n, a, b) + jnp.log(relative), is_lower)


def _below_gamma_bulk(a: Array, x: Array) -> Array:
    return x < a + 1


def _gamma_leading(a: Array, x: Array) -> Array:
    return jnp.where(_below_gamma_bulk(a, x), (a - x + 1) * (a / (a + 1)), x - a + 1)


def _gamma_terms(m: Array, a: Array, x: Array) -> tuple[Array, Array]:
    """Legendre's fraction above the bulk; below it, the limit of `_beta_terms` as b grows."""
    below, share = _below_gamma_bulk(a, x), x * (1 / (a + (2 * m - 1)))
    rest = (a + m) / (a + (2 * m + 1)) * (a - x + (2 * m + 1))
    return (
        m * jnp.where(below, (a + (m - 1)) * share**2, a - m),
        jnp.where(below, m + m * share + rest, x - a + (2 * m + 1)),
    )


def _beta_leading(a: Array, b: Array, x: Array, y: Array) -> Array:
    return (a * y - b * x + 1) * a / (a + 1)


def _beta_terms(m: Array, a: Array, b: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """The even part of the usual fraction: half the terms, and no cancellation at large a, b."""
    share = x / (a + (2 * m - 1))
    common = m * (b - m) * share
    rest = (a + m) * (a * y - b * x + 1 + m * (1 + y)) / (a + (2 * m + 1))
    return (a + (m - 1)) * (a + b + (m - 1)) * common * share, m + common + rest


def _beta_binomial_step(m: Array, partial: Partial, z: Array, n: Array, a: Array, b: Array):
    k = z - m + 1
    inside = k > 0.5
    k = jnp.where(inside, k, 1.0)
    term = jnp.where(inside, partial.term * k * (n - k + b) / ((n - k + 1) * (k - 1 + a)), 0.0)
    return Partial(partial.total + term, term)


_gamma_fraction = continued_fraction(_gamma_leading, _gamma_terms)
_beta_fraction = continued_fraction(_beta_leading, _beta_terms)
_beta_binomial_sum = series(lambda *_: Partial(jnp.ones(()), jnp.ones(())), _beta_binomial_step)
