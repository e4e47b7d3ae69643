"""Fitting the dependence: from chunks of rows to a `Dependence`."""

import math
from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from jaxeb.dependence import regression
from jaxeb.dependence.likelihood import Regression, quantiles
from jaxeb.dependence.links import link_of, observations, pooled_link
from jaxeb.dependence.model import Dependence, design_of
from jaxeb.dependence.penalties import Groups, groups_of
from jaxeb.dependence.regression import Expansion, Penalised
from jaxeb.dependence.rows import Rows, pooled, thinned
from jaxeb.dependence.terms import Curve, Factor, covariate_term, noise_curve
from jaxeb.kernels.staging.threads import one_blas_thread
from jaxeb.samples import Sample
from jaxeb.samples.rows import take_rows

# The search starts on a sample of few rows, and ends on many.
_FEW_ROWS, _MOST_ROWS = 1 << 13, 1 << 17
_MOST_ENTRIES = 1 << 22
_DRAWS = 10
# Noise that varies by less than this factor is equal.
_ALIKE = 1.01


class Fitted(NamedTuple):
    """A dependence, and the weighted rows that stood for the data, with `thinned`'s factor."""

    dependence: Dependence
    rows: Rows
    inflation: float


def fit_dependence(chunks: list[Sample]) -> Dependence | None:
    """How the prior of some samples, taken together, depends on their noise and covariates.

    It is None for equal noise without covariates, and for data that have no link. Values must be
    known, and estimated standard errors moderated.
    """
    found = fitted(chunks, extended=False)
    return None if found is None else found.dependence


def fitted(chunks: list[Sample], extended: bool) -> Fitted | None:
    """If `extended`, counts get a scale too, and a share of any other μ stays at exactly 0."""
    first = chunks[0]
    if link_of(first) is None:
        if first.covariates is not None:
            raise ValueError(
                f"The prior of a {type(first).__name__} cannot depend on covariates: only that of "
                "normal, Student, Poisson and binomial data can, with no folding, selection or "
                "censoring. Leave the covariates out."
            )
        return None
    varies = noise_varies(chunks)
    if not varies and first.covariates is None:
        return None
    with one_blas_thread():
        for binned in (True, False):
            rows, inflation = pooled(chunks, _MOST_ROWS, binned)
            if rows is None:
                return None
            found = _of_rows(rows, inflation, extended, varies)
            if rows.shape[0] >= min(rows.counts.sum(), _MOST_ROWS) or not _is_steep(found, rows):
                break
    return Fitted(found, rows, inflation)


def noise_varies(chunks: list[Sample]) -> bool:
    low, high = np.inf, 0.0
    for noise in (np.asarray(chunk.noise) for chunk in chunks):
        usual = (noise > 0) & (noise < np.inf)
        if usual.any():
            some = noise.flat[usual.argmax()]
            low = min(low, noise.min(where=usual, initial=some))
            high = max(high, noise.max(where=usual, initial=some))
    return high > _ALIKE * low


def _is_steep(dependence: Dependence, rows: Rows) -> bool:
    """Whether the shift changes so fast with the noise that binning would hide a part of τ."""
    if rows.discrete or rows.covariates is not None:
        return False
    change = dependence(rows.replace(noise=1.03 * rows.noise))[0] - dependence(rows)[0]
    return np.average(np.abs(change) > 0.2 * rows.noise, weights=rows.counts) > 0.1


