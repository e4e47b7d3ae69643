"""The modulus of continuity of linear functionals."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .amari import Fold, worst_biases
from .conic.problems import ModulusProblem
from .conic.sweep import Search
from .ranges import Ratios


class Continuity(NamedTuple):
    """The modulus, and the bias and standard error of the estimator that certifies it."""

    omega: Float[Array, " problems"]
    max_bias: Float[Array, " problems"]
    se: Float[Array, " problems"]
    gap: Float[Array, " problems"]
    weights: Float[Array, "problems 2 components"]


def modulus(fold: Fold, ratios: Ratios, delta: Array, search: Search) -> Continuity:
    frame = ModulusProblem.frame(fold.region, fold.design)
    functional, slack = jax.tree.map(lambda leaf: leaf[:, None], (ratios.values, ratios.slack))
    problems = ModulusProblem(functional, delta[:, None], slack=slack)
    found = search(frame, problems)
    influence, worst = worst_biases(frame, problems, found)
    bias, se = jnp.maximum(worst.mean(-1), 0), jnp.sqrt(jnp.sum(influence**2, -1) + 1e-300)

    # The solver's pair may lie a little outside the ball: draw it together.
    pair = found.point.x[:, 0, :, : functional.shape[-1]]
    distance = jnp.linalg.norm((pair[:, 0] - pair[:, 1]) @ fold.design.T, axis=-1)
    middle, shrink = pair.mean(1, keepdims=True), delta / jnp.maximum(distance, delta)
    pair = jax.lax.stop_gradient(middle + shrink[:, None, None] * (pair - middle))
    gap = jax.lax.stop_gradient(problems).gap(found.attained, found.bound)
    bias = jnp.where(ratios.is_unbounded(), jnp.inf, bias[:, 0])
    return Continuity(2 * bias + delta * se[:, 0], bias, se[:, 0], gap, pair)
