"""Batches of laws that are made from other batches."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxeb.priors.distribution import Distribution, Function, Values


class Composite(Distribution):
    """Laws of several families, whose every feature is put together from its parts' features."""

    @abc.abstractmethod
    def each(self, feature: Callable[[Any], ArrayLike]) -> Array: ...

    def mean(self) -> Values:
        return self.each(lambda law: law.mean())

    def variance(self) -> Values:
        return self.each(lambda law: law.variance())

    def moment(self, order: Array) -> Values:
        return self.each(lambda law: law.moment(order))

    def expect(self, h: Function) -> Values:
        return self.each(lambda law: law.expect(h))

    def atoms(self) -> tuple[Array, Array]:
        return self.each(lambda law: law.atoms()[0]), self.each(lambda law: law.atoms()[1])

    def log_density(self, x: Values) -> Values:
        return self.each(lambda law: law.log_density(x))

    def log_between(self, lower: Values, upper: Values) -> Values:
        return self.each(lambda law: law.log_between(lower, upper))

    def log_probability(self, lower: Values, upper: Values, slack: ArrayLike = 0.0) -> Values:
        return self.each(lambda law: law.log_probability(lower, upper, slack))

    def cdf(self, x: Values) -> Values:
        return self.each(lambda law: law.cdf(x))


class Joined(Composite):
    """Batches side by side along the last axis. An argument must not vary along it."""

    parts: tuple[Distribution, ...]
    sizes: tuple[int, ...] = eqx.field(static=True)

    def each(self, feature: Callable[[Any], ArrayLike]) -> Array:
        values = [jnp.asarray(feature(part)) for part in self.parts]
        rows = jnp.broadcast_shapes(*(value.shape[:-1] for value in values))
        full = [jnp.broadcast_to(v, (*rows, n)) for v, n in zip(values, self.sizes, strict=True)]
        return jnp.concatenate(full, axis=-1)

    def moved(self, shift: Values, scale: Values) -> "Joined":
        return Joined(tuple(part.moved(shift, scale) for part in self.parts), self.sizes)

    def reflected(self) -> "Joined":
        return Joined(tuple(part.reflected() for part in self.parts), self.sizes)


def join(first: Distribution, second: Distribution, sizes: tuple[int, int]) -> Distribution:
    """The components of two classes. Those of one family stay one batch, which compiles once."""
    if isinstance(first, Joined) or len({jax.tree.structure(x) for x in (first, second)}) > 1:
        return Joined((first, second), sizes)
    return jax.tree.map(jnp.append, first, second)
