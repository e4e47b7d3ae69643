"""The localization to use when none is named."""

from jaxeb.kernels.staging.tracing import concrete
from jaxeb.localizations.base import Localization
from jaxeb.localizations.chi_squared import ChiSquared
from jaxeb.localizations.density_band import DensityBand
from jaxeb.localizations.dkw import DKW
from jaxeb.summary import Summary

# Beyond this many times 1 / √n, the grouping error widens the χ² set more than it widens DKW.
_MOST_GROUPING_ERROR = 0.05


def default_localization(summary: Summary | None) -> Localization:
    """For F-localization intervals. With clusters DKW must allow for the worst dependence."""
    if summary is None:
        return ChiSquared()
    if summary.is_clustered:
        return DensityBand() if summary.template.additive_noise else ChiSquared()
    return ChiSquared() if summary.discrete and not _is_blurred(summary) else DKW()


def default_pilot(summary: Summary | None) -> Localization:
    """For the pilot set of AMARI. The density band takes its bandwidth from a standard error."""
    return (
        DensityBand()
        if summary and summary.template.additive_noise
        else default_localization(summary)
    )


def _is_blurred(summary: Summary) -> bool:
    """Whether the counts are known to be so large that grouping their noise matters."""
    if not concrete(summary.layout.by_rate):
        return False
    error, n = concrete(summary.grouping_error()), concrete(summary.n)
    return error is not None and n is not None and bool(error * n**0.5 > _MOST_GROUPING_ERROR)
