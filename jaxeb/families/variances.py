"""The prior of the true variances behind estimated standard errors."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxeb.core.arrays import stays_on_device
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.samples import Sample
from jaxeb.samples.rows import drawn, usable_blocks

_MOST_COMPONENTS = 3
_DRAWN = 1 << 17
_BLOCK = 1 << 18
# Clusters are folded into this many groups, a prime.
_GROUPS = 4093
# The size of a bin, in log variance and in log df.
_STEP, _DF_STEP = 0.02, 0.1
# Beyond this a variance is as good as known, and log gamma functions start to cancel.
_MOST_DF = 1e6
# A new component is tried at each of these quantiles of the variances.
_STARTS = (0.0, 0.1, 0.9, 1.0)

VarianceBins = Float[np.ndarray, "3 bins"]
"""The number of units, their mean log variance and their mean 1 / df."""


class VariancePrior(NamedTuple):
    """A mixture of the laws σ² ~ scales² · df / χ²(df). A df of 0 says nothing of σ²."""

    weights: Numbers
    df: Numbers
    scales: Numbers

    def log_joint(self, log_variance: Numbers, df: Numbers) -> Numbers:
        """Of each component (a new last axis) and an estimate, up to a term in the estimate."""
        xp = namespace(self, log_variance, df)
        own, prior = xp.minimum(df, _MOST_DF)[..., None], xp.maximum(self.df, 1e-100)
        log_squares = xp.log(prior) + 2 * xp.log(self.scales)
        log_growth = xp.logaddexp(0.0, xp.log(own) + log_variance[..., None] - log_squares)
        gammaln = _special(xp).gammaln
        gammas = gammaln((prior + own) / 2) - gammaln(prior / 2)
        return xp.log(self.weights) + gammas - (own * log_squares + (prior + own) * log_growth) / 2


FLAT = VariancePrior(np.ones(1), np.zeros(1), np.ones(1))


class VarianceFit(NamedTuple):
    """`nearby` stacks pairs of priors, if a prior was fitted `for_intervals`.

    The squared changes of a quantity within the pairs sum to its squared error under `prior`.
    """

    prior: VariancePrior
    nearby: VariancePrior | None = None


def fit_variances(chunks: list[Any], for_intervals: bool = False) -> VarianceFit:
    """The prior of the variances of some Student samples, taken together."""
    if any(chunk.selection_varies() for chunk in chunks):
        raise ValueError(
            "A selected StudentSample needs one se, df and range for all units: the standard "
            "errors seen are no fair sample to moderate by. Use a KnownScaleStudentSample with "
            "moderated ones, or analyse the t statistics with se=1."
        )
    chunks = [chunk.plain() for chunk in chunks]
    if len(chunks) == 1 and chunks[0].noise.size == 1:
        return VarianceFit(FLAT)
    # A traced z is never missing, and plays no other part.
    chunks = [
        chunk.replace(z=np.zeros(chunk.z.shape)) if is_traced(chunk.z) else chunk
        for chunk in chunks
    ]
    if not is_traced(chunks):
        chunks = [drawn(chunk, _DRAWN) if stays_on_device(chunk) else chunk for chunk in chunks]
        return _fitted(_table(chunks), for_intervals, _design_effect(chunks))

    def filled(prior: VariancePrior, nearby: VariancePrior | None) -> VarianceFit:
        # The shapes are fixed beforehand, so components and the first prior are repeated.
        priors = [prior] if nearby is None else [*map(VariancePrior, *nearby)]
        priors += priors[:1] * (6 * _MOST_COMPONENTS - len(priors))
        return VarianceFit(_repeated(prior, _MOST_COMPONENTS), _stack(priors, _MOST_COMPONENTS + 1))

    def on_host(chunks: list[Sample]) -> VarianceFit:
        return filled(*_fitted(_table(chunks), for_intervals, _design_effect(chunks)))

    message = (
        "Cannot differentiate the prior of the variances in the se, df or counts of a "
        "StudentSample. A KnownScaleStudentSample has those derivatives."
    )
    shapes, chunks = filled(FLAT, None), refuse_derivative(chunks, message)
    return jax.pure_callback(on_host, shapes, chunks, vmap_method="sequential")


def _repeated(prior: VariancePrior, size: int) -> VariancePrior:
    """The same law, in `size` components."""
    index = np.arange(size) % prior.weights.size
    return VariancePrior(*np.stack([prior.weights / np.bincount(index), *prior[1:]])[:, index])


def _stack(priors: list[VariancePrior], size: int) -> VariancePrior:
    return VariancePrior(*np.stack([_repeated(prior, size) for prior in priors], axis=1))


def _table(chunks: Iterable[Sample]) -> VarianceBins:
    """The rows whose variance is an estimate above 0, in narrow bins."""
    table = np.zeros((3, 0))
    rows: Any
    for chunk in chunks:
        for rows, _ in usable_blocks(chunk, _BLOCK):
            if rows is None:
                continue
            given = 1.0 if rows.counts is None else rows.counts, rows.noise, rows.df
            kept = rows.is_valid() & (given[0] > 0) & (rows.df < np.inf)
            counts, se, df = (np.broadcast_to(column, rows.shape)[kept] for column in given)
            table = np.hstack([table, [counts, 2 * np.log(se), 1 / np.minimum(df, _MOST_DF)]])
            key = np.rint(table[1] / _STEP) * 2**15 + np.rint(np.log(table[2]) / _DF_STEP)
            group = np.unique(key, return_inverse=True)[1]
            units, *sums = (np.bincount(group, table[0] * x) for x in (1.0, *table[1:]))
            table = np.stack([units, *(total / units for total in sums)])
    return table


def _design_effect(chunks: list[Sample]) -> float:
    """What clusters do to the variance of the mean log se, or of its spread if that is more."""
    sums = np.zeros((5, _GROUPS))
    for chunk in chunks:
        for rows, _ in () if chunk.clusters is None else usable_blocks(chunk, _BLOCK):
            if rows is not None and rows.clusters is not None:
                counts = 1.0 if rows.counts is None else rows.counts
                x, counts, group = np.broadcast_arrays(np.log(rows.noise), counts, rows.clusters)
                sums += [np.bincount(group % _GROUPS, counts * x**k, _GROUPS) for k in range(5)]
    if not (n := sums[0].sum()):
        return 1.0
    means, effects = sums.sum(1) / n, [1.0]
    centred = np.polynomial.Polynomial([-means[1], 1])
    for feature in (centred, centred**2 - (means[2] - means[1] ** 2)):
        between = np.sum((np.asarray(feature.coef, float) @ sums[: len(feature)]) ** 2)
        within = n * (feature**2).coef @ means[: len(feature**2)]
        effects.append(between / within if within > 1e-9 * n else 1.0)
    return max(effects)


def _fitted(table: VarianceBins, for_intervals: bool, design_effect: float) -> VarianceFit:
    """Smyth's (2004) moment estimate, unless BIC prefers a mixture."""
    from scipy.special import digamma, gammaincinv, logsumexp, polygamma

    counts, logs, df = table[0], table[1], 1 / table[2]
    if (n := counts.sum()) <= 1:
        return VarianceFit(FLAT)

    def spread(values: np.ndarray) -> float:
        return counts @ (values - counts @ values / n) ** 2 / (n - 1)

    # The variance of a log variance that comes from estimating it, and that spread's own precision.
    chance, cumulant = (counts @ polygamma(order, df / 2) / n for order in (1, 3))
    shape = (n - 1) / (2 + cumulant / chance**2)
    if spread(logs) <= 1e-20 + chance * min(0.5, gammaincinv(shape, 1e-6) / shape):
        # These agree too well to be separate estimates: they are pooled, or moderated already.
        return VarianceFit(FLAT)

    def most_df(units: float) -> float:
        """A few units may agree by luck, so their spread is taken as at least its standard error.

        Beyond 32 the floor falls faster than that, so that it brings no bias to intervals.
        """
        others = max(units - 1, 0.5)
        return _df_of_spread(chance * min(math.sqrt(2 / others), 8 / others))

    def log_likelihood(prior: VariancePrior) -> float:
        return counts @ logsumexp(prior.log_joint(logs, df), axis=1)

    # As in limma, a variance that is 0 but for rounding must not set the moments.
    floor = np.quantile(logs, 0.5, weights=counts, method="inverted_cdf") + math.log(1e-5)
    unbiased = np.maximum(logs, floor) - digamma(df / 2) + np.log(df / 2)
    prior_df = min(_df_of_spread(spread(unbiased) - chance), most_df(n))
    log_scale = (counts @ unbiased / n + digamma(prior_df / 2) - math.log(prior_df / 2)) / 2
    best = VariancePrior(np.ones(1), np.array([prior_df]), np.exp([log_scale]))

    starts = np.exp(np.quantile(logs, _STARTS, weights=counts, method="inverted_cdf") / 2)
    while best.weights.size < _MOST_COMPONENTS + for_intervals:
        grown = (VariancePrior(*map(np.append, best, (0.1, 10.0, scale))) for scale in starts)
        found = max((_climbed(each, table, most_df(n)) for each in grown), key=log_likelihood)
        gain = log_likelihood(found) - log_likelihood(best)
        if best.weights.size == _MOST_COMPONENTS or not gain > 1.5 * math.log(max(n, 100)):
            break
        best = found
    best = best._replace(df=np.minimum(best.df, [most_df(n * share) for share in best.weights]))
    best = VariancePrior(*np.stack(best)[:, np.argsort(best.scales)])
    if not for_intervals:
        return VarianceFit(best)
    # The fit with one more component shows the error of the mixture's form.
    return VarianceFit(
        best,
        _stack(
            [best, found, *_steps(best, table / [[design_effect], [1], [1]])], found.weights.size
        ),
    )


