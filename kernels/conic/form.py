"""The one problem form, and the one certificate.

Every problem takes one or two members x of a region, and maximises objective·x / denominator·x
subject to equalities·x = totals and ‖ball_scale ∘ (ball·x)‖ ≤ 1.
"""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .region import Region


class Frame(NamedTuple):
    """What all the problems of a batch share. `start` is strictly feasible, but for the ball."""

    region: Region
    equalities: Float[Array, "equalities blocks columns"]
    totals: Float[Array, " equalities"]
    ball: Float[Array, "ball blocks columns"]
    start: Float[Array, "blocks columns"]


class Program(NamedTuple):
    """What one problem adds to its frame. The solvers see it rescaled, by the two units."""

    objective: Float[Array, "blocks columns"]
    denominator: Float[Array, "blocks columns"] | None
    ball_scale: Float[Array, " ball"]
    multiplier_unit: Float[Array, ""]
    value_unit: Float[Array, ""]


class Point(NamedTuple):
    """A primal guess, with multipliers for the region's rows and for the ball's."""

    x: Float[Array, "*batch blocks columns"]
    multipliers: Float[Array, "*batch blocks rows"]
    influence: Float[Array, "*batch ball"]


class Solution(NamedTuple):
    """A point with its certificate: the optimum lies between `attained` and `bound`."""

    point: Point
    allowance: Float[Array, "*batch blocks components"]
    subject: Float[Array, "*batch subject"]
    attained: Float[Array, "*batch"]
    bound: Float[Array, "*batch"]


class Problem(eqx.Module):
    """One problem's data. In a batch, every field has the leading axes (problems, sides)."""

    @abc.abstractmethod
    def program(self, frame: Frame) -> Program: ...

    @abc.abstractmethod
    def attained(self, frame: Frame, x: Float[Array, "blocks columns"]) -> Float[Array, ""]:
        """A value that members x of the region attain."""

    @abc.abstractmethod
    def bound(
        self,
        frame: Frame,
        allowance: Float[Array, "blocks components"],
        influence: Float[Array, " ball"],
    ) -> Float[Array, ""]:
        """A value that nothing feasible exceeds, whatever the multipliers."""

    @abc.abstractmethod
    def gap_scale(self, attained: Float[Array, "*batch sides"]) -> Float[Array, "*batch sides"]:
        """The size that a gap is measured against. This one is called on the batch."""

    def certify(self, frame: Frame, point: Point, exact: bool) -> Solution:
        """Judge a solver's point. `exact` uses the full rows, as every reported bound must."""
        region = frame.region
        x, multipliers = jnp.maximum(point.x, 0), region.rows.project(point.multipliers)
        point = Point(region.restore(x, exact), multipliers, point.influence)
        return self.certificate(frame, point, region.allowance(multipliers, exact))

    def certificate(self, frame: Frame, point: Point, allowance: Array) -> Solution:
        """The certificate of a feasible point, whose multipliers have this allowance."""
        bound = self.bound(frame, allowance, point.influence)
        return Solution(point, allowance, self.subject, self.attained(frame, point.x), bound)

    @property
    def subject(self) -> Float[Array, " subject"]:
        """What `adapt` needs to know of the problem that a solution was made for."""
        return jnp.zeros(0)

    def adapt(self, frame: Frame, guess: Solution) -> Solution:
        """The certificate that a like problem's solution, or a blend of several, gives this one."""
        return self.certificate(frame, guess.point, guess.allowance)

    def gap(
        self, attained: Float[Array, "*batch sides"], bound: Float[Array, "*batch sides"]
    ) -> Float[Array, "*batch"]:
        """The worse side's gap, as a share of the gap_scale."""
        excess = jnp.maximum(bound - attained, 0)
        shares = jnp.where(excess == 0, 0, excess / self.gap_scale(attained))
        return jnp.where(jnp.isnan(shares).any(-1), jnp.nan, shares.max(-1))


def certified_maximum(
    values: Float[Array, "... components"],
    allowance: Float[Array, "... components"],
    weights: Float[Array, "... components"] | float = 1.0,
) -> Float[Array, "..."]:
    """A bound on Σ w·weights·values / Σ w·weights for every w ≥ 0 with allowance·w ≥ 0.

    A weight may be zero: its component then leaves the bound finite only if it is allowed nothing.
    """
    terms = values + jnp.where(allowance == 0, 0, allowance / weights)
    # XLA's maximum can skip a NaN.
    return jnp.max(jnp.where(jnp.isnan(terms), jnp.inf, terms), axis=-1)
