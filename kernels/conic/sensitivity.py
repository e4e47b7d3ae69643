"""Implicit first derivatives of certified bounds, and of the influence that a solve finds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float, PyTree

from ..derivatives import first_order_only, link, undefined_where
from ..staging.batching import batched
from ..staging.blocks import in_batches
from ..staging.sizes import factoring_batch
from .cones import Lorentz, Orthant
from .form import Frame, Solution
from .problems import PairProblem
from .solver import each_side
from .system import DenseRows, System, Unknowns

# Solutions on the cones' boundary are moved this far inside, in units of the problem.
_INSIDE = 1e-9


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_tangent_of(model: Callable[..., Array], value: Array, held: PyTree, data: PyTree) -> Array:
    """`value`, which moves with `data` as model(held, data) does."""
    return value


@partial(with_tangent_of.defjvp, symbolic_zeros=True)
def _(model: Callable[..., Array], primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Only the data that move get a tangent. Besides costing time, a product with a matrix of
    # broadcast zeros is miscompiled on the CPU by jax 0.10.2.
    value, held, data = primals
    moves = jax.tree.map(lambda tangent: not isinstance(tangent, SymbolicZero), tangents[2])
    moving, still = eqx.partition(first_order_only(data), moves)
    _, tangent = jax.jvp(
        lambda moved: model(held, eqx.combine(moved, still)),
        (moving,),
        (eqx.filter(tangents[2], moves),),
    )
    return value, tangent


def _lagrangian(held: Any, data: Any) -> Array:
    (bound, x, multipliers), (matrix, values, weights) = held, data
    mass = x[..., : values.shape[-1]] * weights
    excess = jnp.sum(mass * (values - bound[..., None]), -1) + jnp.sum(multipliers @ matrix * x, -1)
    total = jax.lax.stop_gradient(jnp.sum(mass, -1))
    return excess / jnp.where(total > 0, total, jnp.inf)


def moving_maximum(
    bound: Float[Array, "*batch"],
    x: Float[Array, "*batch columns"],
    multipliers: Float[Array, "*batch rows"],
    matrix: Float[Array, "rows columns"],
    values: Float[Array, "*batch components"],
    weights: Float[Array, "*#batch #components"],
) -> Float[Array, "*batch"]:
    """A ratio's bound, with the derivative that the envelope theorem gives it."""
    bound, x, multipliers = jax.lax.stop_gradient((bound, x, multipliers))
    total = jnp.sum(x[..., : values.shape[-1]] * weights, -1)
    failed = ~(total > 0) | ~jnp.isfinite(bound + total + multipliers.sum(-1))
    # Reverse mode multiplies these by 0 where an entry is not used, so they must be finite.
    held, data = jax.tree.map(_finite, ((bound, x, multipliers), (matrix, values, weights)))
    moving = with_tangent_of(_lagrangian, bound, held, data)
    return undefined_where(failed, moving, link(matrix, (values.sum(-1), weights.sum(-1))))


def _finite(array: Array) -> Array:
    return jnp.where(jnp.isfinite(array), array, 0)


def moving_influence(
    frame: Frame, problems: PairProblem, solutions: Solution
) -> Float[Array, "problems sides rank"]:
    """The estimators' influence, with the derivative that the optimality conditions give it."""
    held = jax.lax.stop_gradient((frame, problems, solutions))
    data = (frame.region.rows.matrix, frame.ball, problems)
    return with_tangent_of(_influence_model, solutions.point.influence[..., :-1], held, data)


def _influence_model(held: Any, data: Any) -> Array:
    (frame, fixed, solutions), (matrix, ball, problems) = held, data

    def conditions(problem: PairProblem, fixed: PairProblem, solution: Solution) -> Unknowns:
        """The terms of the optimality conditions that the data can move."""
        x, multipliers, _ = solution.point
        price, penalty = fixed.dual_penalty(frame, solution)
        gain = frame.region.rows.pad(problem.each_way(problem.functional))
        on_ball = jnp.tensordot(ball, x) + jax.grad(penalty, 1)(problem, price)
        on_x = gain + multipliers @ matrix + jnp.tensordot(price, ball, 1)
        return Unknowns(on_x, x @ matrix.T, jnp.append(on_ball, 0.0))

    # One vector, since JAX cannot transpose a solve in which only some parts of the side move.
    sides, unravel = ravel_pytree(each_side(conditions)(problems, fixed, solutions))

    def solve(_: Any, sides: Array) -> Array:
        return ravel_pytree(_solve_batch(frame, (fixed, solutions, unravel(sides))))[0]

    # Only a second derivative would call the operator itself, and those are refused.
    change = jax.lax.custom_linear_solve(lambda side: side, sides, solve, symmetric=True)
    return unravel(change).dense[..., :-2]


@batched
def _solve_batch(frame: Frame, batch: Any) -> Unknowns:
    return in_batches(each_side(partial(_solve_one, frame)), batch, factoring_batch())


def _solve_one(frame: Frame, problem: PairProblem, solution: Solution, side: Unknowns) -> Unknowns:
    region, (x, multipliers, influence) = frame.region, solution.point
    rows = region.rows
    unit = jnp.where(solution.bound > 0, solution.bound, 1)
    prices = rows.pad(problem.bias(frame, influence[:-1])) + region.adjoint(multipliers, exact=True)
    # A component pays for its weight, and an auxiliary variable has no such price.
    top = jnp.max(prices[:, : rows.components], axis=1, keepdims=True)
    cost = jnp.maximum(rows.pad(top * jnp.ones(rows.components)) - prices, 0) + _INSIDE * unit
    slacks = rows.project(region.apply(x, exact=True)) + _INSIDE * rows.identity
    duals = multipliers + _INSIDE**1.5 * unit * rows.identity
    cones: list[Orthant | Lorentz] = [
        kind.centred(slack, dual)
        for kind, slack, dual in zip(rows.kinds, rows.split(slacks), rows.split(duals), strict=True)
    ]
    price, penalty = problem.dual_penalty(frame, solution)
    compliance = block_diag(jax.hessian(penalty, 1)(problem, price), jnp.zeros((1, 1)))
    matrix = jnp.concatenate([frame.ball, problem.same_total(frame.ball)])
    dense = DenseRows(matrix, mirrored=len(frame.ball) - 1)
    change = System.factor(region, dense, (x + _INSIDE**1.5) / cost, cones, compliance).solve(side)
    # A solve that failed gives NaN, unless nothing was asked of it.
    asked = jnp.any(ravel_pytree(side)[0] != 0)
    return jax.tree.map(lambda part: jnp.where(asked, part, 0), change)
