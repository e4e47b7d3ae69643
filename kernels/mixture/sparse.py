"""Sequential quadratic programming on a few columns at a time, for the usual small support."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..grids import scattered
from .objective import (
    Iterate,
    Likelihood,
    definite_solve,
    evaluate,
    hessian_rows,
    masked,
    unit_diagonal,
)
from .streamed import Streamed

WORKING_COLUMNS = 63
_LEAST_SPARE_COLUMNS = 4
# A quadratic model of the logarithm overshoots towards zero, and climbs back only by doubling.
_LARGEST_FALL = 0.9


class _State(NamedTuple):
    point: Iterate
    support: Bool[Array, " K"]
    previous_excess: Float[Array, ""]
    steps: Int[Array, ""]


def working_columns(likelihood: Likelihood) -> int:
    """No fit needs more support points than there are rows."""
    return min(WORKING_COLUMNS, 2 * likelihood.shape[0] + 7)


def solve_sparse(
    likelihood: Likelihood,
    share: Float[Array, " rows"],
    excess: Float[Array, ""],
    max_steps: Int[Array, ""],
    guess: Float[Array, " K"] | None = None,
) -> tuple[Iterate, Int[Array, ""]]:
    """A point within `excess`, and the steps taken. Gives up if the support fills the columns."""
    size, width = likelihood.shape[1], working_columns(likelihood)

    def unfinished(now: _State) -> Bool[Array, ""]:
        # One step beyond the tolerance squares the error in the weights, which derivatives need.
        worst = jnp.maximum(now.point.excess, now.previous_excess)
        fits = size <= width or now.support.sum() <= width - _LEAST_SPARE_COLUMNS
        return (worst > excess) & (now.steps < max_steps) & fits

    def step(now: _State) -> _State:
        weights, marginal, score = now.point
        target, support = _newton_target(likelihood, share, now)
        if isinstance(likelihood, Streamed):
            # One pass serves a full step, which near the solution every step is.
            full = evaluate(likelihood, share, target / target.sum())
            target_marginal = full.marginal * target.sum()
        else:
            target_marginal = likelihood @ target
        slope = (1 - score) @ (target - weights)
        length = _step_length(target_marginal / marginal - 1, share, slope)
        weights = (1 - length) * weights + length * target
        total = weights.sum()
        if isinstance(likelihood, Streamed):
            shorter = functools.partial(evaluate, likelihood, share, weights / total)
            point = lax.cond(length == 1, lambda: full, shorter)
        else:
            marginal = ((1 - length) * marginal + length * target_marginal) / total
            point = Iterate(weights / total, marginal, (share / marginal) @ likelihood)
        return _State(point, support, now.point.excess, now.steps + 1)

    weights, support = jnp.full(size, 1 / size), jnp.zeros(size, bool)
    if guess is not None:
        # A little weight on each column keeps every marginal positive.
        least = min(1 / len(share), 0.01 / size)
        weights, support = guess + least, guess > least
        weights /= weights.sum()
    start = _State(evaluate(likelihood, share, weights), support, jnp.zeros(()), jnp.array(0))
    end = lax.while_loop(unfinished, step, start)
    return end.point, end.steps


def _newton_target(
    likelihood: Likelihood, share: Float[Array, " rows"], now: _State
) -> tuple[Float[Array, " K"], Bool[Array, " K"]]:
    """The minimiser of the quadratic model, and its support among the working columns.

    The weights outside the working set move together, as one more column.
    """
    weights, marginal, score = now.point
    columns = _working_set(now, working_columns(likelihood))
    inside = jnp.zeros(len(weights), bool).at[columns].set(True)
    outside = jnp.where(inside, 0, weights)

    rows, root_weights = hessian_rows(likelihood, share, marginal, now.steps)
    design = jnp.column_stack([rows[:, columns], rows @ outside]) * root_weights
    gradient = jnp.append(1 - score[columns], (1 - score) @ outside)
    # A column of zeros has no curvature. This much lets it reach zero in one step.
    hessian, scale = unit_diagonal(design, 1e-6 * gradient**2)
    centre = jnp.append(weights[columns], 1)
    free = jnp.append(now.support[columns], True)

    solution = scale * _nonnegative_minimum(hessian, scale * gradient, centre / scale, free)
    target = (solution[-1] * outside).at[columns].set(solution[:-1])
    return target, inside & (target > 0)


def _working_set(now: _State, width: int) -> Int[Array, " m"]:
    """The support, then the peaks of the score, then the highest scores."""
    score = now.point.score
    if len(score) <= width:
        return jnp.arange(len(score))
    padded = jnp.pad(score, 1)
    peak = (score > padded[:-2]) & (score >= padded[2:]) & (score > 1)
    # The first step has no support to refine, so it takes columns from all over the grid.
    spread = jnp.sign(score - 1) * jnp.sqrt(jnp.sqrt(abs(score - 1)))
    urgency = jnp.where(now.steps == 0, scattered(len(score)), 0.5 + spread / (2 + 2 * abs(spread)))
    # Only single precision has a fast selection. The roots keep scores near 1 apart in it.
    return lax.top_k((urgency + peak + 2 * now.support).astype(jnp.float32), width)[1]


def _nonnegative_minimum(
    hessian: Float[Array, "m m"],
    gradient: Float[Array, " m"],
    centre: Float[Array, " m"],
    free: Bool[Array, " m"],
) -> Float[Array, " m"]:
    """Minimise a quadratic, given by its derivatives at `centre`, over x >= 0 by active sets."""

    def pivot(state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, free, _, pivots = state
        slope = gradient + hessian @ (point - centre)
        move = definite_solve(masked(hessian, free), jnp.where(free, -slope, 0))
        room = jnp.where(move < 0, point / -move, jnp.inf)
        length = jnp.minimum(room.min(), 1)
        blocked = room <= length
        pull = jnp.where(free, 0, slope + hessian @ move)
        enters = (length == 1) & (pull == pull.min()) & (pull < -1e-15)
        point = jnp.where(blocked, 0, jnp.maximum(point + length * move, 0))
        return point, free ^ (blocked | enters), (blocked | enters).any(), pivots + 1

    start: tuple[Array, ...] = (jnp.where(free, centre, 0), free, jnp.array(True), jnp.array(0))
    return lax.while_loop(lambda state: state[2] & (state[3] < 4 * len(centre)), pivot, start)[0]


def _step_length(
    change: Float[Array, " rows"], share: Float[Array, " rows"], slope: Float[Array, ""]
) -> Float[Array, ""]:
    """Backtrack until the objective falls enough. `change` is the marginal's relative change."""

    def too_long(length: Float[Array, ""]) -> Bool[Array, ""]:
        # Without its linear term, the rise stays accurate far below the objective's rounding.
        rise = share @ (length * change - jnp.log1p(length * change))
        return (rise > -0.9 * length * slope + 1e-28) & (length > 1e-9)

    longest = _LARGEST_FALL / jnp.maximum(-change.min(), _LARGEST_FALL)
    return lax.while_loop(too_long, lambda length: length / 2, longest)
