"""Targets that are pooled over many units, each of which may have a prior of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxeb.kernels.staging.tracing import Numbers, namespace

Tree = TypeVar("Tree")


class Terms(NamedTuple):
    """Σ w e^log_weights values / Σ w e^log_weights, as a function of the prior's weights w."""

    values: Float[Array, "*shape K"]
    log_weights: Float[Array, "*shape K"]


class ManyUnits(eqx.Module):
    """Arrays whose last axis runs over units, or has length 1. The others are a target's axes."""

    shares: Float[Numbers, "*shape units"]
    rows: PyTree

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(np.shape(leaf)[:-1] for leaf in jax.tree.leaves(self)))

    @property
    def count(self) -> int:
        return max(np.shape(leaf)[-1] for leaf in jax.tree.leaves(self) if np.ndim(leaf))

    def pooled(self, terms: Callable[[PyTree], Terms]) -> Terms:
        """For a flat target, the terms of a unit that is drawn by share, from each unit's own.

        One unit is held in memory at a time, and one of no share costs nothing.
        """

        def along_units(leaf: Numbers) -> Array:
            return jnp.broadcast_to(leaf, (*self.shape, self.count)).T

        def add(sums: tuple[Array, ...], share: Array, unit: PyTree) -> tuple[Array, ...]:
            (top, mass, total), (values, logs), share = sums, terms(unit), share[:, None]
            logs = jnp.where(share > 0, logs, -jnp.inf)
            higher = jnp.maximum(top, jax.lax.stop_gradient(logs))
            kept, own = jnp.exp(top - higher), share * jnp.exp(logs - higher)
            total = jnp.where(kept > 0, total, 0.0) * kept + own * jnp.where(own == 0, 0.0, values)
            return higher, mass * kept + own, total

        @jax.checkpoint
        def step(sums: tuple[Array, ...], unit: Any) -> tuple[tuple[Array, ...], None]:
            return jax.lax.cond(jnp.any(unit[0] > 0), add, lambda *_: sums, sums, *unit), None

        units = jax.tree.map(along_units, (self.shares, self.rows))
        some = jax.eval_shape(terms, jax.tree.map(lambda leaf: leaf[0], units[1]))
        zeros = jnp.zeros(np.broadcast_shapes((*self.shape, 1), *(x.shape for x in some)))
        (top, mass, total), _ = jax.lax.scan(step, (zeros - 1e300, zeros, zeros), units)
        divisor = jnp.where(mass == 0, 1.0, mass)
        return Terms(total / divisor, jnp.where(mass == 0, -jnp.inf, top + jnp.log(divisor)))


def is_units(node: Any) -> bool:
    return isinstance(node, ManyUnits)


def entries_shape(tree: PyTree) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(np.shape, jax.tree.leaves(tree, is_units)))


def reshaped(tree: Tree, shape: tuple[int, ...], new: tuple[int, ...]) -> Tree:
    """Every array broadcast to `shape`, and then given the `new` one. Units keep their axis."""

    def change(leaf: Numbers, *units: int) -> Numbers:
        return namespace(leaf).broadcast_to(leaf, (*shape, *units)).reshape((*new, *units))

    def of_node(node: Any) -> Any:
        if is_units(node):
            return jax.tree.map(lambda leaf: change(leaf, *np.shape(leaf)[-1:] or (1,)), node)
        return change(node)

    return jax.tree.map(of_node, tree, is_leaf=is_units)


def summed_over_units(tree: PyTree) -> PyTree:
    def of_node(node: Any) -> Any:
        if not is_units(node):
            return node
        return [leaf.sum(-1) if leaf.ndim else leaf for leaf in jax.tree.leaves(node)]

    return jax.tree.map(of_node, tree, is_leaf=is_units)
