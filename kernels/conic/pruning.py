"""Find the rows of a band that the others imply."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

_DISTANCES = np.array(list(itertools.product([1, 4, 16], repeat=2)))


def implied_rows(matrix: Float[Array, "rows components"]) -> Bool[Array, " rows"]:
    """Rows that no x ≥ 0 can break first: they exceed 0, or a blend of a row on either side.

    The excess over a blend is strict, so no row is implied by rows that it implies.
    """

    def exceeds_blend(distances: Array) -> Array:
        before, after = (jnp.roll(matrix, shift, 0) for shift in (distances[0], -distances[1]))
        step = before - after
        centred = step - step.mean(1, keepdims=True)
        share = jnp.sum(centred * (matrix - after), 1) / (jnp.sum(centred**2, 1) + 1e-300)
        return jnp.all(matrix - after - jnp.clip(share, 0, 1)[:, None] * step > 1e-9, axis=1)

    return jax.lax.map(exceeds_blend, _DISTANCES).any(0) | jnp.all(matrix >= 0, axis=1)
