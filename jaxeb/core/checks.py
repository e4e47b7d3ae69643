"""Checks of user input. Concrete values raise; traced ones are left to the status."""

import inspect
import operator
import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from jaxeb.kernels.staging.tracing import concrete, is_traced

_ROWS_SHOWN = 5


def warn(message: str) -> None:
    """Warn at the user's line, however deep in jaxeb this is called."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("jaxeb", "equinox")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def require_x64() -> None:
    """Refuse to compute in float32, where no certificate would hold."""
    if not jax.config.read("jax_enable_x64"):
        raise ValueError(
            'jaxeb needs float64: call jax.config.update("jax_enable_x64", True) first, or wrap '
            "your outermost transform in `with jax.enable_x64(True):`."
        )


def require(holds: Bool[ArrayLike, "..."], values: ArrayLike, name: str, rule: str) -> None:
    """Raise "`name` must `rule`", with the first offending rows, where `holds` is known to fail."""
    good, known = concrete(holds), concrete(values)
    if good is None or known is None or good.all():
        return
    if good.ndim == 0:
        raise ValueError(f"{name} must {rule}; got {known}.")
    rows = np.flatnonzero(~good)
    flat = np.broadcast_to(known, good.shape).flat
    shown = ", ".join(f"row {row} is {flat[row]:g}" for row in rows[:_ROWS_SHOWN])
    more = f", and {rows.size - _ROWS_SHOWN:,} more" if rows.size > _ROWS_SHOWN else ""
    raise ValueError(f"{name} must {rule}: {shown}{more}.")


def whole_between(value: Any, name: str, least: int, most: int) -> int:
    try:
        if least <= operator.index(value) <= most:
            return operator.index(value)
    except TypeError:
        pass
    raise ValueError(f"{name} must be a whole number from {least} to {most:,}; got {value!r}.")


def as_key(key: Any) -> Array:
    """A JAX key, from one or from a seed."""
    if isinstance(key, jax.Array) and (
        key.shape == (2,) or jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    ):
        return key
    if not is_traced(key):
        key = whole_between(key, "key, unless it is a JAX key,", 0, 2**63 - 1)
    return jax.random.PRNGKey(key)
