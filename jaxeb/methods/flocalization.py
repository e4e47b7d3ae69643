"""F-localization: the range of a target over every prior that the data do not reject."""

from typing import Any, ClassVar

from jaxeb.core.settings import Settings
from jaxeb.kernels import ranges
from jaxeb.kernels.conic import reuse
from jaxeb.kernels.conic.region import Region
from jaxeb.kernels.ranges import Ratios
from jaxeb.kernels.staging.tracing import concrete
from jaxeb.localizations import DKW, Localization, Multiscale, default_localization
from jaxeb.methods.anchors import Anchors
from jaxeb.methods.base import Engine
from jaxeb.methods.certified import CertifiedEngine, CertifiedMethod
from jaxeb.methods.regions import (
    localize,
    rank_step,
    require_localization,
)
from jaxeb.mixture.misfit import warn_if_noise_matters
from jaxeb.mixture.model import MixtureModel
from jaxeb.summary import Summary


class FLocalization(CertifiedMethod):
    """Intervals that hold for all targets at once, because one confidence set gives them all.

    Args:
        localization: the confidence set. By default `Multiscale()`; or `ChiSquared()` for counts of
            equal noise. With clusters it is `DensityBand()` or `ChiSquared()`.
    """

    localization: Localization | None = None

    def __check_init__(self) -> None:
        require_localization(self.localization, "localization")

    def cut_points(self) -> list[Any]:
        return [] if self.localization is None else [self.localization.bins]

    def describe(self, summary: Summary | None) -> str:
        return f"F-localization ({self._localization(summary).describe()})"

    def guarantee(self, summary: Summary | None) -> str:
        band = self._localization(summary)
        exact = isinstance(band, DKW | Multiscale)
        if summary is not None:
            if (counts := concrete(summary.tally.counts)) is not None and (counts % 1).any():
                return "simultaneous, as far as fractional counts act as numbers of units"
            exact &= summary.nearby_variances is None and not summary.selection_varies()
        exact &= not (isinstance(band, Multiscale) and band.is_smooth(summary))
        if exact and isinstance(band, Multiscale) and not band.is_proved(summary):
            if summary is None or summary.equal_noise:
                return "simultaneous, for any n if its ranges count as fixed"
            exact = False
        return "simultaneous, " + ("for any n" if exact else "asymptotic")

    def engine(
        self, model: MixtureModel, fitted: MixtureModel, settings: Settings, anchors: Anchors | None
    ) -> Engine:
        assert model.cells is not None
        localization = self._localization(model.summary)
        region, status = localize(
            localization, model.cells, settings.alpha, settings.rank, rank_step(model.priors)
        )
        weights = fitted.fit()[0].weights
        warn_if_noise_matters(model, weights, status)
        common = model.priors, settings, status, model.prior(weights), model.log_selection
        return LocalizedEngine(*common, anchors, region)

    def _localization(self, summary: Summary | None) -> Localization:
        return self.localization or default_localization(summary)


class LocalizedEngine(CertifiedEngine):
    localized: Region
    simultaneous: ClassVar[bool] = True

    @property
    def region(self) -> Region:
        return self.localized

    def ratio_range(self, terms: Ratios) -> ranges.Range:
        return self.region_range(terms)

    def minimum_range(self, pair: list[Ratios]) -> ranges.Range:
        return reuse.run(ranges.minimum_range, self.region, pair, self.search(pair[0]))
