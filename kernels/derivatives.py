"""What keeps a derivative from being silently zero or partial: refusals, and NaN."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, ArrayLike, Bool, Float

Tree = TypeVar("Tree")


def refuse_derivative(tree: Tree, message: str) -> Tree:
    """The identity, which raises `message` when something differentiates through it."""

    @jax.custom_jvp
    def identity(value: Any) -> Any:
        return value

    def rule(primals: Any, tangents: Any) -> Any:
        if all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents)):
            return identity(*primals), tangents[0]
        raise ValueError(message)

    identity.defjvp(rule, symbolic_zeros=True)
    return identity(tree)


def first_order_only(tree: Tree) -> Tree:
    """Guard the primal inputs of an implicit derivative rule that holds the solution fixed."""
    return refuse_derivative(
        tree, "jaxeb gives first derivatives only: a second derivative of a solve is not available."
    )


def _may_move(leaf: Any) -> bool:
    return isinstance(leaf, jax.core.Tracer) and jnp.issubdtype(leaf.dtype, jnp.floating)


def fixed_where(bad: Bool[ArrayLike, ""], tree: Tree) -> Tree:
    """The inputs of work that is wasted if `bad`. No derivative then passes, not even 0 × NaN."""
    if not isinstance(bad, jax.core.Tracer):
        return tree
    return jax.tree.map(
        lambda x: jnp.where(bad, jax.lax.stop_gradient(x), x) if _may_move(x) else x, tree
    )


def link(shared: Any, own: Any = None) -> Float[Array, "..."] | None:
    """An array that moves with all of `shared`, and entry by entry with `own`, if any can move."""
    terms = [x.sum() for x in jax.tree.leaves(shared) if _may_move(x)]
    terms += [x for x in jax.tree.leaves(own) if _may_move(x)]
    return sum(terms[1:], terms[0]).astype(float) if terms else None


def if_differentiated(source: Array | None, then: ArrayLike, otherwise: ArrayLike) -> ArrayLike:
    """`then` where the inputs behind the `link` `source` are differentiated, even through `jit`."""
    return otherwise if source is None else _either(source, then, otherwise)


@jax.custom_jvp
def _either(source: Array, then: ArrayLike, otherwise: ArrayLike) -> ArrayLike:
    return otherwise


@_either.defjvp
def _(primals: Any, _: Any) -> tuple[Array, Array]:
    return primals[1], jnp.zeros_like(primals[1])


def undefined_where(bad: Bool[ArrayLike, "..."], tree: Tree, source: Array | None) -> Tree:
    """`tree`, whose derivatives in the inputs behind the `link` `source` are NaN where `bad`.

    Both go with the leading axes. In reverse mode, an entry that the loss leaves out adds nothing.
    """
    if source is None:
        return tree

    def mark(leaf: Array) -> Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        spread = (
            jnp.broadcast_to(jnp.expand_dims(x, range(jnp.ndim(bad), leaf.ndim)), leaf.shape)
            for x in jnp.broadcast_arrays(bad, source)
        )
        return _undefined(leaf, *spread)

    return jax.tree.map(mark, tree)


@jax.custom_jvp
def _undefined(value: Array, bad: Array, source: Array) -> Array:
    return value


@_undefined.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    bad = primals[1]
    # A linear solve is the one map that takes a transpose of its own, and works under `vmap`.
    spoilt = jax.lax.custom_linear_solve(
        lambda change: change,
        tangents[2],
        lambda _, change: jnp.where(bad, jnp.nan, jnp.zeros_like(change)),
        lambda _, weight: jnp.where(bad & (weight != 0), jnp.nan, jnp.zeros_like(weight)),
    )
    return _undefined(*primals), jnp.where(bad, 0, tangents[0]) + spoilt
