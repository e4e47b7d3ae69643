"""The three problems: the range of a ratio, the modulus of continuity and the minimax estimator."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .form import Frame, Problem, Program, Solution, certified_maximum
from .region import Region

Penalty = Callable[[Any, Float[Array, " ball"]], Float[Array, ""]]

# A range narrower than this share of its components' values counts as that wide.
_NARROWEST = 1e-6
# The solvers square weights, so they see none below this. The certificate sees the true ones.
_LIGHTEST = 1e-140
_RIDGE = 0.01


def _unit(objective: Float[Array, " components"], frame: Frame) -> Float[Array, ""]:
    size = jnp.abs(objective) @ frame.region.centre[: objective.shape[0]]
    return jnp.where(size > 0, size, 1)


class Ratio(Problem):
    """The largest Σ w·weights·values / Σ w·weights. The two sides are `values` and its negative.

    A ratio that is known to be at most `cap` counts as that where it is larger.
    """

    values: Float[Array, " components"]
    weights: Float[Array, " components"]
    cap: Float[Array, ""] | None = None

    def capped(self, value: Array) -> Array:
        return value if self.cap is None else jnp.minimum(value, self.cap)

    @staticmethod
    def frame(region: Region) -> Frame:
        total = region.rows.pad(jnp.ones((1, 1, region.rows.components)))
        return Frame(region, total, jnp.ones(1), total[:0], region.centre[None])

    def program(self, frame: Frame) -> Program:
        rows = frame.region.rows
        weights = jnp.maximum(self.weights, _LIGHTEST)
        mass = weights @ frame.region.centre[: rows.components]
        objective = (self.values - self.attained(frame, frame.start)) * weights
        spread = jnp.ptp(self.values)
        # Where one component outweighs the rest, the centre alone sees almost no spread.
        unit = jnp.maximum(_unit(objective, frame), 1e-2 * spread * mass)
        objective, denominator = rows.pad(objective / unit), rows.pad(weights / mass)
        return Program(objective[None], denominator[None], jnp.zeros(0), unit, unit / mass)

    def attained(self, frame: Frame, x: Float[Array, "1 columns"]) -> Float[Array, ""]:
        mass = x[0, : self.weights.shape[0]] * self.weights
        return self.capped(jnp.sum(mass * self.values) / jnp.sum(mass))

    def bound(
        self, frame: Frame, allowance: Float[Array, "1 components"], influence: Float[Array, " 0"]
    ) -> Float[Array, ""]:
        return self.capped(certified_maximum(self.values, allowance[0], self.weights))

    def gap_scale(self, attained: Float[Array, "*batch 2"]) -> Float[Array, "*batch 2"]:
        floor = _NARROWEST * jnp.ptp(self.values, axis=-1) + 1e-9 * jnp.abs(attained)
        return jnp.maximum(jnp.sum(attained, axis=-1, keepdims=True), floor)


class PairProblem(Problem):
    """How far `functional` can differ between two members that the `design` R can hardly separate.

    The dual is an affine estimator: its influence u has standard error ‖u‖, and its bias at the
    weights w is (functional − Rᵀu)·w up to a constant. The ball's last row is the total weight.
    At each component the functional may be up to `slack` higher or lower.
    """

    functional: Float[Array, " components"]
    slack: Float[Array, " components"] | None = eqx.field(default=None, kw_only=True)

    def each_way(self, functional: Float[Array, "... components"]) -> Array:
        """The most that a functional with this slack can be, and the most that its negative can."""
        both = jnp.stack([functional, -functional], axis=-2)
        return both if self.slack is None else both + self.slack[..., None, :]

    @staticmethod
    def _ball(region: Region, design: Float[Array, "rank components"]) -> Array:
        difference = jnp.stack([design, -design], axis=1)
        return region.rows.pad(jnp.concatenate([difference, jnp.ones_like(difference[:1])]))

    def _program(self, frame: Frame, design_scale: Array, total_scale: float) -> Program:
        centred = self.functional - self.functional @ frame.region.centre[: len(self.functional)]
        both = self.each_way(centred)
        unit = jnp.maximum(_unit(centred, frame), 0.1 * jnp.max(jnp.abs(both)))
        objective = frame.region.rows.pad(both / unit)
        scale = jnp.full(len(frame.ball), design_scale).at[-1].set(total_scale)
        return Program(objective, None, scale, unit, unit)

    def _separation(self, frame: Frame, x: Float[Array, "2 columns"]) -> tuple[Array, Array]:
        distance = jnp.linalg.norm(frame.ball[:-1, 0] @ (x[0] - x[1]))
        return jnp.sum(self.each_way(self.functional) * x[:, : len(self.functional)]), distance

    @staticmethod
    def same_total(ball: Float[Array, "ball 2 columns"]) -> Float[Array, "1 2 columns"]:
        return ball[-1:] * jnp.array([[1.0], [-1.0]])

    def bias(self, frame: Frame, influence: Float[Array, "... rank"]) -> Array:
        """What the estimator leaves out of the functional at each component, and its negative."""
        bias = self.functional - influence @ frame.ball[:-1, 0, : self.functional.shape[-1]]
        return self.each_way(bias)

    @property
    def subject(self) -> Float[Array, " components"]:
        return self.functional

    def adapt(self, frame: Frame, guess: Solution) -> Solution:
        """A ridge estimator of the change in the functional keeps the bias as it was."""
        design = frame.ball[:-1, 0, : len(self.functional)]
        change = design @ (self.functional - guess.subject) / (jnp.sum(design**2, 1) + _RIDGE)
        point = guess.point._replace(influence=guess.point.influence + jnp.pad(change, (0, 1)))
        return self.certificate(frame, point, guess.allowance)

    @abc.abstractmethod
    def dual_penalty(self, frame: Frame, solution: Solution) -> tuple[Array, Penalty]:
        """The prices y of the ball's rows, and the term φ(problem, y) of the Lagrangian."""

    def _bias_and_se(self, frame: Frame, allowance: Array, influence: Array) -> tuple[Array, Array]:
        extremes = certified_maximum(self.bias(frame, influence[:-1]), allowance)
        return jnp.maximum(jnp.sum(extremes), 0) / 2, jnp.linalg.norm(influence[:-1])

    def gap_scale(self, attained: Float[Array, "*batch sides"]) -> Float[Array, "*batch sides"]:
        return jnp.maximum(attained, 1e-9 * jnp.max(jnp.abs(self.functional), axis=-1))


