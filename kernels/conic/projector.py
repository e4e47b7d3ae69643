"""The projection onto everything but the cones: the rows' graph, the equalities and the ball.

It acts on (x, s) = (members / column_scale, row_scale · their rows). The rows have low rank, so s
enters through its few coordinates in a basis, and the projection is four thin matrix products.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from .form import Frame


class Pair(NamedTuple):
    """A vector of the space in which the first-order solver moves."""

    x: Float[Array, "blocks columns"]
    rows: Float[Array, "blocks rows"]


class Projector(NamedTuple):
    """Orthogonal `normals`: unit ones to hold at `levels`, then the ball's principal axes."""

    frame: Frame
    column_scale: Float[Array, " columns"]
    row_scale: Float[Array, ""]
    normals: Float[Array, "normals blocks*(columns+rank)"]
    levels: Float[Array, " flat"]
    squared_axes: Float[Array, " ball"]
    rotation: Float[Array, "ball ball"]

    @classmethod
    def factor(cls, frame: Frame, column_scale: Array, row_scale: Array) -> "Projector":
        blocks, rank = len(frame.start), frame.region.left.shape[1]

        def lift(rows: Array) -> Array:
            padded = jnp.pad(rows * column_scale, [(0, 0), (0, 0), (0, rank)])
            return padded.reshape(len(rows), blocks * padded.shape[-1])

        graph = jnp.hstack([row_scale * frame.region.right.T * column_scale, -jnp.eye(rank)])
        flat, _ = jnp.linalg.qr(jnp.vstack([block_diag(*[graph] * blocks), lift(frame.equalities)]).T)
        start = jnp.hstack([frame.start / column_scale, row_scale * frame.start @ frame.region.right])
        ball = lift(frame.ball)
        ball -= ball @ flat @ flat.T
        rotation = jnp.eye(len(ball))
        if len(ball):
            # The last row treats both members alike, so it is orthogonal to the rest already.
            axes = jnp.linalg.svd(ball[:-1], full_matrices=False)[0]
            rotation = rotation.at[:-1, :-1].set(axes)
        ball = rotation.T @ ball
        normals, squared_axes = jnp.vstack([flat.T, ball]), jnp.sum(ball**2, axis=1)
        levels = start.ravel() @ flat
        return cls(frame, column_scale, row_scale, normals, levels, squared_axes, rotation)

    def project(
        self, point: Pair, ball_scale: Float[Array, " ball"], pressure: Float[Array, ""]
    ) -> tuple[Pair, Float[Array, " ball"], Float[Array, ""]]:
        """The nearest point, the force on each axis of the ball, and the ball's multiplier.

        The multiplier takes one Newton step from `pressure`, its value at the last iterate.
        """
        left, columns = self.frame.region.left, point.x.shape[1]
        reduced = jnp.hstack([point.x, point.rows @ left])
        heights = self.normals @ reduced.ravel()
        excess, force = heights[: len(self.levels)] - self.levels, heights[len(self.levels) :]
        if len(ball_scale):
            stiffness = ball_scale**2 * self.squared_axes
            terms = (ball_scale * force / (1 + pressure * stiffness)) ** 2
            length, slope = jnp.sum(terms), terms @ (stiffness / (1 + pressure * stiffness))
            pressure = jnp.fmax(pressure + (jnp.sqrt(length) - 1) * length / slope, 0)
            force *= pressure * ball_scale**2 / (1 + pressure * stiffness)
        reduced -= (jnp.concatenate([excess, force]) @ self.normals).reshape(reduced.shape)
        return Pair(reduced[:, :columns], reduced[:, columns:] @ left.T), force, pressure
