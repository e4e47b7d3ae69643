"""Users' functions, as part of the key under which compiled code is reused."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxeb.kernels.staging.tracing import is_traced


@dataclasses.dataclass(frozen=True)
class Pinned:
    """A function, which no longer equals itself once a value that it reads has changed."""

    function: Callable
    program: tuple[str | bytes, ...] = dataclasses.field(repr=False)

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def pinned(function: Any, name: str, *arguments: str) -> Pinned:
    """`function`, a JAX function of one number for each of the `arguments`."""
    if not callable(function):
        raise ValueError(
            f"{name} must be a function of {', '.join(arguments)}; got {type(function).__name__}."
        )
    # JAX keeps a function's trace, so a new one stands in for it.
    traced = jax.make_jaxpr(lambda *numbers: function(*numbers))(*np.ones(len(arguments)))
    if is_traced(traced.consts):
        raise ValueError(
            f"{name} reads a value that jit, vmap or grad is tracing. It may read only constants."
        )
    return Pinned(function, (str(traced), *(np.asarray(c).tobytes() for c in traced.consts)))
