"""Prior classes, and single priors in them."""

import abc
import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxeb.core.arrays import Condition, as_floats, common_shape, non_negative
from jaxeb.core.checks import require, require_x64
from jaxeb.kernels.staging.tracing import Numbers, concrete, namespace
from jaxeb.priors.composite import join
from jaxeb.priors.distribution import Distribution

# Grids made by linspace or arange are off by up to this share of their largest value.
ROUNDING = 1e-13
# A thinned class is filled up to a multiple of this, so that similar fits share compiled code.
_THINNED_STEP = 4

Index = Int[np.ndarray, "..."]
Mask = Bool[np.ndarray, " K"]


class PriorClass(eqx.Module):
    """All mixtures of K fixed components. Its arrays are the components' parameters."""

    has_density: eqx.AbstractVar[bool]
    is_symmetric: ClassVar[bool] = False

    def __check_init__(self) -> None:
        require_x64()
        for rule in self._rules():
            rule.enforce()

    @property
    def size(self) -> int:
        """The number of components."""
        return max(math.prod(np.shape(leaf)[-1:]) for leaf in jax.tree.leaves(self))

    @abc.abstractmethod
    def components(self) -> Distribution:
        """The laws of `split()[0]`, with parameters of shape (K,)."""

    def split(self) -> tuple["PriorClass", Index]:
        """A class of simple laws, and `index[pieces, K]`: those that each component averages."""
        return self, np.arange(self.size)[None]

    def thinned(self, needed: Mask) -> tuple["PriorClass", Index]:
        """A class with the `needed` components and few others, and where those were in this one."""
        kept = needed.copy()
        # The largest parameters set `slack`.
        kept[[np.abs(np.asarray(leaf)).argmax() for leaf in jax.tree.leaves(self)]] = True
        kept[np.flatnonzero(~kept)[: -kept.sum() % _THINNED_STEP]] = True
        return jax.tree.map(lambda leaf: np.asarray(leaf)[kept], self), np.flatnonzero(kept)

    def common(self) -> "PriorClass":
        """The class of the one prior that all units share, before any dependence moves it."""
        return self

    def continuum(self) -> Any:
        """The `AllPriors` that this class holds, and so equals; or None."""
        return None

    def __or__(self, other: "PriorClass") -> "PriorClass":
        return UnionPriors(self, other)

    @abc.abstractmethod
    def extent(self) -> tuple[Numbers | float, Numbers | float]:
        """The ends of each component's support."""

    @abc.abstractmethod
    def _rules(self) -> list[Condition]: ...

    def _details(self) -> str:
        """What follows the size in `describe`."""
        return ""

    def describe(self) -> str:
        plural = "" if self.size == 1 else "s"
        return f"{type(self).__name__}({self.size} component{plural}{self._details()})"

    def is_valid(self) -> Bool[Array, ""] | np.bool_:
        """Whether the parameters are legal. Under a transform this replaces the errors."""
        flags = [rule.flag().all() for rule in self._rules()]
        return namespace(flags).stack(flags).all()

    def slack(self) -> Float[Array, ""]:
        """How far rounding may have moved an atom."""
        largest = jnp.stack([jnp.abs(leaf).max() for leaf in jax.tree.leaves(self)]).max()
        return ROUNDING * jax.lax.stop_gradient(largest)

    def _without_strays(self, locations: Numbers) -> Array:
        """A point such as 1e-16 in a linspace is meant to be 0, and its sign must not count."""
        stray = jnp.where(jnp.abs(locations) <= self.slack(), locations, 0.0)
        return jnp.subtract(locations, jax.lax.stop_gradient(stray))

    def with_weights(self, weights: Any) -> "Prior":
        """The prior that mixes the components with these weights."""
        return Prior(self, weights)


class UnionPriors(PriorClass):
    """Mixtures of the components of two classes, in that order. It is also written `a | b`."""

    a: PriorClass
    b: PriorClass
    has_density: bool = eqx.field(static=True)

    def __init__(self, a: PriorClass, b: PriorClass):
        self.a, self.b = as_class(a, "a"), as_class(b, "b")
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

        def both(a: Numbers | float, b: Numbers | float) -> Numbers:
            return xp.append(xp.broadcast_to(a, self.a.size), xp.broadcast_to(b, self.b.size))

        return both(a_low, b_low), both(a_high, b_high)

    def continuum(self) -> Any:
        return self.a.continuum() or self.b.continuum()

    def slack(self) -> Float[Array, ""]:
        return jnp.maximum(self.a.slack(), self.b.slack())

    def describe(self) -> str:
        return f"{self.a.describe()} | {self.b.describe()}"

    def _rules(self) -> list[Condition]:
        return self.a._rules() + self.b._rules()


class Prior(eqx.Module):
    """One mixture in a class. Targets depend on the weights only through their proportions."""

    priors: PriorClass
    weights: Numbers

    def __init__(self, priors: PriorClass, weights: Any):
        require_x64()
        self.priors, self.weights = priors, as_floats(weights, "weights")
        if self.weights.shape != (priors.size,):
            raise ValueError(
                f"weights must have one value for each of the {priors.size} components; "
                f"got shape {self.weights.shape}."
            )
        non_negative("weights", self.weights).enforce()
        if (known := concrete(self.weights)) is not None:
            require(known.sum() > 0, known.sum(), "weights", "have a positive sum")

    def split(self) -> "Prior":
        """The same prior, with one weight for each law of `priors.components()`."""
        pieces, index = self.priors.split()
        if len(index) == 1:
            return self
        return Prior(pieces, jnp.zeros(pieces.size).at[index].add(self.weights / len(index)))

    def thinned(self) -> "Prior":
        """The same prior without most of the components of weight 0. It must not be traced."""
        weights = np.asarray(self.weights)
        priors, kept = self.priors.thinned(weights != 0)
        return eqx.tree_at(
            lambda prior: (prior.priors, prior.weights), self, (priors, weights[kept])
        )


def as_class(priors: object, name: str) -> PriorClass:
    if not isinstance(priors, PriorClass):
        raise ValueError(f"{name} must be a prior class; got {type(priors).__name__}.")
    return priors


def parameters(**given: Any) -> list[Numbers]:
    """A class's arguments as float64 vectors of one length."""
    arrays = {name: as_floats(value, name) for name, value in given.items()}
    for name, array in arrays.items():
        if array.ndim > 1 or array.size == 0:
            raise ValueError(
                f"{name} must be a number or a non-empty vector; got shape {array.shape}."
            )
    shape = common_shape(**arrays) or (1,)
    return [a if a.shape == shape else namespace(a).broadcast_to(a, shape) for a in arrays.values()]


def spans(**arrays: Numbers) -> str:
    """Such as ", scales 0.1 to 4", for the arrays whose values are known."""
    text = ""
    for name, array in arrays.items():
        if (known := concrete(array)) is not None:
            low, high = known.min(), known.max()
            text += f", {name} {low:.4g}" + ("" if low == high else f" to {high:.4g}")
    return text


def all_positive(widths: Numbers) -> bool:
    """False if a width is known to be 0. Traced atoms show as NaN densities instead."""
    known = concrete(widths)
    return known is None or bool((known > 0).all())
