"""Sequential quadratic programming for the weights of a mixture.

Minimises sum(w) - sum_i share_i log (L w)_i over w >= 0, whose solution sums to one. Each step
builds a small quadratic model, on a working set of columns and a sample of rows. Its gradient is
exact, so the sizes below change the speed and never the answer.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

WORKING_COLUMNS = 63
_KEPT_COLUMNS = 52
_HESSIAN_ROWS = 4096
_RIDGE = 1e-12
# A quadratic model of the logarithm overshoots towards zero, and climbs back only by doubling.
_LARGEST_FALL = 0.9
_GOLDEN_RATIO = 0.6180339887498949


class _Iterate(NamedTuple):
    weights: Float[Array, " K"]
    marginal: Float[Array, " rows"]
    score: Float[Array, " K"]
    support: Bool[Array, " K"]
    previous_excess: Float[Array, ""]
    steps: Int[Array, ""]


def ascend(
    likelihood: Float[Array, "rows K"],
    share: Float[Array, " rows"],
    excess: Float[Array, ""],
    max_steps: Int[Array, ""],
) -> tuple[Float[Array, " K"], Int[Array, ""]]:
    """Weights whose scores are at most 1 + `excess`, and the number of steps taken.

    Each row's largest likelihood is one, and `share` sums to one. The score of component k is
    sum_i share_i L_ik / (L w)_i.
    """
    size = likelihood.shape[1]

    def unfinished(now: _Iterate) -> Bool[Array, ""]:
        # One step beyond the tolerance squares the error in the weights, which derivatives need.
        worst = jnp.maximum(now.score.max() - 1, now.previous_excess)
        return (worst > excess) & (now.steps < max_steps)

    def step(now: _Iterate) -> _Iterate:
        target, support = _newton_target(likelihood, share, now)
        target_marginal = likelihood @ target
        slope = (1 - now.score) @ (target - now.weights)
        length = _step_length(target_marginal / now.marginal - 1, share, slope)
        weights = (1 - length) * now.weights + length * target
        total = weights.sum()
        marginal = ((1 - length) * now.marginal + length * target_marginal) / total
        score = (share / marginal) @ likelihood
        return _Iterate(
            weights / total, marginal, score, support, now.score.max() - 1, now.steps + 1
        )

    weights = jnp.full(size, 1 / size)
    marginal = likelihood @ weights
    score = (share / marginal) @ likelihood
    start = _Iterate(weights, marginal, score, jnp.zeros(size, bool), score.max() - 1, jnp.array(0))
    end = lax.while_loop(unfinished, step, start)
    return end.weights, end.steps


def unit_diagonal(hessian: Float[Array, "m m"]) -> tuple[Float[Array, "m m"], Float[Array, " m"]]:
    """A positive definite matrix that is `hessian` rescaled on both sides, and the scale."""
    diagonal = jnp.diagonal(hessian)
    scale = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    return jnp.where(
        jnp.eye(len(scale), dtype=bool), 1 + _RIDGE, hessian * scale * scale[:, None]
    ), scale


def masked_cholesky(matrix: Float[Array, "m m"], keep: Bool[Array, " m"]) -> Float[Array, "m m"]:
    """The lower factor of `matrix` on the rows and columns kept, with the identity elsewhere."""
    masked = jnp.where(keep & keep[:, None], matrix, jnp.eye(len(keep)))
    return lax.linalg.cholesky(masked, symmetrize_input=False)


def _newton_target(
    likelihood: Float[Array, "rows K"], share: Float[Array, " rows"], now: _Iterate
) -> tuple[Float[Array, " K"], Bool[Array, " K"]]:
    """The minimiser of the quadratic model, and its support.

    The weights outside the working set move together, as one more column.
    """
    columns = _working_set(now)
    outside = now.weights.at[columns].set(0)
    outside_mass = outside.sum()
    outside /= jnp.where(outside_mass > 0, outside_mass, 1)

    rows, root_curvature = _hessian_rows(likelihood, share, now)
    design = jnp.column_stack([rows[:, columns], rows @ outside]) * root_curvature[:, None]
    hessian, scale = unit_diagonal(design.T @ design)
    gradient = jnp.append(1 - now.score[columns], (1 - now.score) @ outside)
    current = jnp.append(now.weights[columns], outside_mass)
    free = jnp.append(now.support[columns], outside_mass > 0)

    solution = scale * _nonnegative_minimum(hessian, scale * gradient, current / scale, free)
    target = (solution[-1] * outside).at[columns].set(solution[:-1])
    return target, now.support.at[columns].set(True) & (target > 0)


def _working_set(now: _Iterate) -> Int[Array, " m"]:
    """The support, then the peaks of the score, then the columns furthest from optimal.

    A support too large to fit is taken a window at a time, around the highest score.
    """
    score, size = now.score, len(now.score)
    rank = jnp.cumsum(now.support)
    place = (rank - rank[score.argmax()] + _KEPT_COLUMNS // 2) % jnp.maximum(rank[-1], 1)
    kept = now.support & (place < _KEPT_COLUMNS)
    padded = jnp.pad(score, 1)
    peak = (score > padded[:-2]) & (score >= padded[2:]) & (score > 1)
    violation = jnp.maximum(score - 1, now.weights * (1 - score) - (now.weights == 0))
    # The first step has no support to refine, so it takes columns from all over the grid.
    spread = jnp.arange(size) * _GOLDEN_RATIO % 1
    urgency = jnp.where(now.steps == 0, spread, violation / (1 + jnp.abs(violation)))
    priority = jnp.where(kept, 4, urgency + 2 * peak)
    return lax.top_k(priority, min(size, WORKING_COLUMNS))[1]


def _hessian_rows(
    likelihood: Float[Array, "rows K"], share: Float[Array, " rows"], now: _Iterate
) -> tuple[Float[Array, "sample K"], Float[Array, " sample"]]:
    """Rows, and the square roots of their weights in the Hessian: all of them, or a sample."""
    if len(share) <= _HESSIAN_ROWS:
        return likelihood, jnp.sqrt(share) / now.marginal
    # share / marginal bounds a row's leverage, so the lone rows that hold up a tail are drawn.
    cumulative = jnp.cumsum(share / now.marginal)
    spacing = cumulative[-1] / _HESSIAN_ROWS
    strata = jnp.arange(_HESSIAN_ROWS)
    jitter = (strata + now.steps + 1) * _GOLDEN_RATIO % 1
    drawn = jnp.searchsorted(cumulative, (strata + jitter) * spacing)
    return likelihood[drawn], jnp.sqrt(spacing / now.marginal[drawn])


def _nonnegative_minimum(
    hessian: Float[Array, "m m"],
    gradient: Float[Array, " m"],
    centre: Float[Array, " m"],
    free: Bool[Array, " m"],
) -> Float[Array, " m"]:
    """Minimise a quadratic, given by its derivatives at `centre`, over x >= 0 by active sets."""
    index = jnp.arange(len(centre))

    def pivot(state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, slope, free, _, pivots = state
        factor = masked_cholesky(hessian, free)
        move = jax.scipy.linalg.cho_solve((factor, True), jnp.where(free, -slope, 0))
        room = jnp.where(move < 0, point / -move, jnp.inf)
        length = jnp.minimum(room.min(), 1)
        blocked = room <= length
        point = jnp.where(blocked, 0, jnp.maximum(point + length * move, 0))
        slope = gradient + hessian @ (point - centre)
        pull = jnp.where(free, 0, slope)
        enters = (length == 1) & (pull.min() < -1e-15)
        free = (free & ~blocked) | (enters & (index == pull.argmin()))
        return point, slope, free, enters | (length < 1), pivots + 1

    point = jnp.where(free, centre, 0)
    start = (point, gradient + hessian @ (point - centre), free, jnp.array(True), jnp.array(0))
    return lax.while_loop(lambda state: state[3] & (state[4] < 4 * len(centre)), pivot, start)[0]


def _step_length(
    change: Float[Array, " rows"], share: Float[Array, " rows"], slope: Float[Array, ""]
) -> Float[Array, ""]:
    """Backtrack until the objective falls enough. `change` is the marginal's relative change."""

    def too_long(length: Float[Array, ""]) -> Bool[Array, ""]:
        # Apart from the linear term, the rise stays accurate far below the objective's rounding.
        rise = share @ (length * change - jnp.log1p(length * change))
        return (rise > -0.9 * length * slope + 1e-28) & (length > 1e-9)

    longest = _LARGEST_FALL / jnp.maximum(-change.min(), _LARGEST_FALL)
    return lax.while_loop(too_long, lambda length: length / 2, longest)
