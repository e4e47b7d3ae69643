"""F-localization: the range of a target over every prior that the data do not reject."""

from typing import Any, ClassVar

from jaxeb import models
from jaxeb.kernels import ranges
from jaxeb.kernels.conic.region import Region
from jaxeb.kernels.ranges import Ratios
from jaxeb.kernels.staging.tracing import concrete
from jaxeb.localizations import DKW, Localization, default_localization
from jaxeb.methods.base import Engine, Evidence, Method, Settings
from jaxeb.methods.certified import CertifiedEngine, range_kernel
from jaxeb.methods.regions import (
    anchored,
    fitted_weights,
    localize,
    outer_rows,
    require_localization,
)
from jaxeb.mixture.misfit import warn_if_noise_matters
from jaxeb.models.identified import fitted_prior
from jaxeb.summary import Summary


class FLocalization(Method):
    """Intervals that hold for all targets at once, because one confidence set gives them all.

    Args:
        localization: the confidence set. By default `DKW()`, or `ChiSquared()` for counts.
    """

    localization: Localization | None = None
    is_certified: ClassVar[bool] = True

    def __check_init__(self) -> None:
        require_localization(self.localization, "localization")

    def cut_points(self) -> list[Any]:
        return [] if self.localization is None else [self.localization.bins]

    def describe(self, summary: Summary) -> str:
        return f"F-localization ({self._localization(summary).describe()})"

    def guarantee(self, summary: Summary) -> str:
        if (counts := concrete(summary.tally.counts)) is not None and (counts % 1).any():
            return "simultaneous, as far as fractional counts act as numbers of units"
        exact = isinstance(self._localization(summary), DKW) and summary.nearby_variances is None
        return "simultaneous, " + ("for any n" if exact else "asymptotic")

    def prepare(self, evidence: Evidence, settings: Settings) -> Engine:
        _, summary, priors = evidence
        priors, anchors, settings = anchored(summary, priors, settings)
        cells, log_selection = summary.cells(priors), models.log_selection(summary, priors)
        region, status = localize(self._localization(summary), cells, settings.alpha, settings.rank)
        weights = fitted_weights(cells, outer_rows(summary, priors))
        warn_if_noise_matters(summary, priors, cells, weights, status)
        plug_in = fitted_prior(summary, priors, weights)
        return LocalizedEngine(priors, settings, status, plug_in, log_selection, anchors, region)

    def _localization(self, summary: Summary) -> Localization:
        return self.localization or default_localization(summary)


class LocalizedEngine(CertifiedEngine):
    localized: Region
    simultaneous: ClassVar[bool] = True

    @property
    def region(self) -> Region:
        return self.localized

    def ratio_range(self, terms: Ratios, guess: Any = None, witness: bool = False) -> ranges.Range:
        arguments = (self.region, terms, self.search(terms), guess)
        return range_kernel(ranges.ratio_range, witness)(*arguments)

    def minimum_range(self, pair: list[Ratios], guess: Any, witness: bool) -> ranges.Range:
        arguments = (self.region, pair, self.search(pair[0]), guess)
        return range_kernel(ranges.minimum_range, witness)(*arguments)
