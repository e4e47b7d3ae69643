"""Batches of a size that suits the device, whatever `vmap` a caller wraps around them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, PyTree


def factoring_batch() -> int:
    """How many problems to factor together."""
    # Larger batches leave the CPU's cache, and can deadlock LAPACK calls in jax 0.10.2.
    return 8 if jax.default_backend() == "cpu" else 1024


def in_batches(function: Callable[..., PyTree], arguments: tuple[PyTree, ...]) -> PyTree:
    """`function(*arguments)`, for as many rows at a time as can be factored together."""
    count = len(jax.tree.leaves(arguments)[0])
    size = min(count, factoring_batch())
    # Repeating the last row, unlike a remainder, compiles `function` once.
    rows = jnp.minimum(jnp.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    results = jax.lax.map(lambda some: function(*jax.tree.map(lambda a: a[some], arguments)), rows)
    return jax.tree.map(lambda a: a.reshape(rows.size, *a.shape[2:])[:count], results)


def batched(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Make `vmap` of function(shared, batch) lengthen its batch, or loop where `shared` varies.

    A plain `vmap` would run every loop at its slowest member's pace, lose the interpolation, and
    hand LAPACK the large batches on which jax 0.10.2 deadlocks.
    """
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, mapped: Any, shared: PyTree, batch: PyTree) -> Any:
        def spread(leaf: Array, is_mapped: bool) -> Array:
            return leaf if is_mapped else jnp.broadcast_to(leaf, (size, *leaf.shape))

        batch = jax.tree.map(spread, batch, mapped[1])
        if any(jax.tree.leaves(mapped[0])):

            def member(index: Array) -> PyTree:
                own = jax.tree.map(lambda a, m: a[index] if m else a, shared, mapped[0])
                return wrapped(own, jax.tree.map(lambda leaf: leaf[index], batch))

            result = jax.lax.map(member, jnp.arange(size))
        else:
            length = jax.tree.leaves(batch)[0].shape[1]
            merged = jax.tree.map(lambda a: a.reshape(size * length, *a.shape[2:]), batch)
            result = wrapped(shared, merged)
            result = jax.tree.map(lambda a: a.reshape(size, length, *a.shape[1:]), result)
        return result, jax.tree.map(lambda _: True, result)

    return wrapped
