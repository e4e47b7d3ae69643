"""The class of a mixture model whose matrix the user gave."""

import numpy as np

from jaxeb.priors.discrete import DiscretePriors


class MatrixColumns(DiscretePriors):
    """Every mixture of the matrix's columns. The support holds only their numbers."""

    def __init__(self, size: int):
        super().__init__(np.arange(size))

    def describe(self) -> str:
        return f"all mixtures of {self.size:,} components"
