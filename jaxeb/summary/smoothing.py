"""Cells that share each unit with their neighbours, by where in its own cell it lies.

The share of the units up to a cut becomes the average of their distribution function over the two
cells beside it, which takes only each cell's count and sum of z. The model's distribution function
is averaged in the same way.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

Table = Float[Array, "strata cells"]

# A cell turns sharp as the error of its quadrature passes this share of its count's own.
_TOLERANCE = 0.01
_MOST_UNEVEN = 1e6
# The quadrature for a cell reads this many more on either side.
_SIDE = 4
_NODES = 2 * _SIDE + 2
_REGULAR = np.arange(-_SIDE, _SIDE + 2.0)
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(_SIDE + 1)


class Smoothed(NamedTuple):
    """`spills` are the shares of each sharp cell's units that went to the last and the next."""

    counts: Table
    probabilities: Float[Array, "strata cells components"]
    cut_errors: Float[Array, "strata cells-1"]
    spills: Float[Array, "2 strata cells"]


def smoothed(
    counts: Table,
    sums: Table,
    probabilities: Array,
    cuts: Array,
    cut_errors: Array,
    wanted: Bool[ArrayLike, ""],
) -> Smoothed:
    """From the counts and the sums of z in sharp cells."""
    windows = np.arange(cuts.size + 1)[:, None] + np.arange(_NODES)
    nodes = jnp.pad(cuts, _SIDE + 1, constant_values=np.inf)[windows]
    gaps = jnp.diff(nodes)
    # XLA's max and min can skip the NaN of a gap between infinite cuts.
    usable = wanted & jnp.isfinite(nodes).all(1) & (gaps.max(1) < _MOST_UNEVEN * gaps.min(1))
    nodes = jnp.where(usable[:, None], nodes, _REGULAR)
    last, left, right, following = nodes.T[_SIDE - 1 : _SIDE + 3]
    width = right - left

    padded = jnp.pad(probabilities, ((0, 0), (_SIDE, _SIDE), (0, 0)))
    rules = _rules((nodes - left[:, None]) / width[:, None])
    lower, surprise = (
        sum(rule[:, i, None] * padded[:, i : i + len(rule)] for i in range(_NODES - 1))
        for rule in rules
    )
    # Even a component whose mass is all at one end of the cell errs by no more than this.
    # By index: the derivative of `max` is NaN where fused code rounds its operand in two ways.
    worst = jnp.abs(surprise).argmax(-1, keepdims=True)
    error = jnp.abs(jnp.take_along_axis(surprise, worst, -1)[..., 0]) / 2
    lower = jnp.clip(lower, jnp.minimum(probabilities, 0), jnp.maximum(probabilities, 0))
    n = counts.sum()
    allowed = _TOLERANCE * jnp.sqrt(counts.sum(0) + 1) * counts.sum(1, keepdims=True) / n**2
    softness = usable / (1 + (error / (allowed + 1e-30)) ** 4)
    # Each cell's weight in the averages at its left cut and at its right one.
    weights = softness * (width / jnp.stack([right - last, following - left]))[:, None]

    seen = usable & (counts > 0)
    means = jnp.where(seen, sums, 0) / jnp.where(seen, counts, 1)
    place = jnp.where(seen, jnp.clip((means - left) / width, 0, 1), 0.5)
    spills = weights * jnp.stack([1 - place, place])
    down, up = weights[0, ..., None] * lower, weights[1, ..., None] * (probabilities - lower)

    beside = jnp.pad(cut_errors, ((0, 0), (1, 1)))
    beside = jnp.asarray(softness * jnp.maximum(beside[:, :-1], beside[:, 1:]))
    cut_errors = jnp.maximum(cut_errors, jnp.maximum(beside[:, :-1], beside[:, 1:]))
    cut_errors += (weights[1] * error)[:, :-1] + (weights[0] * error)[:, 1:]
    return Smoothed(
        _spilled(counts, *spills * counts), _spilled(probabilities, down, up), cut_errors, spills
    )


def _rules(nodes: Float[Array, "cells nodes"]) -> Float[Array, "2 cells nodes-1"]:
    """Weights on a run of cells' probabilities, from the polynomial through their cuts.

    The middle cell is [0, 1]. The first rule gives E[1 − t] over it, and the second how far its
    probability is from what the others foretell.
    """
    leading = 1 / (nodes[:, :, None] - nodes[:, None] + np.eye(_NODES)).prod(2)
    offsets = (_POINTS[:, None, None] + 1) / 2 - nodes
    mean = jnp.tensordot(_WEIGHTS / 2, offsets.prod(2, keepdims=True) / offsets, 1) * leading
    lower, surprise = jnp.stack([mean, leading]) @ np.tri(_NODES, _NODES - 1, -1)
    return jnp.stack([lower - (_REGULAR[:-1] < 0), surprise / surprise[:, _SIDE, None]])


def _spilled(table: Array, down: Array, up: Array) -> Array:
    """The outer cells never spill, so nothing rolls round."""
    return table - down - up + jnp.roll(down, -1, 1) + jnp.roll(up, 1, 1)
