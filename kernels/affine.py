"""Affine estimators: the mean of a function Q of each unit's cell, in a basis of low rank.

With R = √n diag(f̄)^(−1/2) F and P its leading left singular vectors, an influence u stands for
Q = √n f̄^(−1/2) P u. Its mean under the weights w is exactly uᵀ PᵀR w, and ‖u‖ is its standard error
under the plug-in marginal f̄.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from . import logspace
from .clusters import Clustering
from .derivatives import first_order_only

Influence = Float[Array, "*batch rank"]
Table = Float[Array, "strata cells"]

# In a cell that expects fewer units than this, a direction is mostly rounding error.
_FEWEST_UNITS = 1e-12


def cell_scales(marginal: Table, n: Float[Array, ""]) -> Table:
    """√(n / f̄), and 0 in cells that the plug-in cannot reach."""
    reached = marginal > 1e-200
    return jnp.where(reached, jnp.sqrt(n / jnp.where(reached, marginal, 1)), 0)


@jax.custom_jvp
def leading_space(matrix: Float[Array, "rows columns"], left: Float[Array, "rows rank"]) -> Array:
    """`left`, the matrix's leading left singular vectors, with the derivative of their span."""
    return left


@leading_space.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    matrix, left = primals
    right = first_order_only(matrix).T @ left
    squares = jnp.sum(right**2, axis=0)
    moved = tangents[0] @ (right / jnp.where(squares > 1e-16 * squares.max(), squares, jnp.inf))
    return left, moved - left @ (left.T @ moved)


def _root_form(form: Float[Array, "rank rank"], influence: Influence) -> Float[Array, "*batch"]:
    return logspace.sqrt(jnp.sum(influence @ form * influence, axis=-1))


class Readings(NamedTuple):
    """What the data say of each basis function: its mean, and forms for the error of that mean."""

    means: Float[Array, " rank"]
    covariance: Float[Array, "rank rank"]
    skewness: Float[Array, "cells rank"]
    grouping: Float[Array, "rank rank"]
    clustered: Float[Array, "2 rank rank"] | None = None

    @classmethod
    def of(
        cls,
        directions: Float[Array, "strata cells rank"],
        scales: Table,
        counts: Table,
        spare: Table,
        cut_errors: Float[Array, "strata cells-1"],
        clusters: Clustering | None = None,
        alpha: ArrayLike = 0.05,
    ) -> "Readings":
        """The readings of the basis `scales` · `directions`. Spare units add only to its spread.

        With clusters, spare and rare units come a design effect at a time, and the variance
        allows for its own error in a test of size `alpha`.
        """
        basis = scales[..., None] * directions
        n, units = counts.sum(), counts.sum(1, keepdims=True)
        sums = jnp.einsum("sc,scr->sr", counts, basis)
        # A stratum's size is fixed by the noise, so only the spread within it is random.
        centred = basis - (sums / jnp.where(units > 0, units, 1))[:, None]
        covariance = jnp.einsum("sc,sci,scj->ij", counts + spare, centred, centred) / n**2
        clustered, design_effect = None, 1.0 if clusters is None else clusters.design_effect
        if clusters is not None:
            unseen = jnp.einsum("sc,sci,scj->ij", spare, centred, centred)
            clustered = clusters.covariances(basis, alpha) + unseen * (design_effect / n) ** 2
        # Its cubes sum to third cumulants: the plug-in's, as the sample knows no empty cell's.
        rarity = jnp.minimum(scales * design_effect / n, _FEWEST_UNITS**-0.5)
        skewness = (jnp.cbrt(rarity + 1e-200)[..., None] * directions).reshape(rarity.size, -1)

        # Cauchy–Schwarz turns Σ error·|step of Q| into a quadratic form.
        steps = jnp.diff(basis, axis=1)
        sizes = jnp.sqrt(jnp.sum(steps**2, axis=-1) + 1e-200)
        grouping = jnp.einsum("sc,sci,scj->ij", cut_errors / sizes, steps, steps)
        grouping *= jnp.sum(cut_errors * sizes)
        return cls(sums.sum(0) / n, covariance, skewness, grouping, clustered)

    def se(self, influence: Influence) -> Float[Array, "*batch"]:
        """Clusters never lower it, since a few of them may agree by chance."""
        forms = [self.covariance, *(() if self.clustered is None else self.clustered)]
        return functools.reduce(jnp.maximum, (_root_form(form, influence) for form in forms))

    def lean(self, influence: Influence) -> Float[Array, "*batch"]:
        """How fast the estimator's variance grows with its mean: 1 for a Poisson count."""
        cumulant = jnp.sum((influence @ self.skewness.T) ** 3, axis=-1)
        return cumulant / (jnp.sum(influence**2, axis=-1) + 1e-100)

    def grouping_bias(self, influence: Influence) -> Float[Array, "*batch"]:
        """For every prior, a bound on the bias that grouping the noise adds."""
        return _root_form(self.grouping, influence)