class ModulusProblem(PairProblem):
    """The largest functional·(w₁ − w₂) with ‖R(w₁ − w₂)‖ ≤ delta."""

    delta: Float[Array, ""]

    @classmethod
    def frame(cls, region: Region, design: Float[Array, "rank components"]) -> Frame:
        ball = cls._ball(region, design)
        each_total = jnp.eye(2)[:, :, None] * ball[-1]
        return Frame(region, each_total, jnp.ones(2), ball, jnp.tile(region.centre, (2, 1)))

    def program(self, frame: Frame) -> Program:
        return self._program(frame, 1 / self.delta, 0.0)

    def attained(self, frame: Frame, x: Float[Array, "2 columns"]) -> Float[Array, ""]:
        gain, distance = self._separation(frame, x)
        return gain * self.delta / jnp.maximum(distance, self.delta)

    def bound(self, frame: Frame, allowance: Array, influence: Array) -> Float[Array, ""]:
        bias, se = self._bias_and_se(frame, allowance, influence)
        return 2 * bias + self.delta * se

    def dual_penalty(self, frame: Frame, solution: Solution) -> tuple[Array, Penalty]:
        price = -solution.point.influence
        _, distance = self._separation(frame, solution.point.x)
        # The norm is rounded off so that its slope is the distance, also inside the ball.
        room = jnp.maximum((self.delta / jnp.maximum(distance, 1e-9 * self.delta)) ** 2 - 1, 1e-9)
        rounding = room * jnp.sum(price[:-1] ** 2) + (1e-12 * solution.bound / self.delta) ** 2
        return price, lambda moved, y: moved.delta * jnp.sqrt(y[:-1] @ y[:-1] + rounding + 1e-200)


class Minimax(PairProblem):
    """The least √(bias² + variance_price · variance) of any affine estimator."""

    variance_price: Float[Array, ""]

    @classmethod
    def frame(cls, region: Region, design: Float[Array, "rank components"]) -> Frame:
        ball = cls._ball(region, design)
        start = jnp.tile(region.centre / 4, (2, 1))
        return Frame(region, cls.same_total(ball), jnp.zeros(1), ball, start)

    def program(self, frame: Frame) -> Program:
        return self._program(frame, self.variance_price**-0.5, 1.0)

    def attained(self, frame: Frame, x: Float[Array, "2 columns"]) -> Float[Array, ""]:
        gain, distance = self._separation(frame, x)
        return gain / jnp.sqrt(4 + distance**2 / self.variance_price)

    def bound(self, frame: Frame, allowance: Array, influence: Array) -> Float[Array, ""]:
        bias, se = self._bias_and_se(frame, allowance, influence)
        return jnp.sqrt(bias**2 + self.variance_price * se**2)

    def dual_penalty(self, frame: Frame, solution: Solution) -> tuple[Array, Penalty]:
        # The pair t·w maximises functional·d − ½‖R d‖² − 2Γt², whose multipliers these are.
        gain, distance = self._separation(frame, solution.point.x)
        t = jnp.maximum(gain / (distance**2 + 4 * self.variance_price), 1e-100)
        price = (-solution.point.influence).at[-1].set(-2 * self.variance_price * t)
        return (
            price,
            lambda moved, y: (y[:-1] @ y[:-1] + y[-1] ** 2 / moved.variance_price) / (2 * t),
        )
