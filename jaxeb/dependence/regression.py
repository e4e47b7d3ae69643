"""Penalised maximum likelihood for the regression, and the covariance of its coefficients."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float

from jaxeb.dependence.likelihood import Parameters, Regression, RowSlopes, quantiles
from jaxeb.dependence.penalties import Coefficients, Groups, Matrix, chosen

# In standard errors, the slope at which a search ends; in log likelihood, what a round may leave.
_LAST_SLOPE, _LAST_GAIN = 0.15, 0.5
_SD_OF_LOG_WIDTH, _SD_OF_LOG_WEIGHT = 2.0, 3.0
# This share of the information is kept, so that a difference of two stays positive definite.
_ROUNDING = 1e-9
# A Wald statistic that needs no second look.
_BEYOND_DOUBT = 500.0


class Penalised(NamedTuple):
    """Parameters, and the means and variances of their normal priors. Variance 0 fixes one."""

    x: Parameters
    means: Parameters
    variances: Parameters


class Expansion(NamedTuple):
    """The log likelihood around an estimate, to second order."""

    scores: RowSlopes
    gradient: Parameters
    information: Float[np.ndarray, "parameters parameters"]
    weights: Float[np.ndarray, "3 rows"]
    """Each row's information on the three predictors."""


def one_component(model: Regression, centre: float, width: float) -> Penalised:
    x = np.append(np.zeros(model.size), [centre, math.log(width), 0.0, 0.0])
    variances = np.append(np.zeros(model.size), [100 * width**2, 25.0, 0.0, 0.0])
    return Penalised(x, x, variances)


def split(
    model: Regression, simple: Penalised, scores: RowSlopes, size: int, null: bool
) -> Penalised:
    """From one component to several: narrow ones along the residuals, and wide ones for tails."""
    centre, log_width = simple.x[model.size :][:2]
    slopes = scores.law[0]
    typical = max(math.sqrt(np.average(slopes**2, weights=model.counts)), 1e-100)
    # One component shrinks to nothing where a small share of the units stand out.
    resolved = min(1 / typical, model.seen.errors.max()) * max(model.counts.sum(), 1) ** -0.25
    width = math.hypot(math.exp(log_width), resolved)
    residuals = slopes * width / typical
    wide = width * np.array([1.5, 4.0])[: 1 + (size > 3)]
    # A wider gamma or beta law is far from any one law that has been shifted.
    wide = np.minimum(wide, 1.5) if model.rows.discrete else wide
    narrow = size - wide.size
    centres = quantiles(residuals, model.counts, (np.arange(narrow) + 0.5) / narrow)
    widths = np.append(np.full(narrow, max(np.ptp(centres) / narrow, 1e-3 * width)), wide)
    weights = np.append(np.full(narrow, 0.8 / narrow), [0.17, 0.03][: wide.size])
    centres = centre + np.pad(centres, (0, wide.size))
    law = np.r_[centres, np.log(widths), np.log(weights), -1.0]
    sds = np.repeat([3 * width, _SD_OF_LOG_WIDTH, _SD_OF_LOG_WEIGHT], size)
    return Penalised(
        np.append(simple.x[: model.size], law),
        np.append(np.zeros(model.size), law),
        np.r_[simple.variances[: model.size], sds**2, null * _SD_OF_LOG_WEIGHT**2],
    )


def refined(
    model: Regression, estimate: Penalised, groups: Groups, rounds: int, steps: int = 30
) -> tuple[Penalised, Expansion]:
    """In turn, the parameters given their priors and the priors given the parameters."""
    around = _expansion(model, estimate.x)
    for count in range(rounds):
        if count:
            information, score, _ = _profile(model, estimate, around)
            before = estimate.variances[: model.size]
            variances = chosen(
                information, score + information @ estimate.x[: model.size], groups, before
            )
            estimate = estimate._replace(
                variances=np.append(variances, estimate.variances[model.size :])
            )
        free, root, slope = _whitened(estimate, around)
        dropped = estimate.x[: model.size][~free[: model.size]].any()
        if count and not dropped and slope @ slope < 2 * _LAST_GAIN:
            break
        estimate = _climbed(model, estimate, free, root, around.scores, steps)
        around = _expansion(model, estimate.x)
    return estimate, around


def unless_needless(
    model: Regression, estimate: Penalised, around: Expansion, groups: Groups, needed: float
) -> tuple[Penalised, Expansion]:
    """The estimate, if its effects gain `needed` in log marginal likelihood; else one without.

    Groups are chosen by a quadratic approximation, which overrates those that data hardly bound.
    """
    used = np.flatnonzero(estimate.variances[: model.size])
    sds, x = np.sqrt(estimate.variances[used]), estimate.x[used]
    information = _profile(model, estimate, around)[0][used][:, used]
    if not 0 < x @ information @ x < _BEYOND_DOUBT:
        return estimate, around
    is_law = np.arange(estimate.x.size) >= model.size
    start = Penalised(estimate.x * is_law, estimate.means, estimate.variances * is_law)
    plain, beside = refined(model, start, groups._replace(largest=0 * groups.largest), 2)
    volume = np.linalg.slogdet(sds * information * sds[:, None] + np.eye(used.size))[1]
    gain = (
        model.counts @ (around.scores.logs - beside.scores.logs) - (volume + x @ (x / sds**2)) / 2
    )
    return (estimate, around) if gain > needed else (plain, beside)


