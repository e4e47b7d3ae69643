"""Prior classes, and single priors in them."""

import abc
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxeb.checks import concrete, require, require_x64
from jaxeb.priors.distribution import Distribution
from jaxeb.samples.arrays import Numbers, Rule, as_floats, common_shape, namespace, non_negative

# Grids made by linspace or arange are off by up to this share of their largest value.
ROUNDING = 1e-13


class PriorClass(eqx.Module):
    """All mixtures of K fixed components. Its arrays are the components' parameters."""

    has_density: eqx.AbstractVar[bool]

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
        """The K laws, with parameters of shape (K,)."""

    @abc.abstractmethod
    def extent(self) -> tuple[Numbers | float, Numbers | float]:
        """The ends of each component's support."""

    @abc.abstractmethod
    def _rules(self) -> list[Rule]: ...

    @abc.abstractmethod
    def _details(self) -> str:
        """What follows the size in `describe`."""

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

    def with_weights(self, weights: Any) -> "Prior":
        """The prior that mixes the components with these weights."""
        return Prior(self, weights)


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
