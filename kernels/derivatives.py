"""Refusals that keep a derivative from being silently zero or partial."""

from typing import Any, TypeVar

import jax
from jax.custom_derivatives import SymbolicZero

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
