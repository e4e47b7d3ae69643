"""The minimum of a smooth loss, by optax's L-BFGS."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Parameters = Float[Array, " parameters"]

_MOST_STEPS, _MEMORY = 500, 20
_LAST_SLOPE = 1e-6


def minimised(
    loss: Callable[[Parameters], Float[Array, ""]], start: Parameters, wanted: Bool[Array, ""]
) -> Parameters:
    """For a loss of about unit curvature. Unless it is `wanted`, no step is taken."""
    # It takes long to import, and most analyses do without it.
    import optax

    solver, loss_and_slope = optax.lbfgs(memory_size=_MEMORY), optax.value_and_grad_from_state(loss)

    def step(carry: Any) -> Any:
        count, x, state, _ = carry
        value, slope = loss_and_slope(x, state=state)
        move, state = solver.update(slope, state, x, value=value, grad=slope, value_fn=loss)
        improves = optax.tree.get(state, "value") < value
        goes_on = improves & (jnp.linalg.norm(slope) > _LAST_SLOPE)
        return count + 1, jnp.where(improves, x + move, x), state, goes_on

    first = (0, start, solver.init(start), wanted)
    return jax.lax.while_loop(lambda c: c[3] & (c[0] < _MOST_STEPS), step, first)[1]
