"""General-purpose solvers on jaxeb's problems, to check its answers and to time it against."""

from typing import NamedTuple

import numpy as np


class Optima(NamedTuple):
    """Optimal values, and the prior weights that the solver says attain them. NaN if it failed."""

    value: np.ndarray
    weights: np.ndarray

    @classmethod
    def stack(cls, optima: list["Optima"]) -> "Optima":
        return cls(*map(np.array, zip(*optima, strict=True)))