def covariance(model: Regression, estimate: Penalised, around: Expansion, groups: Groups) -> Matrix:
    """Of the coefficients' errors: a sandwich, the smoothing bias, and what shrinkage took off."""
    variances = np.maximum(estimate.variances[: model.size], groups.always * groups.vague)
    kept = np.flatnonzero(variances)
    sds = np.sqrt(variances[kept])
    information, score, explained = _profile(model, estimate, around)
    # In units of the priors' sds, where each penalty is 1.
    bread = sds * information[kept][:, kept] * sds[:, None] + np.eye(kept.size)
    predictor, column = np.divmod(kept, len(model.design))
    each = around.scores.predictors[predictor] * model.design[column]
    each = (each - explained[kept] @ around.scores.law) * sds[:, None]
    meat = _meat(each, model) + np.eye(kept.size)
    # A sandwich is too small where few rows or clusters inform it, so it never counts for less
    # than the model's own variance.
    ratios, axes = scipy.linalg.eigh(meat, bread)
    step = np.linalg.solve(bread, sds * score[kept] - estimate.x[kept] / sds)
    total = np.zeros((model.size, model.size))
    found = (axes * np.maximum(ratios, 1)) @ axes.T + np.outer(step, step)
    total[np.ix_(kept, kept)] = sds * found * sds[:, None]
    return total


def _meat(scores: Float[np.ndarray, "kept rows"], model: Regression) -> Matrix:
    if model.rows.clusters is None:
        return (scores * model.counts) @ scores.T
    labels, place = np.unique(model.rows.clusters, return_inverse=True)
    sums = np.zeros((labels.size, len(scores)))
    np.add.at(sums, place, (scores * model.counts).T)
    return sums.T @ sums * labels.size / max(labels.size - 1, 1)


def _expansion(model: Regression, x: Parameters) -> Expansion:
    scores = model.scores(x)
    return Expansion(scores, model.gradient(scores), *model.information(x, scores))


def _profile(
    model: Regression, estimate: Penalised, around: Expansion
) -> tuple[Matrix, Coefficients, Float[np.ndarray, "coefficients law"]]:
    """The coefficients' information and score net of τ's law, and their regression on its own."""
    own, law = slice(model.size), slice(model.size, None)
    sds = np.sqrt(estimate.variances[law])
    inner = sds * around.information[law, law] * sds[:, None] + np.eye(sds.size)
    explained = np.linalg.solve(inner, sds[:, None] * around.information[law, own]).T * sds
    pull = (estimate.x - estimate.means)[law] / np.where(sds > 0, sds**2, np.inf)
    whole = around.information[own, own]
    return (
        whole + _ROUNDING * np.diag(whole.diagonal()) - explained @ around.information[law, own],
        around.gradient[own] - explained @ (around.gradient[law] - pull),
        explained,
    )


def _whitened(
    estimate: Penalised, around: Expansion
) -> tuple[Bool[np.ndarray, " parameters"], Float[np.ndarray, "free free"], np.ndarray]:
    """The free parameters, a root of their covariance, and the slope along its columns."""
    free = estimate.variances > 0
    sds = np.sqrt(estimate.variances[free])
    sizes, axes = np.linalg.eigh(sds * around.information[free][:, free] * sds[:, None])
    root = sds[:, None] * axes / np.sqrt(1 + np.maximum(sizes, 0))
    return free, root, (around.gradient[free] - (estimate.x - estimate.means)[free] / sds**2) @ root


def _climbed(
    model: Regression,
    estimate: Penalised,
    free: np.ndarray,
    root: np.ndarray,
    origin: RowSlopes,
    most: int,
) -> Penalised:
    from scipy.optimize import minimize

    def at(steps: np.ndarray) -> Parameters:
        x = estimate.means.copy()
        x[free] = estimate.x[free] + root @ steps
        return x

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        x = at(steps)
        scores, offsets = model.scores(x), (x - estimate.means)[free]
        pull = offsets / estimate.variances[free]
        value = model.counts @ (origin.logs - scores.logs) + offsets @ pull / 2
        return value, (pull - model.gradient(scores)[free]) @ root

    options = {"maxiter": most, "maxcor": most, "gtol": _LAST_SLOPE, "ftol": 0.0}
    found = minimize(loss, np.zeros(len(root)), jac=True, method="L-BFGS-B", options=options)
    return estimate._replace(x=at(found.x))
