"""The projection onto everything but the cones: the region's rows, the equalities and the ball.

The rows have low rank, so a slack enters through its few coordinates in their basis, and the
projection is four thin products with matrices that a whole batch shares.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from .form import Frame

# Scales that were tuned on normal and Poisson problems. Without the first, steps triple.
_COLUMN_POWER = 0.75
_SLACK_NORM = 2.2


class Pair(NamedTuple):
    """Members and their slacks, or the multipliers of the two, in the projector's scales."""

    x: Float[Array, "blocks columns"]
    rows: Float[Array, "blocks rows"]


class Projector(NamedTuple):
    """Orthogonal `normals`: unit ones to be held at `levels`, then the ball's principal axes."""

    frame: Frame
    column_scale: Float[Array, " columns"]
    row_scale: float
    normals: Float[Array, "flat+ball blocks*(columns+rank)"]
    levels: Float[Array, " flat"]
    squared_axes: Float[Array, " ball"]
    rotation: Float[Array, "ball ball"]

    @classmethod
    def factor(cls, frame: Frame) -> "Projector":
        region, blocks = frame.region, len(frame.start)
        height, rank = region.left.shape
        column_scale = (region.centre * region.rows.components) ** _COLUMN_POWER
        row_scale = _SLACK_NORM / height**0.5

        def lift(rows: Array) -> Array:
            padded = jnp.pad(rows * column_scale, [(0, 0), (0, 0), (0, rank)])
            return padded.reshape(len(rows), blocks * padded.shape[-1])

        graph = jnp.hstack([row_scale * region.right.T * column_scale, -jnp.eye(rank)])
        equations = jnp.vstack([block_diag(*[graph] * blocks), lift(frame.equalities)])
        flat, _ = jnp.linalg.qr(equations.T)
        start = jnp.hstack([frame.start / column_scale, row_scale * frame.start @ region.right])

        ball, rotation = lift(frame.ball), jnp.eye(len(frame.ball))
        if len(ball):
            ball -= ball @ flat @ flat.T
            # The last row treats the two members alike, so it is orthogonal to the others already.
            axes = jnp.linalg.svd(ball[:-1], full_matrices=False)[0]
            rotation = block_diag(axes, 1.0)
            ball = rotation.T @ ball
        normals, levels = jnp.vstack([flat.T, ball]), start.ravel() @ flat
        return cls(frame, column_scale, row_scale, normals, levels, jnp.sum(ball**2, 1), rotation)

    def primal(self, x: Float[Array, "blocks columns"]) -> Pair:
        return Pair(x / self.column_scale, self.row_scale * self.frame.region.apply(x))

    def project(
        self, point: Pair, ball_scale: Float[Array, " ball"], pressure: Float[Array, ""]
    ) -> tuple[Pair, Float[Array, " ball"], Float[Array, ""]]:
        """The nearest point, the force along each axis of the ball, and the ball's multiplier.

        The multiplier takes one Newton step from `pressure`, its value at the last iterate.
        """
        left, columns = self.frame.region.left, point.x.shape[1]
        reduced = jnp.hstack([point.x, point.rows @ left])
        heights = self.normals @ reduced.ravel()
        excess, force = heights[: len(self.levels)] - self.levels, heights[len(self.levels) :]
        if len(ball_scale):
            stiffness = ball_scale**2 * self.squared_axes
            terms = (ball_scale * force / (1 + pressure * stiffness)) ** 2
            square, slope = jnp.sum(terms), jnp.sum(terms * stiffness / (1 + pressure * stiffness))
            # One over the norm is concave in the multiplier, and nearly linear.
            pressure = jnp.fmax(pressure + (jnp.sqrt(square) - 1) * square / slope, 0)
            force *= pressure * ball_scale**2 / (1 + pressure * stiffness)
        reduced -= (jnp.concatenate([excess, force]) @ self.normals).reshape(reduced.shape)
        return Pair(reduced[:, :columns], reduced[:, columns:] @ left.T), force, pressure
