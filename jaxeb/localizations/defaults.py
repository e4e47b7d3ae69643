"""The localization to use when none is named."""

from jaxeb.localizations.base import Localization
from jaxeb.localizations.chi_squared import ChiSquared
from jaxeb.localizations.density_band import DensityBand
from jaxeb.localizations.multiscale import Multiscale
from jaxeb.summary import Summary


def default_localization(summary: Summary | None) -> Localization:
    """For F-localization, and for AMARI's pilot. It rests on nothing that a transform can hide."""
    if summary is None:
        return ChiSquared()
    if summary.is_clustered:
        # An exact band would have to allow for the worst dependence.
        return DensityBand() if summary.template.additive_noise else ChiSquared()
    # Grouping unequal noise can blur the χ² set of large counts several times over.
    return ChiSquared() if summary.discrete and summary.equal_noise else Multiscale()
