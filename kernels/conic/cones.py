"""The algebra of the two cones: the orthant, and Lorentz cones along the last axis."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Vector = Float[Array, "..."]


class Orthant(NamedTuple):
    """An interior primal-dual pair of the orthant, with its Nesterov–Todd scaling W."""

    slack: Vector
    dual: Vector

    @classmethod
    def at(cls, slack: Vector, dual: Vector) -> "Orthant":
        return cls(slack, dual)

    @classmethod
    def centred(cls, slack: Vector, dual: Vector) -> "Orthant":
        return cls(slack, dual)

    @staticmethod
    def identity(like: Vector) -> Vector:
        return jnp.ones_like(like)

    @staticmethod
    def inverse(point: Vector) -> Vector:
        return 1 / point

    @staticmethod
    def depth(point: Vector) -> Vector:
        """The largest multiple of the identity that can be taken away inside the cone."""
        return point

    @staticmethod
    def project(point: Vector) -> Vector:
        return jnp.maximum(point, 0)

    @staticmethod
    def exit_rate(point: Vector, direction: Vector) -> Vector:
        """One over the step along `direction` that reaches the boundary from an interior point."""
        return -direction / point

    def stiffen(self, vector: Vector) -> Vector:
        """W⁻² vector."""
        return vector * (self.dual / self.slack)

    def recentring(self, target: Vector, slack_step: Vector, dual_step: Vector) -> Vector:
        """The right side of ds + W² dλ that aims at the central path, with Mehrotra's term."""
        return (target - slack_step * dual_step) / self.dual - self.slack


def _dot(left: Vector, right: Vector) -> Vector:
    return jnp.sum(left * right, axis=-1, keepdims=True)


def _is_head(point: Vector) -> np.ndarray:
    # Masks, where slices and concatenations would multiply the time that XLA takes to compile.
    return np.arange(point.shape[-1]) == 0


def _join(head: Vector, tail: Vector) -> Vector:
    return jnp.where(_is_head(tail), head, tail)


def _tail_dot(left: Vector, right: Vector) -> Vector:
    return _dot(left, right * ~_is_head(right))


def _tail_norm(point: Vector) -> Vector:
    return jnp.sqrt(_tail_dot(point, point))


def reflect(point: Vector) -> Vector:
    """J point: the head kept, the tail negated."""
    return point * np.where(_is_head(point), 1.0, -1.0)


def _determinant(point: Vector) -> Vector:
    return _dot(point, reflect(point))


def _boost(axis: Vector, vector: Vector) -> Vector:
    """The hyperbolic rotation that takes the identity to `axis`, which has determinant 1."""
    mirror = axis + _is_head(axis) * 1.0
    return mirror * (_dot(mirror, vector) / mirror[..., :1]) - reflect(vector)


class Lorentz(NamedTuple):
    """An interior primal-dual pair of cones head ≥ ‖tail‖, with W = size · boost(axis)."""

    slack: Vector
    dual: Vector
    size: Vector
    axis: Vector

    @classmethod
    def at(cls, slack: Vector, dual: Vector) -> "Lorentz":
        slack_size, dual_size = jnp.sqrt(_determinant(slack)), jnp.sqrt(_determinant(dual))
        unit_slack, unit_dual = slack / slack_size, dual / dual_size
        axis = (unit_slack + reflect(unit_dual)) / jnp.sqrt(2 + 2 * _dot(unit_slack, unit_dual))
        return cls(slack, dual, jnp.sqrt(slack_size / dual_size), axis)

    @classmethod
    def centred(cls, slack: Vector, dual: Vector) -> "Lorentz":
        """The nearby pair on the central path, where alone the scaling has the cone's curvature."""
        balance = jnp.sqrt(slack[..., :1] / dual[..., :1])
        tail = slack / balance - dual * balance
        product = jnp.maximum(_dot(slack, dual), 1e-10 * slack[..., :1] * dual[..., :1])
        point = _join(jnp.sqrt(_tail_dot(tail, tail) + 4 * product), tail) / 2
        return cls.at(point * balance, reflect(point) / balance)

    @staticmethod
    def identity(like: Vector) -> Vector:
        return jnp.ones_like(like) * _is_head(like)

    @staticmethod
    def inverse(point: Vector) -> Vector:
        return reflect(point) / _determinant(point)

    @staticmethod
    def depth(point: Vector) -> Vector:
        return point[..., :1] - _tail_norm(point)

    @staticmethod
    def project(point: Vector) -> Vector:
        head, norm = point[..., :1], _tail_norm(point)
        new_norm = jnp.clip((head + norm) / 2, 0, norm)
        shrink = new_norm / jnp.where(norm > 0, norm, 1)
        return _join(jnp.maximum(head, new_norm), point * shrink)

    @staticmethod
    def exit_rate(point: Vector, direction: Vector) -> Vector:
        size = jnp.sqrt(_determinant(point))
        return -Lorentz.depth(_boost(reflect(point) / size, direction)) / size

    def scale(self, vector: Vector) -> Vector:
        """W vector."""
        return self.size * _boost(self.axis, vector)

    def unscale(self, vector: Vector) -> Vector:
        """W⁻¹ vector."""
        return _boost(reflect(self.axis), vector) / self.size

    def stiffen(self, vector: Vector) -> Vector:
        mirrored = reflect(self.axis)
        return (2 * mirrored * _dot(mirrored, vector) - reflect(vector)) / self.size**2

    def compliance(self) -> Float[Array, "size size"]:
        """W² of a single cone, as a matrix."""
        signs = reflect(jnp.ones_like(self.axis))
        return self.size**2 * (2 * jnp.outer(self.axis, self.axis) - jnp.diag(signs))

    def recentring(self, target: Vector, slack_step: Vector, dual_step: Vector) -> Vector:
        point, left, right = self.scale(self.dual), self.unscale(slack_step), self.scale(dual_step)
        product = _join(_dot(left, right) - target, left[..., :1] * right + right[..., :1] * left)
        # Divide that Jordan product by the scaled point.
        head = _dot(reflect(point), product) / _determinant(point)
        return -self.slack - self.scale(_join(head, (product - head * point) / point[..., :1]))


Cone = Orthant | Lorentz


def longest_step(kinds: list[type[Cone]], points: list[Vector], steps: list[Vector]) -> Vector:
    """A step length of at most 1 that stops just short of the cones' boundary."""
    rates = [jnp.max(k.exit_rate(at, d)) for k, at, d in zip(kinds, points, steps, strict=True)]
    return 1 / jnp.maximum(jnp.max(jnp.stack(rates)) / 0.99, 1)
