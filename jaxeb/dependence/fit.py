"""Fitting the dependence: from chunks of rows to a `Dependence`."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxeb.core.arrays import known_in_place
from jaxeb.core.checks import warn
from jaxeb.dependence import regression
from jaxeb.dependence.assembly import assembled, centred_law
from jaxeb.dependence.likelihood import Regression, quantiles
from jaxeb.dependence.links import link_of, observations, pooled_link
from jaxeb.dependence.model import Dependence, design_of
from jaxeb.dependence.penalties import groups_of
from jaxeb.dependence.prior import DependentPrior
from jaxeb.dependence.regression import Penalised
from jaxeb.dependence.rows import pooled, thinned
from jaxeb.dependence.terms import Curve, Factor, covariate_term, noise_curve
from jaxeb.kernels.staging.threads import one_blas_thread
from jaxeb.priors import NormalLocationMixtures, NormalScaleMixtures
from jaxeb.samples import Sample
from jaxeb.samples.rows import Rows, take_rows

# The search starts on a sample of few rows, and ends on many.
_FEW_ROWS, _MOST_ROWS = 1 << 13, 1 << 17
_MOST_ENTRIES = 1 << 22
# Noise that varies by less than this factor is equal.
_ALIKE = 1.01
# The gain in log likelihood that shows zeros.
_EVIDENT = 2.0


class Fitted(NamedTuple):
    """A dependence, and the weighted rows that stood for the data, with `thinned`'s factor."""

    dependence: Dependence
    rows: Rows
    inflation: float
    uses_noise: bool
    log_likelihood: float
    law: Float[np.ndarray, "3 components"]
    """The centres, widths and weights of the components that stood for τ's prior."""


def fitted(chunks: list[Sample], extended: bool) -> Fitted | None:
    """How the prior of some samples, taken together, depends on their noise and covariates.

    It is None for equal noise without covariates, and for data that have no link. Values must be
    known, and estimated standard errors moderated. If `extended`, counts get a scale too, and a
    share of any other μ stays at exactly 0.
    """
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
            is_exact = first.discrete or rows.shape[0] >= min(rows.counts.sum(), _MOST_ROWS)
            if is_exact or (found is not None and not _is_steep(found.dependence, rows)):
                break
        if found is None:
            warn(
                "The standard errors predict the estimates better than the true effects could, as "
                "if computed from them, so the prior is not fitted to them. Counts are better "
                "given as a PoissonSample or a BinomialSample."
            )
            found = _of_rows(rows, inflation, extended, False)
    return found


def zeros_apart(plain: Fitted) -> DependentPrior | None:
    """A prior whose zeros stay at 0, if it suits the data as no shifted and scaled prior does."""
    if plain.rows.discrete:
        return None
    with one_blas_thread():
        found = _of_rows(plain.rows, plain.inflation, True, plain.uses_noise)
    if found is None or found.log_likelihood < plain.log_likelihood + _EVIDENT:
        return None
    if found.dependence.effects().keys() | plain.dependence.effects().keys() <= {"scale"}:
        return None
    (centres, widths, weights), share = found.law, found.dependence.null_share
    priors = NormalScaleMixtures(0.0) | NormalLocationMixtures(centres, widths)
    prior = priors.with_weights(np.append(share, (1 - share) * weights))
    return DependentPrior.among(prior, found.dependence, found.rows)


def noise_varies(chunks: list[Sample]) -> bool:
    low, high = np.inf, 0.0
    for noise in (known_in_place(chunk.noise) for chunk in chunks):
        usual = (noise > 0) & (noise < np.inf)
        if usual.any():
            some = noise.reshape(-1)[usual.argmax()]
            low = min(low, float(noise.min(where=usual, initial=some)))
            high = max(high, float(noise.max(where=usual, initial=some)))
    return high > _ALIKE * low


def _is_steep(dependence: Dependence, rows: Rows) -> bool:
    """Whether the shift changes so fast with the noise that binning would hide a part of τ."""
    if rows.covariates is not None:
        return False
    change = dependence(rows.replace(noise=1.03 * rows.noise))[0] - dependence(rows)[0]
    return np.average(np.abs(change) > 0.2 * rows.noise, weights=rows.counts) > 0.1


