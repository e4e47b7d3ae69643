"""Confidence sets for the marginal distribution of the observations."""

from jaxeb.localizations.base import Localization
from jaxeb.localizations.chi_squared import ChiSquared
from jaxeb.localizations.defaults import default_localization
from jaxeb.localizations.density_band import DensityBand
from jaxeb.localizations.dkw import DKW
from jaxeb.localizations.multiscale import Multiscale

__all__ = [
    "DKW",
    "ChiSquared",
    "DensityBand",
    "Localization",
    "Multiscale",
    "default_localization",
]
