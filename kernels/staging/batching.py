"""Batches of a size that suits the device, whatever `vmap` a caller wraps around them."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, PyTree

from .blocks import in_batches
from .devices import on_cpu
from .sizes import factoring_batch, power_of_two
from .tuning import tuning

_THREADED_WORK = 200_000
_SIDES = 2


def unthreaded(function: Callable[..., PyTree], work: int, *arguments: Array) -> PyTree:
    """One problem's LAPACK calls, which take this many operations for each row of the arguments.

    In jax 0.10.2 a larger batch goes to the thread pool and blocks a thread of that same pool, so
    two of them at once can deadlock.
    """
    size = power_of_two(_THREADED_WORK // (work + 1))
    if size >= _SIDES * factoring_batch() * len(arguments[0]):
        return function(*arguments)

    def guarded(*arguments: Array) -> PyTree:
        return batched(lambda _, batch: in_batches(function, batch, size))((), arguments)

    if on_cpu():
        return guarded(*arguments)
    # A caller's program may yet run on the CPU, which is not known until it is lowered.
    return jax.lax.platform_dependent(*arguments, cpu=guarded, default=function)


def batched(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Make `vmap` of function(shared, batch) lengthen its batch, or where `shared` varies, take
    as many members at a time as suit the device.

    A plain `vmap` would run every loop at its slowest member's pace, and lose the interpolation.
    """
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, mapped: Any, shared: PyTree, batch: PyTree) -> Any:
        def spread(leaf: Array, is_mapped: bool) -> Array:
            return leaf if is_mapped else jnp.broadcast_to(leaf, (size, *leaf.shape))

        batch = jax.tree.map(spread, batch, mapped[1])
        length = next((leaf.shape[1] for leaf in jax.tree.leaves(batch)), 1)
        if any(jax.tree.leaves(mapped[0])):

            def member(solve: Callable[..., PyTree], index: Array) -> PyTree:
                own = jax.tree.map(lambda a, m: a[index] if m else a, shared, mapped[0])
                return solve(own, jax.tree.map(lambda leaf: leaf[index], batch))

            if (group := tuning().members // length) > 1:
                result = in_batches(jax.vmap(partial(member, function)), (jnp.arange(size),), group)
            else:
                result = jax.lax.map(partial(member, wrapped), jnp.arange(size))
        else:
            merged = jax.tree.map(lambda a: a.reshape(size * length, *a.shape[2:]), batch)
            result = wrapped(shared, merged)
            result = jax.tree.map(lambda a: a.reshape(size, length, *a.shape[1:]), result)
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


def grouped(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`batched`, for a function of one data set."""

    @wraps(function)
    def call(*arguments: PyTree) -> PyTree:
        return batched(lambda shared, _: function(*shared))(arguments, ())

    return call
