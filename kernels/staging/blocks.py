"""Row-by-row work in blocks, so that intermediates stay in the cache."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree


def in_batches(function: Callable[..., PyTree], arguments: tuple[PyTree, ...], size: int) -> PyTree:
    """`function(*arguments)` for pytrees with one leading axis, at most `size` rows at a time."""
    count = len(jax.tree.leaves(arguments)[0])
    if count <= size:
        return function(*arguments)
    groups = math.ceil(count / size)
    size = math.ceil(count / groups)

    def grouped(leaf: Array) -> Array:
        # Repeating the last row, unlike a remainder, compiles `function` once.
        spare = jnp.broadcast_to(leaf[-1], (groups * size - count, *leaf.shape[1:]))
        return jnp.concatenate([leaf, spare]).reshape(groups, size, *leaf.shape[1:])

    results = jax.lax.map(lambda some: function(*some), jax.tree.map(grouped, arguments))
    return jax.tree.map(lambda a: a.reshape(groups * size, *a.shape[2:])[:count], results)


def map_rows(function: Callable[[PyTree], PyTree], rows: PyTree, size: int) -> PyTree:
    """`in_batches`, whose derivative keeps no block's intermediates."""
    is_one = len(jax.tree.leaves(rows)[0]) <= size
    return in_batches(function if is_one else jax.checkpoint(function), (rows,), size)
