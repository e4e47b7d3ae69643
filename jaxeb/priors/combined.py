"""Classes that are made from other classes."""

from typing import ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from jaxeb.core.arrays import Condition
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.priors.base import Index, Mask, PriorClass, as_class
from jaxeb.priors.continuum import AllPriors
from jaxeb.priors.discrete import DiscretePriors
from jaxeb.priors.distribution import Distribution


class TransformedPriors(PriorClass):
    """A class with one component for each of another's."""

    priors: PriorClass
    has_density: bool = eqx.field(static=True)

    def __init__(self, priors: PriorClass):
        if isinstance(priors, AllPriors):
            # What lies between its points has no transform, so only the points remain.
            priors = DiscretePriors(priors.support)
        self.priors, self.has_density = as_class(priors, "priors"), priors.has_density

    @property
    def size(self) -> int:
        return self.priors.size

    def thinned(self, needed: Mask) -> tuple[PriorClass, Index]:
        priors, index = self.priors.thinned(needed)
        return type(self)(priors), index

    def slack(self) -> Float[Array, ""]:
        return self.priors.slack()

    def describe(self) -> str:
        return f"{type(self).__name__}({self.priors.describe()})"

    def _rules(self) -> list[Condition]:
        return self.priors._rules()


class ReflectedPriors(TransformedPriors):
    """The laws of −μ."""

    def __init__(self, priors: PriorClass):
        super().__init__(priors)

    def components(self) -> Distribution:
        return self.priors.components().reflected()

    def extent(self) -> tuple[Numbers | float, Numbers | float]:
        lower, upper = self.priors.extent()
        return -upper, -lower


class SymmetricPriors(TransformedPriors):
    """The priors of a class, with the sign of μ made random: each component is half mirrored."""

    is_symmetric: ClassVar[bool] = True

    def __init__(self, priors: PriorClass):
        super().__init__(priors)

    def components(self) -> Distribution:
        return self.split()[0].components()

    def split(self) -> tuple[PriorClass, Index]:
        halves, index = self.priors.split()
        return halves | ReflectedPriors(halves), np.vstack([index, index + halves.size])

    def extent(self) -> tuple[Numbers, Numbers]:
        lower, upper = self.priors.extent()
        reach = namespace(lower, upper).maximum(-lower, upper)
        return -reach, reach


def symmetrised(priors: PriorClass) -> PriorClass:
    return priors if priors.is_symmetric else SymmetricPriors(priors)
