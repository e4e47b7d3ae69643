"""The mixture log-likelihood's gradient and Hessian."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float, Int

from ..grids import scattered
from ..staging.batching import unthreaded
from .streamed import Streamed

Likelihood = Float[Array, "rows K"] | Streamed

_RIDGE = 1e-12
# A pass over streamed rows is dear, so a better Hessian repays a larger sample.
_SAMPLED_ROWS, _STREAMED_SAMPLE = 1 << 12, 1 << 16


class Iterate(NamedTuple):
    """Weights that sum to one, their marginal f, and the score sum_i share_i L_ik / f_i."""

    weights: Float[Array, " K"]
    marginal: Float[Array, " rows"]
    score: Float[Array, " K"]

    @property
    def excess(self) -> Float[Array, ""]:
        """A bound on the mean log-likelihood still to be gained."""
        return self.score.max() - 1


def evaluate(
    likelihood: Likelihood, share: Float[Array, " rows"], weights: Float[Array, " K"]
) -> Iterate:
    if isinstance(likelihood, Streamed):
        return Iterate(weights, *likelihood.marginal_and_score(share, weights))
    marginal = likelihood @ weights
    return Iterate(weights, marginal, (share / marginal) @ likelihood)


def unit_diagonal(
    design: Float[Array, "sample m"], extra: Float[Array, " m"] | float = 0.0
) -> tuple[Float[Array, "m m"], Float[Array, " m"]]:
    """design'design + diag(extra), scaled on both sides and made definite, and the scale."""
    hessian = design.T @ design
    identity = jnp.eye(len(hessian), dtype=bool)
    diagonal = jnp.where(identity, hessian, 0).sum(axis=0) + extra
    scale = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    return jnp.where(identity, 1 + _RIDGE, hessian * scale * scale[:, None]), scale


def masked(matrix: Float[Array, "m m"], keep: Bool[Array, " m"]) -> Float[Array, "m m"]:
    """`matrix` on the rows and columns kept, with the identity elsewhere."""
    return jnp.where(keep & keep[:, None], matrix, jnp.eye(len(keep)))


def definite_solve(matrix: Float[Array, "m m"], side: Float[Array, " m"]) -> Float[Array, " m"]:
    def solve(matrices: Array, sides: Array) -> Array:
        factors = lax.linalg.cholesky(matrices, symmetrize_input=False)
        return cho_solve((factors, True), sides[..., None])

    return unthreaded(solve, len(side) ** 3 // 3, matrix[None], side[None])[0, :, 0]


def hessian_rows(
    likelihood: Likelihood,
    share: Float[Array, " rows"],
    marginal: Float[Array, " rows"],
    step: Int[Array, ""],
) -> tuple[Float[Array, "sample K"], Float[Array, "sample 1"]]:
    """All the rows or a fresh sample of them, and the roots of their weights in the Hessian."""
    if not isinstance(likelihood, Streamed) and len(share) <= 2 * _SAMPLED_ROWS:
        return likelihood, (jnp.sqrt(share) / marginal)[:, None]
    # share / marginal bounds a row's leverage, so the lone rows that hold up a tail are drawn.
    cumulative = jnp.cumsum(share / marginal)
    size = _STREAMED_SAMPLE if isinstance(likelihood, Streamed) else _SAMPLED_ROWS
    spacing = cumulative[-1] / size
    jitter = (scattered(size) + (step + 1) * np.sqrt(2)) % 1
    drawn = jnp.searchsorted(cumulative, (np.arange(size) + jitter) * spacing)
    rows = likelihood.take(drawn) if isinstance(likelihood, Streamed) else likelihood[drawn]
    return rows, jnp.sqrt(spacing / marginal[drawn])[:, None]
