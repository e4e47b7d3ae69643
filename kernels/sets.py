"""The kinds of confidence set for the weights of a prior."""

from typing import NamedTuple

from jaxtyping import Array, Float


class Band(NamedTuple):
    """The weights w with |matrix w − centre| ≤ radius in every row."""

    matrix: Float[Array, "rows components"]
    centre: Float[Array, " rows"]
    radius: Float[Array, " rows"]


class HalfSpaces(NamedTuple):
    """The weights w with matrix w ≥ 0. Each row is scaled to be about 1 deep inside the set."""

    matrix: Float[Array, "rows components"]


class ChiSquaredBall(NamedTuple):
    """The weights w with n Σ (observed − p)² / p ≤ threshold, where p = probabilities w."""

    probabilities: Float[Array, "cells components"]
    observed: Float[Array, " cells"]
    n: Float[Array, ""]
    threshold: Float[Array, ""]


Constraint = Band | HalfSpaces | ChiSquaredBall
