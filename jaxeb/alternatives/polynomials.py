"""The coefficients of a function that is written as a polynomial."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial


class _Symbol(Polynomial):
    """μ, without the operations that mean something else for a polynomial than for a number."""

    __eq__: Any = None
    __ne__: Any = None
    __mod__: Any = None
    __floordiv__: Any = None
    __bool__: Any = None

    def __truediv__(self, number: Any) -> Any:
        return self * (1 / number)


def coefficients(h: Callable, method: str) -> np.ndarray:
    """Those of 1, μ, μ² and so on, from `h` applied to a symbol."""
    try:
        value = h(_Symbol([0.0, 1.0]))
    except (TypeError, ValueError, AttributeError):
        value = None
    if not isinstance(value, Polynomial) or value.trim().degree() == 0:
        raise ValueError(
            f"{method} needs h to be a polynomial of degree 1 or more, written with + - * / and "
            "**, such as lambda mu: mu * (1 - mu)."
        )
    return np.asarray(value.trim().coef, float)
