"""The default prior's weights where each unit had its own chance of being seen."""

import numpy as np
from jaxtyping import Float

from jaxeb.kernels.dirichlet import dirichlet_weights
from jaxeb.shrinkage.components import Vector

Matrix = Float[np.ndarray, "rows K"]

# The fit is repeated until a round gains less log posterior than this.
_SETTLED, _MOST_ROUNDS = 1e-3, 200


def selected_weights(logs: Matrix, counts: np.ndarray, chances: Matrix, imagined: Vector) -> Vector:
    """The posterior mode of the log weights before selection.

    `logs` are given that the row was seen. The Dirichlet prior is on the weights before selection,
    so a component that is almost never seen cannot take a few units at the threshold for free.
    Each round puts tangents in place of the normalisers, as in `kernels/truncation.py`.
    """
    joint = np.exp(logs - logs.max(1, keepdims=True)) * chances
    weights, best = imagined / imagined.sum(), -np.inf
    for _ in range(_MOST_ROUNDS):
        tangent = counts / (chances @ weights) @ chances + imagined.sum()
        weights = dirichlet_weights(joint / tangent, counts, imagined) / tangent
        weights /= weights.sum()
        last, best = (
            best,
            counts @ np.log(joint @ weights / (chances @ weights)) + imagined @ np.log(weights),
        )
        if best - last < _SETTLED:
            break
    return weights


def over_noise(
    logs: Matrix, chances: np.ndarray, law: np.ndarray | None
) -> tuple[np.ndarray, Vector]:
    """From each row's own chances to be seen, to their mean under a law of the noise."""
    if law is None:
        return logs, chances
    seen = law @ chances / law.sum()
    with np.errstate(divide="ignore"):
        return logs + np.log(chances / np.where(seen > 0, seen, 1.0)), seen
