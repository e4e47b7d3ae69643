"""Mixture weights under a Dirichlet prior (NumPy, on the host, where no shape needs compiling)."""

import numpy as np
import scipy.linalg
from jaxtyping import Float

_TOL, _FAINT = 1e-6, 1e-100
_MOST_STEPS = 200

Weights = Float[np.ndarray, " K"]


def dirichlet_weights(
    likelihood: Float[np.ndarray, "rows K"],
    counts: Float[np.ndarray, " rows"],
    imagined: Weights,
    start: Weights | None = None,
) -> Weights:
    """Maximise Σ counts log(likelihood @ w) + Σ imagined log w over the simplex.

    This is the posterior mode of the log weights under Dirichlet(imagined), and is their posterior
    mean where components do not overlap. The penalty is a log barrier, so the steps are those of a
    primal-dual interior-point method that stops at a point of its path.
    `start` is the solution of a problem much like this one.
    """
    total, size = counts.sum() + imagined.sum(), imagined.size
    weights, slack, length = np.full(size, 1 / size), np.full(size, total), 1.0
    if start is not None:
        weights = start / start.sum()
        slack = imagined / weights
    # Products of faint entries would be subnormal, which is slow.
    clear = np.where(likelihood > _FAINT * likelihood.max(1, keepdims=True), likelihood, 0.0)
    for _ in range(_MOST_STEPS):
        marginal = likelihood @ weights
        excess = weights * (total - counts / marginal @ likelihood)
        if np.all(np.abs(excess - imagined) <= _TOL * imagined + 1e-12 * total * weights):
            break
        products = weights * slack
        barrier = (0.1 if length > 0.6 else 0.5) * products.mean()
        goal = np.maximum(imagined, barrier * (products.sum() > 1.5 * imagined.sum()))
        root = clear * (np.sqrt(counts) / marginal)[:, None]
        hessian = root.T @ root * weights * weights[:, None]
        hessian[np.diag_indices(size)] += products + 1e-14 * hessian.diagonal()
        # Both steps are relative to the values that they change.
        step = scipy.linalg.cho_solve(scipy.linalg.cho_factor(hessian), goal - excess)
        slack_step = goal / products - 1 - step
        length = 1 / max(
            1, -step.min() / 0.99, -(likelihood @ (weights * step) / marginal).min() / 0.7
        )
        weights = weights * (1 + length * step)
        slack = slack * (1 + slack_step / max(1, -slack_step.min() / 0.99))
    return weights / weights.sum()
