"""The localization to use when none is named."""

from jaxeb.localizations.base import Localization
from jaxeb.localizations.chi_squared import ChiSquared
from jaxeb.localizations.density_band import DensityBand
from jaxeb.localizations.dkw import DKW
from jaxeb.summary import Summary


def default_localization(summary: Summary) -> Localization:
    """For F-localization intervals."""
    return ChiSquared() if summary.discrete else DKW()


def default_pilot(summary: Summary) -> Localization:
    """For the pilot set of AMARI."""
    return ChiSquared() if summary.discrete else DensityBand()
