"""From the regression's estimate to a `Dependence`: its centre, and a root of its covariance."""

import math

import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from jaxeb.dependence import regression
from jaxeb.dependence.likelihood import Regression
from jaxeb.dependence.model import Dependence
from jaxeb.dependence.penalties import Groups, Matrix
from jaxeb.dependence.regression import Expansion, Penalised
from jaxeb.dependence.terms import Curve, Factor

_DRAWS = 10


def assembled(
    model: Regression,
    estimate: Penalised,
    around: Expansion,
    groups: Groups,
    names: tuple[str, ...],
    terms: list[Curve | Factor],
) -> Dependence:
    """With the constants that make errors in the coefficients orthogonal to those in τ's law."""
    design, p = model.design, len(model.design)
    weights = around.weights / np.maximum(around.weights.max(1, keepdims=True), 1e-300) + 1e-30
    coefficients = estimate.x[: model.size].reshape(3, p).copy()
    _, scale, odds = model.predictors(estimate.x)
    centres = weights @ design.T / weights.sum(1, keepdims=True)
    pivot = model.pivot + coefficients[0] @ centres[0]
    coefficients[0, 0] += model.pivot
    coefficients[1, 0] -= coefficients[1] @ centres[1]
    share = 0.0
    if model.null is not None:
        share = np.clip(np.average(special.expit(odds), weights=model.counts), 1e-9, 1 - 1e-9)
        coefficients[2, 0] = (estimate.x[-1] - special.logit(share)) * coefficients[2].any()

    covariance = regression.covariance(model, estimate, around, groups)[: 2 * p, : 2 * p]
    _allow_for_unseen(covariance, model, coefficients, terms)
    root = np.stack(np.split(_root(covariance), 2, axis=1))
    root[1, :, 0] -= root[1] @ centres[1]
    # Moving τ moves each row by its scale.
    scale = scale * np.exp(coefficients[1, 0])
    pivot_root = root[0] @ (design @ (weights[0] * scale)) / (weights[0] @ scale**2)
    arrays = jax.tree.map(np.asarray, (coefficients, pivot, share, root, pivot_root))
    return Dependence(str(model.link), model.rows.noise_name, names, tuple(terms), *arrays)


def centred_law(
    model: Regression, estimate: Penalised, dependence: Dependence
) -> Float[np.ndarray, "3 components"]:
    """The centres, widths and weights of link(τ)'s components, at the centre of the data."""
    centres, log_widths, log_weights = estimate.x[model.size : -1].reshape(3, -1)
    log_scale = estimate.x[len(model.design)] - dependence.coefficients[1, 0]
    centres = dependence.pivot + np.exp(log_scale) * centres
    return np.stack([centres, np.exp(log_scale + log_widths), special.softmax(log_weights)])


def _allow_for_unseen(
    covariance: Matrix, model: Regression, coefficients: np.ndarray, terms: list[Curve | Factor]
) -> None:
    """A label or a gap that no row had could have any of the effects that its covariate has."""
    design, p = model.design, len(model.design)
    ends = np.cumsum([1, *(len(term.kinds()) for term in terms)])
    for term, start, stop in zip(terms[1:], ends[1:], ends[2:], strict=False):
        unseen = [
            j for j in range(stop - 1 - isinstance(term, Factor), stop) if not design[j].any()
        ]
        for row, effect in enumerate(coefficients[:2, start:stop] @ design[start:stop]):
            places = np.array(unseen, int) + row * p
            covariance[places, places] = np.cov(effect, aweights=model.counts, ddof=0)


def _root(covariance: Matrix) -> Float[np.ndarray, "draws coefficients"]:
    """The largest draws come first, and zeros fill them out to a multiple of ten."""
    kept = np.flatnonzero(covariance.diagonal() > 0)
    sds = np.sqrt(covariance.diagonal()[kept])
    sizes, axes = np.linalg.eigh(covariance[kept][:, kept] / sds / sds[:, None])
    root = np.zeros((_DRAWS * max(1, math.ceil(kept.size / _DRAWS)), len(covariance)))
    root[: kept.size, kept] = (axes * np.sqrt(np.maximum(sizes, 0))).T[::-1] * sds
    return root
