"""Whether values are known, or belong to a transform."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

Numbers = jax.Array | np.ndarray
State = TypeVar("State")


def is_traced(tree: Any) -> bool:
    """Whether any array in `tree` belongs to a transform, `grad` included."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def concrete(value: ArrayLike) -> np.ndarray | None:
    """The numbers in `value`, or None under `jit` and `vmap`. A bare `grad` still has them."""
    known = value.to_concrete_value() if isinstance(value, jax.core.Tracer) else value
    return None if known is None else np.asarray(known)


def namespace(*arrays: Any) -> Any:
    """NumPy for host arrays, where an eager JAX operation would compile; otherwise jax.numpy."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays)) else np


def known_on_host(array: Numbers) -> np.ndarray | None:
    """The values, unless they are traced or spread over other processes."""
    if not is_traced(array) and isinstance(array, jax.Array) and not array.is_fully_addressable:
        return None
    return concrete(array)


def repeat(
    goes_on: Callable[[State], Array], step: Callable[[State], State], state: State, traced: bool
) -> State:
    """A `while_loop`; or on known values a plain loop, whose steps reuse their compiled code."""
    if traced:
        return jax.lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state
