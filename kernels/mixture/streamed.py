"""A likelihood matrix that is never stored: each product computes it again, a block at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree


class Streamed(NamedTuple):
    """`of_rows` gives the matrix's rows for any slice of `rows`, whose arrays have one length."""

    of_rows: Callable[[PyTree], Float[Array, "some K"]]
    rows: PyTree
    shape: tuple[int, int]
    block: int
    """How many rows to compute together. It divides their number."""

    def take(self, index: Int[Array, " some"]) -> Float[Array, "some K"]:
        return self.of_rows(jax.tree.map(lambda leaf: leaf[index], self.rows))

    def marginal_and_score(
        self, share: Float[Array, " rows"], weights: Float[Array, " K"]
    ) -> tuple[Float[Array, " rows"], Float[Array, " K"]]:
        def add(score: Array, block: tuple[PyTree, Array]) -> tuple[Array, Array]:
            likelihood = self.of_rows(block[0])
            marginal = likelihood @ weights
            return score + (block[1] / marginal) @ likelihood, marginal

        blocks = jax.tree.map(lambda leaf: leaf.reshape(-1, self.block), (self.rows, share))
        score, marginal = lax.scan(add, jnp.zeros_like(weights), blocks)
        return marginal.ravel(), score