def _of_rows(rows: Rows, inflation: float, extended: bool, varies: bool) -> Fitted | None:
    """It is None if the noise `varies`, but follows z."""
    held = rows.covariates
    names = () if held is None else held.names
    terms: list[Curve | Factor] = [noise_curve(rows.noise, rows.counts)]
    if held is not None:
        terms += map(covariate_term, held.columns, held.labels, [rows.counts] * len(names))
    columns = sum(len(term.kinds()) for term in terms)
    given, (rows, raised) = rows, thinned(rows, _MOST_ENTRIES // columns)
    few, more = thinned(rows, _FEW_ROWS)

    estimates = observations(few).estimates
    low, middle, high = quantiles(estimates, few.counts, [0.16, 0.5, 0.84])
    spread = 1.0 if rows.discrete else max((high - low) / 2, np.median(few.noise))
    # Effects mostly grow away from 0, unless the data lie far from it.
    pivot = pooled_link(rows) if rows.discrete else middle * (abs(middle) > spread / 2)
    keep_null = extended and not rows.discrete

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
    estimate = regression.one_component(simple, middle - pivot, math.hypot(deviation, spread / 10))
    # A scale could pass for a large shift of a few rows, so it comes second.
    for on_scale in (0.0,) if rows.discrete else (0.0, 1.0):
        groups = groups_of(terms, (0.0, spread, on_scale, 0.0), varies)
        estimate, around = regression.refined(simple, estimate, groups, 3)
    if not rows.discrete and _noise_follows_z(simple, estimate, len(terms[0].kinds())):
        return None

    has_scale = extended or not rows.discrete
    sds = spread * has_scale / 5, spread, 1.0 * has_scale, 1.5 * keep_null
    groups = groups_of(terms, sds, varies)
    model = likelihood(few, more, keep_null)
    units = model.counts.sum()
    if extended:
        # τ's fitted prior already holds the spread of any effect that is left out. A second helping
        # would blur its zeros, so only the noise's effect on a scale, or on counts, stays open.
        always = np.zeros((3, columns + 1), bool)
        always[int(keep_null), 1] = True
        groups = groups._replace(always=always.ravel())
    size = 3 if units < 300 else 5 if units < 3000 or rows.discrete else 7
    estimate = regression.split(simple, estimate, around.scores, size, keep_null)
    estimate, around = regression.refined(model, estimate, groups, 6)
    if few.shape != rows.shape:
        model = likelihood(rows, 1.0, keep_null)
        estimate, around = regression.refined(model, estimate, groups, 3, steps=8)
    if extended:
        # A false effect brings false signs, and the more so in a small sample.
        needed = groups.to_enter + 1.5 + 10 / math.sqrt(units)
        estimate, around = regression.unless_needless(model, estimate, around, groups, needed)
    dependence = assembled(model, estimate, around, groups, names, terms)
    law = centred_law(model, estimate, dependence)
    return Fitted(dependence, given, inflation, varies, model.counts @ around.scores.logs, law)


def _noise_follows_z(model: Regression, estimate: Penalised, columns: int) -> bool:
    """Whether, in some quarter of the se, their effect leaves less than the noise unexplained."""
    own = slice(1, 1 + columns)
    if not estimate.x[own].any():
        return False
    (shift, scale, _), se = model.predictors(estimate.x), model.rows.noise
    residuals = model.rows.z - model.pivot - shift - scale * estimate.x[model.size]
    without = residuals + estimate.x[own] @ model.design[own]
    quarter = np.searchsorted(quantiles(se, model.counts, [0.25, 0.5, 0.75]), se)
    units = np.maximum(np.bincount(quarter, model.counts), 1e-9)
    left, before = (
        np.bincount(quarter, model.counts * np.minimum((x / se) ** 2, 9)) / units
        for x in (residuals, without)
    )
    return bool(np.any((left < 0.95 * np.exp(-3.5 * np.sqrt(2 / units))) & (before > 1.2 * left)))
