"""Peaceman–Rachford splitting between the cones and the rest, with Halpern's anchor and restarts."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .form import Frame, Point, Program
from .projector import Pair, Projector
from .solver import Solver, select

H = dict(row=0.05, power=0.5, step=1.0, smooth=0.5, enough=0.2, long=0.2, margin=0.5, side=0.0, live=1.0, need=0.8, bias=1.0, mid=0.5)


class _State(NamedTuple):
    iterate: Pair
    anchor: Pair
    step_size: Float[Array, ""]
    level: Float[Array, ""]
    pressure: Float[Array, ""]
    first_residual: Float[Array, ""]
    last_residual: Float[Array, ""]
    age: Float[Array, ""]
    steps: Float[Array, ""]


def _distance(a: Pair, b: Pair) -> Array:
    return jnp.sqrt(jnp.sum((a.x - b.x) ** 2) + jnp.sum((a.rows - b.rows) ** 2))


class Projected(Solver):
    """The first-order solver: some thousand steps, each a few thin matrix products."""

    max_steps: int = eqx.field(static=True, default=10_000)
    aim: ClassVar[float] = 0.8

    @property
    def stride(self) -> int:
        return max(1, min(40, self.max_steps))

    def batch_size(self) -> int:
        return 16 if jax.default_backend() == "cpu" else 8192

    def setup(self, frame: Frame) -> Projector:
        centre = frame.region.centre
        scale = (centre * frame.region.rows.components) ** H["power"]
        return Projector.factor(frame, scale, jnp.asarray(H["row"]))

    def start(self, shared: Projector, program: Program) -> _State:
        frame, zero = shared.frame, jnp.zeros(())
        first = Pair(
            frame.start / shared.column_scale, shared.row_scale * frame.region.apply(frame.start)
        )
        step_size = H["step"] / jnp.linalg.norm(program.objective * shared.column_scale)
        return _State(first, first, step_size, zero, zero, zero + jnp.inf, zero, zero, zero)

    def advance(
        self, shared: Projector, program: Program, state: _State, accuracy: Float[Array, ""]
    ) -> tuple[_State, Point, Bool[Array, ""]]:
        region = shared.frame.region
        gain = program.objective
        if program.denominator is not None:
            gain = gain - state.level * program.denominator
        push = state.step_size * gain * shared.column_scale

        def split(point: Pair) -> tuple[Pair, Pair]:
            primal = Pair(jnp.maximum(point.x, 0), region.rows.project(point.rows))
            return primal, jax.tree.map(jnp.subtract, primal, point)

        def reflect(point: Pair, pressure: Array):
            mirrored = jax.tree.map(jnp.add, *split(point))
            pushed = mirrored._replace(x=mirrored.x + push)
            flat, force, pressure = shared.project(pushed, program.ball_scale, pressure)
            return jax.tree.map(lambda a, b: 2 * a - b, flat, mirrored), flat, force, pressure

        def step(count, carry):
            image, _, _, pressure = reflect(*carry)
            pull = 1 / (state.age + count + 2)
            return jax.tree.map(lambda a, b: a + pull * (b - a), image, state.anchor), pressure

        iterate, pressure = jax.lax.fori_loop(0, self.stride, step, (state.iterate, state.pressure))
        image, flat, force, pressure = reflect(iterate, pressure)
        residual = _distance(image, iterate)
        middle = jax.tree.map(lambda a, b: (a + H["mid"] * (b - a)), iterate, image)
        primal, dual = split(middle)
        lift = jnp.max(-flat.x * shared.column_scale / region.centre, axis=1, keepdims=True, initial=0)
        x = jnp.where(H["side"] > 0, jnp.maximum(flat.x * shared.column_scale + lift * region.centre, 0), primal.x * shared.column_scale)
        point = Point(x, dual.rows * shared.row_scale / state.step_size, shared.rotation @ force / state.step_size)

        age, steps = state.age + self.stride, state.steps + self.stride
        level = state.level
        if program.denominator is not None:
            y = primal.x * shared.column_scale
            level = jnp.vdot(program.objective, y) / jnp.vdot(program.denominator, y) + H["margin"] * accuracy
        old_primal, old_dual = split(state.anchor)
        change = (H["bias"] * _distance(primal, old_primal) / _distance(dual, old_dual)) ** H["smooth"]
        change = jnp.clip(jnp.nan_to_num(change, nan=1), 0.1, 10)
        anchor = jax.tree.map(lambda a, b: a - change * b, primal, dual)
        first = jnp.where(state.age == 0, residual, state.first_residual)
        restart = (residual < H["enough"] * first) | (age >= H["long"] * steps) | ((residual < H["need"] * first) & (residual > state.last_residual))
        fresh = _State(anchor, anchor, state.step_size * change, level, pressure * change, first, residual, 0 * age, steps)
        going = _State(iterate, state.anchor, state.step_size, jnp.where(H["live"] > 0, level, state.level), pressure, first, residual, age, steps)
        return select(restart, fresh, going), point, ~jnp.isfinite(residual)
