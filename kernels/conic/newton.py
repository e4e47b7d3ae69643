"""Mehrotra's interior-point method on the self-dual embedding.

The embedding lets the scale τ shrink without limit. Ratios far in the tails need that:
their denominator at the optimum is many orders below its value at the centre.
"""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..staging.sizes import factoring_batch
from .cones import Cone, Lorentz, Orthant, Vector, longest_step
from .form import Frame, Point, Program
from .solver import Solver
from .system import DenseRows, System, Unknowns

# One cone among hundreds of rows needs a heavier barrier, or iterates would hug it.
_BALL_WEIGHT = 10
# Off the central path, a curved cone's solution is only as good as the square root of the gap.
_NEAR, _FINAL_CENTRING = 1e-4, 0.2


class _State(NamedTuple):
    """Both lists run: the scale τ, x, the parts of the region's rows, and the ball if any."""

    slacks: list[Vector]
    duals: list[Vector]
    prices: Float[Array, " equalities"]
    pace: Float[Array, ""]


def _kinds(frame: Frame) -> list[type[Cone]]:
    return [Orthant, Orthant, *frame.region.rows.kinds] + [Lorentz] * bool(len(frame.ball))


def _weights(frame: Frame) -> list[float]:
    return [1, 1, *frame.region.rows.barrier_weights] + [_BALL_WEIGHT] * bool(len(frame.ball))


def _dense_rows(frame: Frame, program: Program) -> tuple[DenseRows, Array, int]:
    """The ball's cone and then the equalities, as rows·x + offsets·τ; and the cone's size."""
    if program.denominator is not None:
        return DenseRows(program.denominator[None]), -jnp.ones(1), 0
    ball = len(frame.ball)
    matrix = jnp.concatenate([jnp.zeros_like(frame.ball[:1]), frame.ball, frame.equalities])
    scale = jnp.pad(program.ball_scale, (1, len(frame.totals)), constant_values=1)
    offsets = jnp.concatenate([jnp.ones(1), jnp.zeros(ball), -frame.totals])
    return DenseRows(matrix, scale, mirrored=ball), offsets, ball + 1


