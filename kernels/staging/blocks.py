"""Row-by-row work in blocks, so that intermediates stay in the cache."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array


def map_rows(function: Callable[[Any], Array], rows: Any, block: int) -> Array:
    """`function(rows)` for a pytree with one leading axis, at most `block` rows at a time."""
    count = jax.tree.leaves(rows)[0].shape[0]
    if count <= block:
        return function(rows)
    blocks = math.ceil(count / block)
    block = math.ceil(count / blocks)

    # Padding, unlike a remainder, compiles `function` once.
    def split(leaf):
        return jnp.pad(leaf, (0, blocks * block - count), mode="edge").reshape(blocks, block)

    results = jax.lax.map(jax.checkpoint(function), jax.tree.map(split, rows))
    return results.reshape(-1, *results.shape[2:])[:count]
