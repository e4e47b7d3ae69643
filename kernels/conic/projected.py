"""Peaceman–Rachford splitting between the cones and the rest, with Halpern's anchor and restarts.

An iterate is primal − step_size · dual, for a complementary pair that the cones' projection
recovers. A ratio is maximised as Dinkelbach did, through objective − level · denominator.
"""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..staging.tuning import tuning
from .form import Frame, Point, Program
from .projector import Pair, Projector
from .solver import Solver, select

# The anchor is renewed once it has served for this share of all the steps so far.
_ANCHOR_LIFE = 0.2
# The level stays above the ratio by this share of the accuracy. Every component then has room
# for an error in the multipliers, however small its denominator.
_MARGIN = 0.3


class _State(NamedTuple):
    iterate: Pair
    anchor: Pair
    step_size: Float[Array, ""]
    level: Float[Array, ""]
    pressure: Float[Array, ""]
    anchor_age: Float[Array, ""]
    steps: Float[Array, ""]


def _add(a: Pair, factor: Array | float, b: Pair) -> Pair:
    return Pair(a.x + factor * b.x, a.rows + factor * b.rows)


def _norm(pair: Pair) -> Float[Array, ""]:
    return jnp.sqrt(jnp.sum(pair.x**2) + jnp.sum(pair.rows**2))


def _split(frame: Frame, iterate: Pair) -> tuple[Pair, Pair]:
    """The primal, and the dual times the step size."""
    primal = Pair(jnp.maximum(iterate.x, 0), frame.region.rows.project(iterate.rows))
    return primal, _add(primal, -1, iterate)


def _level(program: Program, x: Float[Array, "blocks columns"]) -> Float[Array, ""]:
    if program.denominator is None:
        return jnp.zeros(())
    mass = jnp.sum(program.denominator * x)
    return jnp.where(mass > 0, jnp.sum(program.objective * x) / mass, 0)


def _gain(program: Program, level: Float[Array, ""]) -> Float[Array, "blocks columns"]:
    if program.denominator is None:
        return program.objective
    return program.objective - level * program.denominator


class Projected(Solver):
    """The first-order solver: some thousand steps, each of them a few thin matrix products."""

    max_steps: int = eqx.field(static=True, default=20_000)
    aim: ClassVar[float] = 0.7

    @property
    def stride(self) -> int:
        return min(max(self.max_steps, 1), 40)

    def batch_size(self, frame: Frame) -> int:
        return tuning().first_order_batch

    def setup(self, frame: Frame) -> Projector:
        return Projector.factor(frame)

    def start(self, shared: Projector, program: Program) -> _State:
        iterate, zero = shared.primal(shared.frame.start), jnp.zeros(())
        step_size = 1 / jnp.linalg.norm(program.objective * shared.column_scale)
        return _State(iterate, iterate, step_size, zero, zero, zero, zero)

    def resume(self, shared: Projector, program: Program, guess: Point) -> _State:
        frame, rows, scale = shared.frame, shared.frame.region.rows, program.ball_scale
        x = guess.x / jnp.maximum(jnp.linalg.norm(scale * jnp.tensordot(frame.ball, guess.x)), 1)
        level = _level(program, x)
        profit = _gain(program, level) + frame.region.adjoint(guess.multipliers)
        profit -= jnp.tensordot(guess.influence, frame.ball, 1)
        best = jnp.max(profit[:, : rows.components], axis=1, keepdims=True)
        regret = jnp.maximum(best * rows.pad(jnp.ones(rows.components)) - profit, 0)
        primal = shared.primal(x)
        dual = Pair(regret * shared.column_scale, guess.multipliers / shared.row_scale)
        # In a blend of solutions it is the primal that has far to go, so the step is long.
        step_size = 3 * _norm(primal) / _norm(dual)
        iterate, zero = _add(primal, -step_size, dual), jnp.zeros(())
        pressure = step_size * jnp.linalg.norm(jnp.where(scale > 0, guess.influence / scale, 0))
        return _State(iterate, iterate, step_size, level, pressure, zero, zero)

    def advance(
        self, shared: Projector, program: Program, state: _State, accuracy: Float[Array, ""]
    ) -> tuple[_State, Point, Bool[Array, ""]]:
        frame, step_size = shared.frame, state.step_size
        push = step_size * shared.column_scale * _gain(program, state.level + _MARGIN * accuracy)

        def step(count: Array, carry: tuple[Pair, Array, Array]) -> tuple[Pair, Array, Array]:
            iterate, _, pressure = carry
            primal, dual = _split(frame, iterate)
            mirrored = _add(primal, 1, dual)
            pushed = mirrored._replace(x=mirrored.x + push)
            flat, force, pressure = shared.project(pushed, program.ball_scale, pressure)
            image = _add(flat, 1, _add(flat, -1, mirrored))
            pull = 1 / (state.anchor_age + count + 2)
            return _add(image, pull, _add(state.anchor, -1, image)), force, pressure

        first = state.iterate, jnp.zeros_like(program.ball_scale), state.pressure
        iterate, force, pressure = jax.lax.fori_loop(0, self.stride, step, first)
        primal, dual = _split(frame, iterate)
        x, influence = primal.x * shared.column_scale, shared.rotation @ force / step_size
        point = Point(x, dual.rows * shared.row_scale / step_size, influence)
        age, steps = state.anchor_age + self.stride, state.steps + self.stride
        going = _State(iterate, state.anchor, step_size, _level(program, x), pressure, age, steps)

        # At a restart, the step size moves toward making primal and dual travel equally far.
        old_primal, old_dual = _split(frame, state.anchor)
        imbalance = 0.8 * _norm(_add(primal, -1, old_primal)) / _norm(_add(dual, -1, old_dual))
        change = jnp.clip(jnp.where(imbalance > 0, imbalance, 1) ** 0.4, 0.1, 10)
        anchor = _add(primal, -change, dual)
        fresh = _State(
            anchor, anchor, change * step_size, going.level, change * pressure, 0 * age, steps
        )
        state = select(age >= _ANCHOR_LIFE * steps, fresh, going)
        return state, point, ~jnp.isfinite(jnp.sum(x))
