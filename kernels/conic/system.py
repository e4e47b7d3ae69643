"""The linear system behind a Newton step, and behind the derivative of a solution.

    Aᵀ dλ − (ζ/x) dx = for_x
    A dx  +    W² dλ = for_rows, for_dense

A holds the region's rows for each block and a few dense rows. The region's rows have low rank,
so the system shrinks to that rank for each block, plus the dense rows.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag, cho_solve, solve_triangular
from jaxtyping import Array, Float

from ..staging.batching import unthreaded
from .cones import Lorentz, Orthant
from .region import Region


class Unknowns(NamedTuple):
    """One vector for each part of the system: its right side, or its solution."""

    x: Float[Array, "blocks columns"]
    rows: Float[Array, "blocks rows"]
    dense: Float[Array, " dense"]


def _cholesky(matrix: Float[Array, "... size size"]) -> Float[Array, "... size size"]:
    # Near the optimum these matrices are singular up to rounding.
    lifted = matrix * (1 + 4e-15 * jnp.eye(matrix.shape[-1]))
    return jax.lax.linalg.cholesky(lifted, symmetrize_input=False)


def _inverse_root(matrix: Float[Array, "... size size"]) -> Float[Array, "... size size"]:
    identity = jnp.broadcast_to(jnp.eye(matrix.shape[-1]), matrix.shape)
    return solve_triangular(_cholesky(matrix), identity, lower=True)


def _solved(factor: Float[Array, "batch size size"], side: Float[Array, "batch size"]) -> Array:
    return cho_solve((factor, True), side[..., None])[..., 0]


def _gram(basis: Float[Array, "length size"], weights: Float[Array, "... length"]) -> Array:
    return jnp.einsum("...im,mj->...ij", weights[..., None, :] * basis.T, basis)


class DenseRows(eqx.Module):
    """Rows scale ∘ matrix. Kept apart, a matrix that a batch shares is read once for all of it.

    The first `mirrored` rows are the same in both blocks but for their sign.
    """

    matrix: Float[Array, "dense blocks columns"]
    scale: Float[Array, " dense"] | float = 1.0
    mirrored: int = eqx.field(static=True, default=0)

    def apply(self, x: Float[Array, "blocks columns"]) -> Float[Array, " dense"]:
        return self.scale * jnp.tensordot(self.matrix, x)

    def adjoint(self, prices: Float[Array, " dense"]) -> Float[Array, "blocks columns"]:
        return jnp.tensordot(self.scale * prices, self.matrix, 1)

    def products(self, reach: Float[Array, "blocks columns"], right: Array) -> tuple[Array, Array]:
        """Inner products, weighted by `reach`, with each block's `right` and with each other."""
        scale, twins = jnp.broadcast_to(self.scale, len(self.matrix)), self.matrix[: self.mirrored]
        cross = jnp.einsum("brn,ibn->bri", reach[:, None] * right.T, self.matrix)
        corner = jnp.einsum("ibn,jbn->ij", self.matrix[self.mirrored :] * reach, self.matrix)
        if self.mirrored:
            top = jnp.hstack([_gram(twins[:, 0].T, reach.sum(0)), corner[:, : self.mirrored].T])
            corner = jnp.vstack([top, corner])
        return cross.reshape(-1, len(scale)) * scale, corner * jnp.outer(scale, scale)


class System(NamedTuple):
    """The factored system. `cones` scale the region's rows; `reach` is x/ζ."""

    region: Region
    dense: DenseRows
    reach: Float[Array, "blocks columns"]
    cones: list[Orthant | Lorentz]
    flexibility_root: Float[Array, "blocks rank rank"]
    normal_factor: Float[Array, "1 size size"]

    @classmethod
    def factor(
        cls,
        region: Region,
        dense: DenseRows,
        reach: Float[Array, "blocks columns"],
        cones: list[Orthant | Lorentz],
        dense_compliance: Float[Array, "dense dense"],
    ) -> "System":
        rank = region.left.shape[1]
        linear, *curved = region.rows.split(region.left.T)
        stiffness = _gram(linear.T, cones[0].dual / cones[0].slack)
        for cone, basis in zip(cones[1:], curved, strict=True):
            assert isinstance(cone, Lorentz)
            scaled = cone.unscale(basis[:, None])
            stiffness += jnp.einsum("ibjc,kbjc->bik", scaled, scaled)
        root = unthreaded(_inverse_root, rank**3, stiffness)
        inner = _gram(region.right, reach) + jnp.einsum("bki,bkj->bij", root, root)
        cross, corner = dense.products(reach, region.right)
        normal = jnp.block([[block_diag(*inner), cross], [cross.T, corner + dense_compliance]])
        factor = unthreaded(_cholesky, len(normal) ** 3 // 3, normal[None])
        return cls(region, dense, reach, cones, root, factor)

    def stiffen(self, vector: Float[Array, "blocks rows"]) -> Float[Array, "blocks rows"]:
        parts = zip(self.cones, self.region.rows.split(vector), strict=True)
        return self.region.rows.join([cone.stiffen(part) for cone, part in parts])

    def solve(self, side: Unknowns) -> Unknowns:
        left, right = self.region.left, self.region.right

        def relax(force: Array) -> Array:
            half = jnp.sum(self.flexibility_root * force[:, None], axis=2, keepdims=True)
            return jnp.sum(self.flexibility_root * half, axis=1)

        rest = relax(self.stiffen(side.rows) @ left)
        pushed = self.reach * side.x
        reduced = jnp.concatenate(
            [(rest + pushed @ right).ravel(), side.dense + self.dense.apply(pushed)]
        )
        answer = unthreaded(_solved, reduced.size**2, self.normal_factor, reduced[None])[0]
        force, dense = answer[: rest.size].reshape(rest.shape), answer[rest.size :]
        x = self.reach * (force @ right.T + self.dense.adjoint(dense) - side.x)
        return Unknowns(x, self.stiffen(side.rows - (rest - relax(force)) @ left.T), dense)
