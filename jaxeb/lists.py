"""The longest list of units whose signs can be trusted."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxeb.analysis import Analysis, prepare
from jaxeb.core.display import percent
from jaxeb.core.status import Status
from jaxeb.dependence.fit import noise_varies
from jaxeb.dependence.links import link_of
from jaxeb.families import FoldedNormalSample
from jaxeb.kernels.staging.tracing import is_traced
from jaxeb.methods import FLocalization
from jaxeb.methods.base import as_level
from jaxeb.results import ConfidenceInterval
from jaxeb.samples import CensoredSample, Sample
from jaxeb.targets import Among, FalseSignRate

# Few units beyond a threshold leave its rate unknown, so the rate can rise again far out.
_THRESHOLDS = np.append(np.arange(55) / 10, np.arange(11, 17) / 2)
# The search for the shortest threshold ends at one row, or at this distance.
_CLOSE = 5e-3


class SignList(NamedTuple):
    """The units with |z| / se ≥ `threshold`, which is infinite if no list can be vouched for.

    Attributes:
        rows: their places in the flattened data, the strongest first.
        bound: the upper confidence limit of their false sign rate.
        band: the limits at a grid of thresholds, which hold together with it.
    """

    rows: Int[np.ndarray, " listed"]
    threshold: float
    bound: float
    rate: float
    band: ConfidenceInterval

    def __repr__(self) -> str:
        promise = f"at most {percent(self.rate)} with {percent(self.band.level)} confidence"
        if self.threshold == np.inf:
            least = f"{100 * np.nanmin(self.band.upper):.3g}%"
            return f"No list has a false sign rate of {promise}: the least bound is {least}."
        if not self.rows.size:
            return f"No row has |z|/se ≥ {self.threshold:.4g}, for a false sign rate of {promise}."
        return (
            f"The {self.rows.size:,} rows with |z|/se ≥ {self.threshold:.4g} have a false sign "
            f"rate of {promise}."
        )


def as_statistics(data: Sample) -> Sample:
    """z / se, if it has ties near 0 or the default prior would vary by unit; or else `data`.

    μ / se has the sign of μ, and one prior for it holds under any dependence. A fitted shift would
    move the zeros off 0, and count half of their signs as right.
    """
    if not isinstance(data, Sample) or not data.plain().additive_noise:
        raise ValueError(f"A list needs estimates with standard errors; got {type(data).__name__}.")
    if link_of(data) != "identity" and type(data) is not FoldedNormalSample:
        return data
    se = np.asarray(data.noise)
    t = np.asarray(data.z) / np.where((se > 0) & (se < np.inf), se, np.nan)
    # Statistics of low counts or few digits pile up near 0, where a list needs only their number.
    near = abs(t) <= 1
    has_ties = np.unique(t[near]).size < near.sum()
    if not (has_ties or data.covariates is not None or noise_varies([data])):
        return data
    ends = (np.where(near, end, t) for end in (0.0 if data.folded else -1.0, 1.0))
    return CensoredSample(data.replace(z=t, noise=1.0, covariates=None), *ends)


def longest_list(data: Sample, rate: float = 0.05, analysis: Analysis | None = None) -> SignList:
    """The most units, by |z| / se, whose expected share of wrong signs is surely at most `rate`.

    An effect of 0 has the wrong sign. The confidence is the level of `analysis`, which must be
    simultaneous. By default it is F-localization of z / se, so effects may depend on anything.
    """
    if is_traced((data, rate, analysis)):
        raise ValueError("A list has no fixed length, so it cannot be made inside a transform.")
    rate = float(as_level(rate, "rate"))
    if analysis is None:
        data = as_statistics(data)
        analysis = prepare(data, method=FLocalization())

    def beyond(thresholds: np.ndarray) -> FalseSignRate:
        ends = thresholds.reshape(-1, *(1,) * len(data.shape))
        return FalseSignRate(Among(data, ends, absolute=True, standardized=True))

    coarse = beyond(_THRESHOLDS)
    # One confidence set serves every round, so the search costs no confidence.
    analysis = analysis._aimed_at(analysis._rows(coarse)[0])
    if not getattr(analysis.engine, "simultaneous", False) or not analysis.engine.settings.ends[1]:
        raise ValueError(
            "A list is chosen from upper limits that hold together: use FLocalization() or "
            "AMARI(simultaneous=True)."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.where(
            np.asarray(data.noise) > 0, np.abs(data.z) / np.asarray(data.noise), np.nan
        )
    sizes = np.where(data.counts is None or np.asarray(data.counts) > 0, sizes, np.nan).ravel()
    band = found = analysis.confint(coarse)
    thresholds, failed, threshold, bound = _THRESHOLDS, -np.inf, np.inf, np.nan
    while True:
        upper = np.where(np.asarray(found.status) < Status.EMPTY, found.upper, np.inf)
        if (holds := upper <= rate).any():
            threshold, bound = thresholds[holds][0], upper[holds][0]
        failed = thresholds[thresholds < threshold].max(initial=failed)
        between = np.unique(sizes[(failed < sizes) & (sizes < threshold)])
        if threshold == np.inf or not between.size or threshold - failed < _CLOSE:
            break
        thresholds = between[np.linspace(0, between.size - 1, thresholds.size).round().astype(int)]
        found = analysis.confint(beyond(thresholds))
    rows = np.flatnonzero(sizes >= threshold)
    rows = rows[np.argsort(-sizes[rows], kind="stable")]
    return SignList(rows, float(threshold), float(bound), rate, band)