class Newton(Solver):
    """The second-order solver: some twenty steps, each of which factors a small matrix."""

    max_steps: int = eqx.field(static=True, default=1000)
    aim: ClassVar[float] = 0.1
    polish: ClassVar[float] = 1e-3

    def batch_size(self, frame: Frame) -> int:
        (rows, rank), (blocks, columns) = frame.region.left.shape, frame.start.shape
        return factoring_batch(blocks * (rows + columns) * rank**2 + columns * len(frame.ball) ** 2)

    def start(self, shared: Frame, program: Program) -> _State:
        frame, region = shared, shared.region
        rows, offsets, ball = _dense_rows(frame, program)
        slacks = [jnp.ones(()), frame.start, *region.rows.split(region.apply(frame.start))]
        slacks += [(rows.apply(frame.start) + offsets)[:ball]] * bool(ball)
        barrier = 1 / frame.start.size
        parts = zip(_kinds(frame), _weights(frame), slacks, strict=True)
        duals = [barrier * weight * kind.inverse(slack) for kind, weight, slack in parts]
        return _State(slacks, duals, jnp.zeros(len(offsets) - ball), jnp.ones(()))

    def resume(self, shared: Frame, program: Program, guess: Point) -> _State:
        """The guess, mixed with enough of the cold start to cover what is wrong with it."""
        frame, region, cold = shared, shared.region, self.start(shared, program)
        dense, offsets, ball = _dense_rows(frame, program)
        x = guess.x * region.total(frame.start)
        image, equalities = dense.apply(x), dense.matrix[ball:]
        tau = jnp.linalg.norm(image[:ball]) if ball else image[0]
        tau = jnp.where(jnp.any(frame.totals != 0) & bool(ball), 1.0, tau)
        pull = -guess.influence / jnp.where(program.ball_scale > 0, program.ball_scale, jnp.inf)
        pull = jnp.append(jnp.linalg.norm(pull), pull)[:ball]
        gain = program.objective + region.adjoint(guess.multipliers)
        gain += dense.adjoint(jnp.pad(pull, (0, len(equalities))))
        # These prices leave no cost on the guess's own components.
        signed = jnp.sign(equalities) * x
        prices = -jnp.tensordot(signed, gain) / jnp.sum(signed * equalities, axis=(1, 2))
        cost = -gain - jnp.tensordot(prices, equalities, 1)

        on_ball = [Lorentz.project(image[:ball] + offsets[:ball] * tau)] if ball else []
        slacks = [tau, x, *region.rows.split(region.rows.project(region.apply(x))), *on_ball]
        duals = [jnp.zeros(()), jnp.maximum(cost, 0), *region.rows.split(guess.multipliers)]
        duals += [pull] * bool(ball)
        warm = _State(slacks, [tau * dual for dual in duals], tau * prices, cold.pace)
        fault = sum(map(jnp.vdot, slacks, warm.duals)) - tau * jnp.min(cost)
        share = jnp.clip(0.2 * jnp.sqrt(jnp.abs(fault)), 1e-6, 1)
        return jax.tree.map(lambda a, b: jnp.where(share < 1, a + share * (b - a), b), warm, cold)

    def advance(
        self, shared: Frame, program: Program, state: _State, accuracy: Float[Array, ""]
    ) -> tuple[_State, Point, Bool[Array, ""]]:
        frame, region, kinds = shared, shared.region, _kinds(shared)
        weights = _weights(frame)
        dense, offsets, ball = _dense_rows(frame, program)
        in_region = slice(2, 2 + len(region.rows.kinds))

        def gather(parts: list[Vector], equalities: Vector) -> Unknowns:
            on_dense = jnp.concatenate([*parts[in_region.stop :], equalities])
            return Unknowns(parts[1], region.rows.join(parts[in_region]), on_dense)

        def scatter(scale: Array, vector: Unknowns) -> list[Vector]:
            on_ball = [vector.dense[:ball]] * bool(ball)
            return [scale, vector.x, *region.rows.split(vector.rows), *on_ball]

        def primal_image(x: Array, scale: Array) -> Unknowns:
            return Unknowns(x, region.apply(x), dense.apply(x) + offsets * scale)

        def dual_image(dual: Unknowns, scale: Array) -> Array:
            return region.adjoint(dual.rows) + dense.adjoint(dual.dense) + gain * scale

        def surplus(x: Array, dual: Unknowns) -> Array:
            return jnp.vdot(gain, x) - offsets @ dual.dense

        no_prices = jnp.zeros_like(state.prices)
        slack, dual = gather(state.slacks, no_prices), gather(state.duals, state.prices)
        tau, kappa = state.slacks[0], state.duals[0]
        gain = program.objective
        if program.denominator is not None:
            # A small bonus on every component keeps the certificate clear of tiny denominators.
            # Half of it goes by the start's multipliers, as the error that it must cover does.
            for shape in (frame.equalities[0], frame.equalities[0] / frame.start):
                gain = gain + 0.25 * accuracy * tau * shape / jnp.vdot(shape, slack.x)

        image = primal_image(slack.x, tau)
        residual = Unknowns(
            dual_image(dual, tau) + dual.x, image.rows - slack.rows, image.dense - slack.dense
        )
        scale_residual = surplus(slack.x, dual) - kappa

        cones = [k.at(s, d) for k, s, d in zip(kinds, state.slacks, state.duals, strict=True)]
        compliance = jnp.zeros((len(offsets), len(offsets)))
        if isinstance(cones[-1], Lorentz) and ball:
            compliance = compliance.at[:ball, :ball].set(cones[-1].compliance())
        system = System.factor(region, dense, slack.x / dual.x, cones[in_region], compliance)
        along = system.solve(Unknowns(-gain, jnp.zeros_like(slack.rows), -offsets))
        resistance = surplus(along.x, along) + kappa / tau

        def direction(aims: list[Vector], reduction: Array | float) -> tuple[_State, Array]:
            """The step with ds + W² dλ = aims, and the length at which it leaves the cones."""
            aim = gather(aims, no_prices)
            step = system.solve(
                Unknowns(
                    -reduction * residual.x - aim.x / system.reach,
                    aim.rows - reduction * residual.rows,
                    aim.dense - reduction * residual.dense,
                )
            )
            shortfall = aims[0] * kappa / tau - reduction * scale_residual
            d_tau = (shortfall - surplus(step.x, step)) / resistance
            step = jax.tree.map(lambda a, b: a + d_tau * b, step, along)
            moved = primal_image(step.x, d_tau)
            d_slack = Unknowns(
                step.x,
                moved.rows + reduction * residual.rows,
                moved.dense + reduction * residual.dense,
            )
            d_dual = step._replace(x=(aim.x - step.x) / system.reach)
            change = _State(
                scatter(d_tau, d_slack),
                scatter((aims[0] - d_tau) * kappa / tau, d_dual),
                step.dense[ball:],
                jnp.zeros(()),
            )
            points, steps = state.slacks + state.duals, change.slacks + change.duals
            return change, longest_step(kinds * 2, points, steps)

        parts = zip(kinds, weights, state.slacks, strict=True)
        degree = sum(weight * kind.depth(part).size for kind, weight, part in parts)
        barrier = sum(map(jnp.vdot, state.slacks, state.duals)) / degree

        is_near = degree * barrier < _NEAR * tau**2

        def improve(is_corrector: int, last: tuple[_State, Array]) -> tuple[_State, Array]:
            trial, length = last
            centring = jnp.maximum((1 - length) ** 3, is_corrector * is_near * _FINAL_CENTRING)
            aims = [
                cone.recentring(centring * barrier * weight, ds, dd)
                for cone, weight, ds, dd in zip(cones, weights, *trial[:2], strict=True)
            ]
            return direction(aims, 1 - centring)

        # From a full step of nothing, the first pass predicts and the second corrects.
        nothing = jax.tree.map(jnp.zeros_like, state)
        change, length = jax.lax.fori_loop(0, 2, improve, (nothing, jnp.ones(())))
        state = jax.tree.map(lambda a, b: a + length * b, state, change)

        fall = 1 - sum(map(jnp.vdot, state.slacks, state.duals)) / (degree * barrier)
        state = state._replace(pace=(state.pace + fall) / 2)
        tau, dual = state.slacks[0], gather(state.duals, state.prices)
        influence = -program.ball_scale * dual.dense[1:ball]
        point = Point(state.slacks[1], dual.rows / tau, influence / tau)
        exhausted = degree * barrier < 1e-3 * accuracy * tau**2
        return state, point, exhausted | ~(state.pace > jnp.where(is_near, 0.03, 0.002))
