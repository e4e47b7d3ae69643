"""Checks of user input. Concrete values raise; traced ones are left to the status."""

from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool

_ROWS_SHOWN = 5


def require_x64() -> None:
    """Refuse to compute in float32, where no certificate would hold."""
    if not jax.config.read("jax_enable_x64"):
        raise ValueError(
            'jaxeb needs float64: call jax.config.update("jax_enable_x64", True) first, or wrap '
            "your outermost transform in `with jax.enable_x64(True):`."
        )


def is_traced(tree: Any) -> bool:
    """Whether any array in `tree` belongs to a transform, `grad` included."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def concrete(value: ArrayLike) -> np.ndarray | None:
    """The numbers in `value`, or None under `jit` and `vmap`. A bare `grad` still has them."""
    known = value.to_concrete_value() if isinstance(value, jax.core.Tracer) else value
    return None if known is None else np.asarray(known)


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
