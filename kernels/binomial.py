"""Exact confidence limits for a share, from Zubkov and Serov's (2013) bounds on binomial tails.

P(X ≤ k) lies between Φ of the signed root deviance at k and at k + 1, at any n.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

Shares = Float[Array, "..."]


def upper_limit(share: Shares, n: ArrayLike, critical: ArrayLike) -> Shares:
    """The p above `share`, in (0, 1), at which the deviance of n trials is `critical` squared."""
    allowed, centre = critical**2 / (2 * n), jax.scipy.special.logit(share)

    def newton(_: int, step: Shares) -> Shares:
        rise = jnp.log1p(share * jnp.expm1(step))
        return step - (rise - share * step - allowed) / (jax.nn.sigmoid(centre + step) - share)

    # The deviance is convex in the log odds, so every step lands beyond the limit, which is safe.
    normal = jnp.sqrt(2 * allowed / (share * (1 - share)))
    return jax.nn.sigmoid(
        centre
        + jax.lax.fori_loop(0, 8, lambda i, s: jnp.minimum(newton(i, s), 200.0), jnp.log1p(normal))
    )
