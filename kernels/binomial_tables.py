"""Tables of binomial distribution functions, many times faster than incomplete beta functions."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxeb.kernels.special import LOG_ROOT_TWO_PI, normal_cdf

Counts = Float[Array, "laws cuts"]
Trials = Float[Array, "laws 1"]
Chances = Float[Array, "#laws K"]
Table = Float[Array, "laws cuts K"]

_TERMS = 32
# It keeps logarithms finite, and with them the slopes at a chance of 0.
_TINY = 1e-300


def summed_cdf(z: Counts, trials: Trials, p: Chances, q: Chances, terms: int) -> Table:
    """P(Z ≤ z), for whole z that are `summable` in so many terms. q is 1 − p."""
    log_p, log_q = _log(p, q), _log(q, p)
    lower, upper = _sums(trials, log_p, log_q, terms), _sums(trials, log_q, log_p, terms)
    is_low = (z < terms) & (z < trials)
    rows = jnp.where(is_low, jnp.maximum(z + 1, 0), terms + 1 + jnp.clip(trials - z, 0, terms))
    return jax.vmap(lambda table, row: table[row])(jnp.hstack([lower, 1 - upper]), rows.astype(int))


def summable(z: Counts, trials: Trials, terms: int) -> Bool[Array, "laws cuts"]:
    return (z < terms) | (trials - z <= terms)


def cdf_table(z: Counts, trials: Trials, p: Chances, q: Chances) -> Table:
    """P(Z ≤ z) for any whole z, to within `table_error`.

    Far from 0 and the trials it is Lugannani and Rice's formula for P(Beta(a, b) > p).
    """
    summed, inner = summed_cdf(z, trials, p, q, _TERMS), ~summable(z, trials, _TERMS)
    a, b = (jnp.where(inner, x, 1.0)[..., None] for x in (z + 1, trials - z))
    # What depends on one axis alone stays outside the branch, or XLA repeats it for every entry.
    x, y, size = a / (a + b), b / (a + b), a * b / (a + b)
    steepness, skew = (a + b) / jnp.sqrt(size), (y - x) / (3 * jnp.sqrt(size))
    bend = 1.5 * skew**2 - (x**3 + y**3) / (4 * size)
    log_x, log_y, log_p, log_q = _log(x, y), _log(y, x), _log(p, q)[:, None], _log(q, p)[:, None]

    def mixed() -> Table:
        u = (p[:, None] - x) * steepness
        # Near the centre 1 / w − 1 / u cancels, and its series serves.
        near, series = u * u < 1e-4 * size, skew + bend * u
        deviance = 2 * (a * (log_x - log_p) + b * (log_y - log_q))
        far = jnp.sign(u) * jnp.sqrt(jnp.where(near, 1.0, deviance))
        w = jnp.where(near, u * (1 - u * series * (1 - u * series)), far)
        correction = jnp.where(near, series, (u - w) / jnp.where(near, 1.0, u * w))
        w = jnp.clip(w, -20, 20)  # Underflow is slow.
        found = normal_cdf(-w) - jnp.exp(-w * w / 2 - LOG_ROOT_TWO_PI) * correction
        return jnp.where(inner[..., None], found, summed)

    return jax.lax.cond(inner.any(), mixed, lambda: summed)


def table_error(z: Counts, trials: Trials) -> Counts:
    """Twice the largest error that was measured, up to 1e9 trials."""
    error = jnp.clip(6e-3 * _information(z, trials) ** -1.5, 1e-7, 3e-5)
    return jnp.where(summable(z, trials, _TERMS), 0.0, error)


def log_odds_bends(z: Counts, trials: Trials) -> tuple[Counts, Counts]:
    """Bounds on the second and the fourth derivative of P(Z ≤ z) in the log odds.

    Both are tight at z = 0 of many trials, and the fourth in the normal limit too.
    """
    size = _information(z, trials)
    return 0.31 * size, size * (0.56 * size + 0.65)


def _information(z: Counts, trials: Trials) -> Counts:
    return jnp.maximum(z + 1, 0) * jnp.maximum(trials - z, 0) / (trials + 1)


def _log(p: Array, q: Array) -> Array:
    positive = p + jnp.where(p == 0, _TINY, 0.0)
    return jnp.where(q < 0.5, jnp.log1p(-jnp.minimum(q, 0.5)), jnp.log(positive))


def _sums(trials: Trials, log_p: Chances, log_q: Chances, terms: int) -> Array:
    """P(Z < k) for k from 0 to `terms`, along the second of three axes."""
    k, before = np.arange(terms), np.tri(terms + 1, terms, -1)
    log_ways = jnp.log(jnp.maximum(trials - k, 1) / (k + 1)) @ before[:-1].T
    rest = jnp.maximum(trials - k, 0)[..., None]
    logs = log_ways[..., None] + k[:, None] * log_p[:, None] + rest * log_q[:, None]
    return jnp.asarray(before) @ jnp.where((k <= trials)[..., None], jnp.exp(logs), 0.0)