def _steps(prior: VariancePrior, table: VarianceBins) -> list[VariancePrior]:
    """Pairs of priors around this one, a standard error apart on each axis of the information."""
    from scipy.special import softmax

    # In 1 / df, unlike its logarithm, variances that are all but equal are no special case.
    centre = np.stack([np.log(prior.weights), 1 / prior.df, np.log(prior.scales)])
    scores = _scores(prior, table)[1]
    scores[1] *= -prior.df
    scores = np.hstack([*scores])[:, 1:]
    sizes, axes = np.linalg.eigh(scores.T * table[0] @ scores)
    # What the data leave open moves by at most 1. The first log weight stays, as only ratios count.
    steps = np.pad(axes / np.sqrt(np.maximum(sizes, 1.0)), [(1, 0), (0, 0)]).T
    return [
        VariancePrior(softmax(x[0]), 1 / np.maximum(x[1], 1 / _MOST_DF), np.exp(x[2]))
        for x in centre + np.hstack([steps / 2, -steps / 2]).reshape(-1, *centre.shape)
    ]


def _scores(prior: VariancePrior, table: VarianceBins) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's log likelihood, and its slopes in the logarithms of the prior's three arrays."""
    from scipy.special import digamma, expit

    logs, own = table[1], 1 / table[2, :, None]
    joint = prior.log_joint(logs, own[:, 0])
    marginal = np.logaddexp.reduce(joint, axis=1)
    shares = np.exp(joint - marginal[:, None])
    odds = np.log(own / prior.df) + logs[:, None] - 2 * np.log(prior.scales)
    by_scale = (prior.df + own) * expit(odds) - own
    gammas = digamma((prior.df + own) / 2) - digamma(prior.df / 2)
    by_df = (prior.df * (gammas - np.logaddexp(0, odds)) + by_scale) / 2
    return marginal, np.stack([shares - prior.weights, shares * by_df, shares * by_scale])


def _df_of_spread(variance: float) -> float:
    """The df of the χ² law whose logarithm has this variance."""
    from scipy.optimize import brentq
    from scipy.special import polygamma

    if variance <= polygamma(1, _MOST_DF / 2):
        return _MOST_DF
    return brentq(lambda df: polygamma(1, df / 2) - variance, 1e-100, _MOST_DF, maxiter=500)


def _climbed(start: VariancePrior, table: VarianceBins, most_df: float) -> VariancePrior:
    """The nearest maximum of the likelihood."""
    from scipy.optimize import minimize
    from scipy.special import softmax

    counts, logs, origin = table[0], table[1], _scores(start, table)[0]

    def prior_of(x: np.ndarray) -> VariancePrior:
        log_weights, log_df, log_scales = x.reshape(3, -1)
        return VariancePrior(softmax(log_weights), np.exp(log_df), np.exp(log_scales))

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        marginal, scores = _scores(prior_of(x), table)
        return counts @ (origin - marginal), -(counts @ scores).ravel()

    ends = [(-30, 30), (-5, math.log(most_df)), (logs.min() / 2 - 5, logs.max() / 2 + 5)]
    bounds = np.repeat(ends, start.weights.size, axis=0)
    first = np.clip(np.log(np.concatenate(start)), *bounds.T)
    return prior_of(minimize(loss, first, jac=True, bounds=bounds, tol=1e-8).x)


def _special(xp: Any) -> Any:
    import scipy.special

    return scipy.special if xp is np else jax.scipy.special
