"""Classes that are made from other classes."""

from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb.core.arrays import Rule
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.priors.base import Index, Mask, PriorClass
from jaxeb.priors.composite import join
from jaxeb.priors.continuum import AllPriors
from jaxeb.priors.discrete import DiscretePriors
from jaxeb.priors.distribution import Distribution


class UnionPriors(PriorClass):
    """Mixtures of the components of two classes, in that order. It is also written `a | b`."""

    a: PriorClass
    b: PriorClass
    has_density: bool = eqx.field(static=True)

    def __init__(self, a: PriorClass, b: PriorClass):
        self.a, self.b = _checked(a, "a"), _checked(b, "b")
        self.has_density = a.has_density and b.has_density

    @property
    def size(self) -> int:
        return self.a.size + self.b.size

    def components(self) -> Distribution:
        a, b = self.a.split()[0], self.b.split()[0]
        return join(a.components(), b.components(), (a.size, b.size))

    def split(self) -> tuple[PriorClass, Index]:
        (a, first), (b, second) = self.a.split(), self.b.split()
        copies = max(len(first), len(second))
        pieces = [np.tile(index, (copies // len(index), 1)) for index in (first, second + a.size)]
        return (self if copies == 1 else UnionPriors(a, b)), np.hstack(pieces)

    def thinned(self, needed: Mask) -> tuple[PriorClass, Index]:
        start = self.a.size
        (a, first), (b, second) = self.a.thinned(needed[:start]), self.b.thinned(needed[start:])
        return UnionPriors(a, b), np.append(first, second + start)

    def extent(self) -> tuple[Numbers, Numbers]:
        (a_low, a_high), (b_low, b_high) = self.a.extent(), self.b.extent()
        xp = namespace(a_low, a_high, b_low, b_high)

        def both(a: Any, b: Any) -> Numbers:
            return xp.append(xp.broadcast_to(a, self.a.size), xp.broadcast_to(b, self.b.size))

        return both(a_low, b_low), both(a_high, b_high)

    def continuum(self) -> Any:
        return self.a.continuum() or self.b.continuum()

    def slack(self) -> Float[Array, ""]:
        return jnp.maximum(self.a.slack(), self.b.slack())

    def describe(self) -> str:
        return f"{self.a.describe()} | {self.b.describe()}"

    def _rules(self) -> list[Rule]:
        return self.a._rules() + self.b._rules()


class TransformedPriors(PriorClass):
    """A class with one component for each of another's."""

    priors: PriorClass
    has_density: bool = eqx.field(static=True)

    def __init__(self, priors: PriorClass):
        if isinstance(priors, AllPriors):
            # What lies between its points has no transform, so only the points remain.
            priors = DiscretePriors(priors.support)
        self.priors, self.has_density = _checked(priors, "priors"), priors.has_density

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

    def _rules(self) -> list[Rule]:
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


def _checked(priors: Any, name: str) -> PriorClass:
    if not isinstance(priors, PriorClass):
        raise ValueError(f"{name} must be a prior class; got {type(priors).__name__}.")
    return priors
