"""Each family's link, and the law of z under a conjugate component on the link's scale.

A component has a centre and a width there: it is the normal, gamma or beta law whose log density on
that scale has this mode and this curvature. Components run along the first axis.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxeb.families import BinomialSample, NormalSample, PoissonSample, StudentSample
from jaxeb.families.student import t_laws
from jaxeb.kernels.special import LOG_ROOT_TWO_PI
from jaxeb.samples import Sample
from jaxeb.samples.rows import Rows

Vector = Float[np.ndarray, " rows"]
Table = Float[np.ndarray, "K rows"]
Marginal = Callable[[Table, Table], tuple[Table, Table, Table]]
"""From centres and widths to the log density, and its slopes in the centre and the log width."""

_NOISES = 6
# Narrower components, and farther centres, would cancel in log gamma functions.
_NARROWEST, _FARTHEST = 1e-4, 30.0


class Observations(NamedTuple):
    """Rows on the link's scale."""

    estimates: Vector
    errors: Vector
    marginal: Marginal
    information: Callable[[Vector], Vector]
    """Each row's Fisher information, at a value of link(μ)."""


def link_of(sample: Sample) -> str | None:
    """None for data whose prior cannot depend on anything: folded, selected, censored and other."""
    if type(sample) is NormalSample or isinstance(sample, StudentSample):
        return "identity"
    return {PoissonSample: "log", BinomialSample: "logit"}.get(type(sample))


def observations(rows: Rows) -> Observations:
    return {"identity": _estimates, "log": _events, "logit": _successes}[str(link_of(rows))](rows)


def pooled_link(rows: Rows) -> float:
    """link(μ) of all the counts taken together."""
    totals = rows.replace(z=rows.counts @ rows.z, noise=rows.counts @ rows.noise)
    return float(observations(totals).estimates)


def carried(size: Any) -> Any:
    """The share of a small shift in logit μ that reaches the logit of a beta law's mean.

    `size` is the sum of the law's two parameters.
    """
    return size / (size + 1)


def _estimates(rows: Rows) -> Observations:
    z = np.clip(rows.z, -1e100 * rows.noise, 1e100 * rows.noise)
    log_shares, noises = _normal_noises(rows)

    def marginal(centres: Table, widths: Table) -> tuple[Table, Table, Table]:
        offsets, variances = z - centres, widths * widths
        precisions = 1 / (variances + noises)
        slopes = offsets * precisions
        logs = 0.5 * (np.log(precisions) - offsets * slopes) + log_shares
        by_width = variances * (slopes * slopes - precisions)
        if len(logs) == 1:
            return logs[0], slopes[0], by_width[0]
        top = logs.max(0)
        masses = np.exp(np.maximum(logs - top, -300))
        total = masses.sum(0)
        by_centre, by_width = ((masses * each).sum(0) / total for each in (slopes, by_width))
        return top + np.log(total), by_centre, by_width

    return Observations(z, rows.noise, marginal, lambda _: rows.noise**-2)


def _normal_noises(rows: Rows) -> tuple[Any, Float[np.ndarray, "noises 1 rows"]]:
    """Log weights and variances. A t law is a mixture over its precision, by Gauss–Hermite."""
    if not isinstance(rows, StudentSample):
        return -LOG_ROOT_TWO_PI, rows.noise[None, None] ** 2
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NOISES)
    shares, variances = [], []
    for share, se, df in t_laws(rows):
        halves, place = np.unique(np.round(np.clip(df, 0.5, 1e6) / 2, 2), return_inverse=True)
        precisions = special.gammaincinv(halves, special.ndtr(nodes)[:, None]) / halves
        shares.append(np.outer(weights / weights.sum(), np.broadcast_to(share, rows.shape)))
        variances.append(se**2 / precisions[:, place])
    log_shares = np.log(np.maximum(np.vstack(shares), 1e-300)) - LOG_ROOT_TWO_PI
    return log_shares[:, None], np.vstack(variances)[:, None]


def _events(rows: Rows) -> Observations:
    z, exposure = rows.z, rows.noise
    (values, place), factorials = np.unique(z, return_inverse=True), special.gammaln(z + 1)

    def marginal(centres: Table, widths: Table) -> tuple[Table, Table, Table]:
        shape = np.clip(widths, _NARROWEST, _FARTHEST) ** -2
        mean = exposure * np.exp(np.clip(centres, -300, 300))
        shared = shape.shape[1] == 1
        ways, by_shape = (
            (x[:, place] for x in _rising(shape, values)) if shared else _rising(shape, z)
        )
        growth, miss = np.log1p(mean / shape), (z - mean) / (shape + mean)
        logs = ways - factorials - z * np.log1p(shape / mean) - shape * growth
        return logs, shape * miss, 2 * shape * (growth + miss - by_shape)

    estimates, errors = np.log((z + 0.5) / exposure), (z + 0.5) ** -0.5
    return Observations(estimates, errors, marginal, lambda link: exposure * np.exp(link))


def _successes(rows: Rows) -> Observations:
    z, trials = rows.z, rows.noise
    ways = -np.log1p(trials) - special.betaln(z + 1, trials - z + 1)

    def marginal(centres: Table, widths: Table) -> tuple[Table, Table, Table]:
        least = np.clip(widths, _NARROWEST, _FARTHEST) ** -2
        odds = np.exp(np.clip(centres, -_FARTHEST, _FARTHEST))
        a, b = least * (1 + odds), least * (1 + 1 / odds)
        (up, by_a), (down, by_b), (both, by_both) = map(
            _rising, (a, b, a + b), (z, trials - z, trials)
        )
        by_a, by_b = by_a - by_both, by_b - by_both
        by_centre = least * (odds * by_a - by_b / odds)
        return ways + up + down - both, by_centre, -2 * (a * by_a + b * by_b)

    def information(link: Vector) -> Vector:
        return trials * special.expit(link) * special.expit(-link)

    hits, misses = z + 0.5, trials - z + 0.5
    return Observations(
        np.log(hits / misses), np.sqrt(1 / hits + 1 / misses), marginal, information
    )


def _rising(a: Table, steps: Vector) -> tuple[Table, Table]:
    """log Γ(a + steps) / Γ(a), and its slope in a. For large a, Stirling's form cannot cancel."""
    end = a + steps
    if a.max() < 1e7:
        logs = special.gammaln(end) - special.gammaln(a)
        return logs, special.digamma(end) - special.digamma(a)
    growth, small = np.log1p(steps / a), _rising(np.minimum(a, 1e6), steps)
    large = (a - 0.5) * growth + steps * (np.log(end) - 1), growth + steps / (2 * a * end)
    return np.where(a < 1e6, small[0], large[0]), np.where(a < 1e6, small[1], large[1])
