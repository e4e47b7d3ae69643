"""A primal-dual interior-point method on all the columns, for a support of any size."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .objective import Iterate, Likelihood, definite_solve, evaluate, hessian_rows, unit_diagonal
from .streamed import Streamed

_State = tuple[Iterate, Float[Array, " K"], Float[Array, ""], Int[Array, ""]]


def solve_dense(
    likelihood: Likelihood,
    share: Float[Array, " rows"],
    excess: Float[Array, ""],
    max_steps: Int[Array, ""],
) -> tuple[Iterate, Int[Array, ""]]:
    """A point within `excess`, and the steps taken."""
    size = likelihood.shape[1]

    def unfinished(state: _State) -> Bool[Array, ""]:
        point, _, _, steps = state
        return (point.excess > excess) & (steps < max_steps)

    def step(state: _State) -> _State:
        (weights, marginal, score), slack, last_length, steps = state
        barrier = (weights @ slack) / size * jnp.maximum(1 - last_length, 0.1)
        barrier = jnp.maximum(barrier, 0.01 * excess / size)
        if isinstance(likelihood, Streamed):
            design = jnp.multiply(*hessian_rows(likelihood, share, marginal, steps))
        else:
            design = likelihood * (jnp.sqrt(share) / marginal)[:, None]
        hessian, scale = unit_diagonal(design, slack / weights)
        move = scale * definite_solve(
            hessian, scale * (score - 1 - size * barrier + barrier / weights)
        )
        slack_move = (barrier - slack * move) / weights - slack
        length = 0.99 / jnp.maximum(jnp.maximum(-move / weights, -slack_move / slack).max(), 0.99)
        weights = weights + length * move
        slack += length * slack_move
        return evaluate(likelihood, share, weights / weights.sum()), slack, length, steps + 1

    uniform = evaluate(likelihood, share, jnp.full(size, 1 / size))
    start = (uniform, jnp.ones(size), jnp.ones(()), jnp.array(0))
    end, _, _, steps = lax.while_loop(unfinished, step, start)
    return end, steps