def _of_rows(rows: Rows, inflation: float, extended: bool, varies: bool) -> Dependence:
    held = rows.covariates
    names = () if held is None else held.names
    terms: list[Curve | Factor] = [noise_curve(rows.noise, rows.counts)]
    if held is not None:
        terms += map(covariate_term, held.columns, held.labels, [rows.counts] * len(names))
    columns = sum(len(term.kinds()) for term in terms)
    rows, raised = thinned(rows, _MOST_ENTRIES // columns)
    few, more = thinned(rows, _FEW_ROWS)

    estimates = observations(few).estimates
    low, middle, high = quantiles(estimates, few.counts, [0.16, 0.5, 0.84])
    spread = 1.0 if rows.discrete else max((high - low) / 2, np.median(few.noise))
    # Effects mostly grow away from 0, unless the data lie far from it.
    pivot = pooled_link(rows) if rows.discrete else middle * (abs(middle) > spread / 2)
    keep_null, has_scale = extended and not rows.discrete, extended or not rows.discrete

    def likelihood(rows: Rows, factor: float, keep_null: bool) -> Regression:
        design = np.asarray(design_of(names, terms, rows))
        return Regression(rows, inflation * raised * factor, design, pivot, keep_null)

    # One component finds strong effects from afar, which a mixture could take for its own modes.
    ends = np.quantile(estimates, [0.001, 0.999], method="inverted_cdf")
    ends = np.clip(ends, *np.sort(estimates)[[1, -2]]) if estimates.size > 10 else ends
    inner = take_rows(few, (ends[0] <= estimates) & (estimates <= ends[1]))
    simple = likelihood(inner, more, False)
    simple.outliers -= 200
    deviation = math.sqrt(np.average((simple.seen.estimates - middle) ** 2, weights=inner.counts))
    start = regression.one_component(simple, middle - pivot, math.hypot(deviation, spread / 10))
    groups = groups_of(terms, (spread, 1.0 * (not rows.discrete), 0.0))
    estimate, around = regression.refined(simple, start, _with_noise(groups, terms, varies), 4)
    if varies and _noise_follows_z(simple, estimate):
        varies = False
        estimate, around = regression.refined(simple, start, _with_noise(groups, terms, varies), 4)

    groups = groups_of(terms, (spread, 1.0 * has_scale, 1.5 * keep_null))
    groups = _with_noise(groups, terms, varies)
    if rows.discrete:
        # Counts say so little of a scale that an effect which they do not show must not widen all.
        groups.always[groups.always.size // 3 :] = False
    model = likelihood(few, more, keep_null)
    units = model.counts.sum()
    size = 3 if units < 300 else 5 if units < 3000 or rows.discrete else 7
    estimate = regression.split(simple, estimate, around.scores, size, keep_null)
    estimate, around = regression.refined(model, estimate, groups, 6)
    if few.shape != rows.shape:
        model = likelihood(rows, 1.0, keep_null)
        estimate, around = regression.refined(model, estimate, groups, 3, steps=8)
    return _centred(model, estimate, around, groups, names, terms)


def _with_noise(groups: Groups, terms: list[Curve | Factor], varies: bool) -> Groups:
    """The same groups, less the noise's if it is to have no effect."""
    kept = np.ones((3, groups.group.size // 3))
    own = len(terms[0].kinds())
    # Its last column is for missing values, which no usable row has.
    kept[:, 1:own], kept[:, own] = varies, 0
    return groups._replace(vague=groups.vague * kept.ravel(), largest=groups.largest * kept.ravel())


def _noise_follows_z(model: Regression, estimate: Penalised) -> bool:
    """Whether the se predicts z better than μ itself could, as when it is computed from z."""
    if model.rows.discrete or not estimate.x[1:5].any():
        return False
    shift, scale, _ = model.predictors(estimate.x)
    residuals = (
        model.rows.z - model.pivot - shift - scale * estimate.x[model.size]
    ) / model.rows.noise
    least = 0.95 * math.exp(-4 * math.sqrt(2 / model.counts.sum()))
    return np.average(np.minimum(residuals**2, 9), weights=model.counts) < least


def _centred(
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
    # A label or a gap that no row had could have any of the effects that its covariate has.
    ends = np.cumsum([1, *(len(term.kinds()) for term in terms)])
    for term, start, stop in zip(terms[1:], ends[1:], ends[2:], strict=False):
        unseen = [
            j for j in range(stop - 1 - isinstance(term, Factor), stop) if not design[j].any()
        ]
        for row, effect in enumerate(coefficients[:2, start:stop] @ design[start:stop]):
            places = np.array(unseen, int) + row * p
            covariance[places, places] = np.cov(effect, aweights=model.counts, ddof=0)
    kept = np.flatnonzero(covariance.diagonal() > 0)
    sds = np.sqrt(covariance.diagonal()[kept])
    sizes, axes = np.linalg.eigh(covariance[kept][:, kept] / sds / sds[:, None])
    root = np.zeros((_DRAWS * max(1, math.ceil(kept.size / _DRAWS)), 2 * p))
    root[: kept.size, kept] = (axes * np.sqrt(np.maximum(sizes, 0))).T[::-1] * sds
    root = np.stack(np.split(root, 2, axis=1))
    root[1, :, 0] -= root[1] @ centres[1]
    # Moving τ moves each row by its scale.
    scale = scale * np.exp(coefficients[1, 0])
    pivot_root = root[0] @ (design @ (weights[0] * scale)) / (weights[0] @ scale**2)
    arrays = jax.tree.map(np.asarray, (coefficients, pivot, share, root, pivot_root))
    return Dependence(str(model.link), model.rows.noise_name, names, tuple(terms), *arrays)
