"""The mixture log-likelihood's gradient and Hessian."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

_RIDGE = 1e-12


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
    likelihood: Float[Array, "rows K"], share: Float[Array, " rows"], weights: Float[Array, " K"]
) -> Iterate:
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


def masked_cholesky(matrix: Float[Array, "m m"], keep: Bool[Array, " m"]) -> Float[Array, "m m"]:
    """The lower factor of `matrix` on the rows and columns kept, with the identity elsewhere."""
    masked = jnp.where(keep & keep[:, None], matrix, jnp.eye(len(keep)))
    return lax.linalg.cholesky(masked, symmetrize_input=False)
