"""What is kept of an object whose attributes are not the arguments that make it again.

The names of these fields are part of the file format.
"""

import itertools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.analysis import Analysis, prepare
from jaxeb.core.arrays import non_negative, positive, unchecked
from jaxeb.core.status import Status
from jaxeb.families import StudentSample
from jaxeb.families.moderation import ModeratedPrior
from jaxeb.families.student import Part
from jaxeb.families.variances import VariancePrior
from jaxeb.kernels.conic.newton import Newton
from jaxeb.kernels.conic.solver import Solver
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.methods import Method
from jaxeb.methods.base import as_level
from jaxeb.mixture.fit import Fit
from jaxeb.priors import NormalLocationScaleMixtures, Prior, PriorClass
from jaxeb.priors.base import parameters
from jaxeb.samples import Sample, SelectedSample
from jaxeb.samples.placement import Placement, odds_factor
from jaxeb.samples.rows import flat_rows
from jaxeb.summary import Summary, shifts
from jaxeb.summary.layout import Layout
from jaxeb.summary.observed import MOST_ROWS
from jaxeb.summary.t_laws import MOMENTS_PER_LAW
from jaxeb.summary.tally import ClusterTally, Tally

# A file does not say how many strata of noise, or slots and groups of clusters, it has. So these
# numbers are part of the format.
STRATA, SLOTS, GROUPS = 16, 16381, 251


class AnalysisRecord(NamedTuple):
    """The arguments of `prepare`."""

    summary: Summary
    priors: PriorClass
    method: Method
    level: float
    tol: float
    side: str
    solver: Solver | None

    @classmethod
    def of(cls, analysis: Analysis) -> "AnalysisRecord":
        if analysis.summary is None:
            raise ValueError("the format has no place for a MixtureModel")
        settings = analysis.engine.settings
        side = "both" if all(settings.ends) else "lower" if settings.ends[0] else "upper"
        solver = None if settings.solver == Newton() else settings.solver
        numbers: Any = analysis.level, settings.tol
        return cls(
            analysis.summary, analysis.priors, analysis.method, numbers[0], numbers[1], side, solver
        )

    def restored(self) -> "AnalysisRecord":
        """Preparing takes time, and callers may change the options first."""
        _require_types(self, summary=Summary, priors=PriorClass, method=Method, side=str)
        as_level(self.level, "level")
        return self._replace(tol=float(self.tol))

    def options(self) -> dict[str, Any]:
        return {"level": self.level, "tol": self.tol, "side": self.side, "solver": self.solver}

    def prepare(self, **options: Any) -> Analysis:
        return prepare(self.summary, self.priors, self.method, **self.options() | options)


class FitRecord(NamedTuple):
    prior: Prior
    log_likelihood: Any
    gap: Any
    status: str
    binned: bool

    @classmethod
    def of(cls, fit: Fit) -> "FitRecord":
        status = Status(np.asarray(fit.status).item())
        return cls(fit.prior, fit.log_likelihood, fit.gap, status.name, fit.binned)

    def restored(self) -> Fit:
        _require_types(self, prior=Prior, binned=bool)
        numbers = float(self.log_likelihood), float(self.gap), int(Status[self.status])
        log_likelihood, gap, status = map(jnp.asarray, numbers)
        return Fit(self.prior, log_likelihood, gap, status, self.binned)


class SummaryRecord(NamedTuple):
    family: Sample
    cuts: Any
    candidate_cuts: Any
    bins: Any
    noise_edges: Any
    stratum: Any
    rescale: Any
    by_rate: Any
    counts: Any
    noise_moments: Any
    lowest_noise: Any
    highest_noise: Any
    reach: Any
    variances: VariancePrior | None
    nearby_variances: Any
    observed: Any
    clusters: Any
    shifts: Any
    sums: Any

    @classmethod
    def of(cls, summary: Summary) -> "SummaryRecord":
        layout, tally, nearby = summary.layout, summary.tally, summary.nearby_variances
        if not np.all(summary.valid):
            raise ValueError("it was made from invalid data")
        return cls(
            family=summary.template,
            cuts=layout.cuts,
            candidate_cuts=layout.candidates,
            bins=layout.bins,
            noise_edges=layout.noise_edges,
            stratum=layout.stratum,
            rescale=layout.rescale,
            by_rate=layout.by_rate,
            counts=tally.counts,
            noise_moments=tally.moments,
            lowest_noise=tally.lowest,
            highest_noise=tally.highest,
            reach=tally.reach,
            variances=summary.variances,
            nearby_variances=None if nearby is None else np.stack(nearby),
            observed=None if summary.observed is None else _as_table(summary.observed),
            clusters=tally.clusters and ClustersRecord.made(layout.clusters, tally.clusters),
            shifts=layout.shifts and np.concatenate(layout.shifts),
            sums=tally.sums,
        )

    def restored(self) -> Summary:
        _require_types(self, family=Sample, by_rate=bool)
        if self.variances is not None:
            _require_types(self, variances=VariancePrior)
        laws = max(len(self.noise_moments) - 3, 0) // MOMENTS_PER_LAW
        terms = laws * MOMENTS_PER_LAW if self.shifts is None else shifts.MOMENTS
        levels = np.size(self.noise_edges) + 1
        strata, seen = (1, 1) if np.size(self.lowest_noise) == 1 else (STRATA, levels)

        def array(name: str, *shape: int) -> np.ndarray:
            values = np.asarray(getattr(self, name), float)
            if values.shape != (shape or (values.size,)) or np.isnan(values).any():
                raise ValueError(f"the summary's {name} are not of the right shape, or hold NaN")
            return values

        layout = Layout(
            cuts=array("cuts"),
            candidates=array("candidate_cuts"),
            bins=array("bins"),
            noise_edges=array("noise_edges"),
            stratum=array("stratum", levels).astype(int),
            rescale=array("rescale", levels),
            by_rate=np.asarray(self.by_rate),
        )
        tally = Tally(
            counts=array("counts", strata, layout.cuts.size + 1),
            moments=array("noise_moments", 3 + terms, seen),
            lowest=array("lowest_noise", seen),
            highest=array("highest_noise", seen),
            reach=array("reach", 2),
            valid=np.asarray(True),
            sums=None if self.sums is None else array("sums", strata, layout.cuts.size + 1),
        )
        if self.shifts is not None:
            both = np.split(array("shifts", 2 * shifts.LEVELS - 1), [levels - 1])
            layout = layout._replace(shifts=shifts.ShiftLevels(*both))
        if self.clusters is not None:
            _require_types(self, clusters=ClustersRecord)
            layout = layout._replace(clusters=self.clusters.listed)
            tally = tally._replace(clusters=self.clusters.tally(tally.counts))
        if any((cuts[1:] < cuts[:-1]).any() for cuts in (layout.cuts, layout.noise_edges)):
            raise ValueError("the summary's cuts are out of order")
        if tally.counts.min() < 0 or not 0 < tally.counts.sum() < math.inf:
            raise ValueError("the summary's counts are negative, infinite or all zero")
        observed = None if self.observed is None else _as_rows(self.family, self.observed)
        if (nearby := self.nearby_variances) is not None:
            priors = [VariancesRecord(*each).restored() for each in zip(*nearby, strict=True)]
            nearby = VariancePrior(*np.stack(priors, axis=1))
        return Summary(self.family.template, layout, tally, self.variances, nearby, observed)


class ClustersRecord(NamedTuple):
    """Few entries of the table by stratum, cell and group are not 0: they lie `steps` apart."""

    listed: Any
    sizes: Any
    steps: Any
    counts: Any

    @classmethod
    def made(cls, listed: Any, tally: ClusterTally) -> "ClustersRecord":
        flat = np.ravel(tally.counts)
        places = np.flatnonzero(flat)
        return cls(listed, tally.sizes, np.diff(places, prepend=-1), flat[places])

    @classmethod
    def of(cls, record: "ClustersRecord") -> "ClustersRecord":
        return record

    def restored(self) -> "ClustersRecord":
        if (np.shape(self.listed), np.shape(self.sizes)) != ((GROUPS,), (SLOTS,)):
            raise ValueError("the summary's clusters are not of the right shape")
        for name in ("sizes", "steps", "counts"):
            non_negative(name, getattr(self, name)).enforce()
        return self

    def tally(self, totals: Numbers) -> ClusterTally:
        counts = np.zeros((*totals.shape, GROUPS))
        counts.reshape(-1)[np.cumsum(self.steps).astype(int) - 1] = self.counts
        if not (np.allclose(counts.sum(2), totals) and np.isclose(self.sizes.sum(), totals.sum())):
            raise ValueError("the summary's clusters do not add up to its counts")
        return ClusterTally(counts, self.sizes)


def _as_table(rows: Sample) -> np.ndarray:
    """Lines of z, noise and counts; then for Student noise its df, and three for each part.

    Placed successes have the factor on their odds there.
    """
    plain = rows.plain()
    laws = [plain.df, *itertools.chain(*plain.parts)] if isinstance(plain, StudentSample) else []
    laws = laws if (factor := odds_factor(rows)) is None else [factor]
    table = np.array([rows.z, rows.noise, rows.counts, *laws])
    return table[:, table[2] > 0]


def _as_rows(family: Sample, table: np.ndarray) -> Sample:
    z, noise, counts, *laws = table
    rows = family.replace(z=z, noise=noise, counts=counts)
    if laws and family.whole_noise:
        positive("odds factors", laws[0]).enforce()
        rows = rows.replace(covariates=Placement(0 * laws[0], laws[0]))
    elif laws:
        parts = tuple(Part(*laws[start : start + 3]) for start in range(1, len(laws), 3))
        student = unchecked(
            type(rows.plain()), vars(rows.plain()) | {"df": laws[0], "parts": parts}
        )
        bare = student.bare()
        rows = student if rows.selection() is None else eqx.tree_at(lambda s: s.inner, rows, bare)
    if table.ndim != 2 or z.size > MOST_ROWS or not np.all(rows.is_valid()):
        raise ValueError("the summary's observed rows are not valid")
    return flat_rows(rows)


class ModeratedPriorRecord(NamedTuple):
    priors: PriorClass
    weights: Any
    variances: VariancePrior

    @classmethod
    def of(cls, prior: ModeratedPrior) -> "ModeratedPriorRecord":
        return cls(prior.priors, prior.weights, prior.variances)

    def restored(self) -> ModeratedPrior:
        _require_types(self, variances=VariancePrior)
        return ModeratedPrior(*self)


class VariancesRecord(NamedTuple):
    weights: Any
    df: Any
    scales: Any

    @classmethod
    def of(cls, variances: VariancePrior) -> "VariancesRecord":
        return cls(*variances)

    def restored(self) -> VariancePrior:
        weights, df, scales = parameters(**self._asdict())
        for rule in (
            positive("weights", weights),
            non_negative("df", df),
            positive("scales", scales),
        ):
            rule.enforce()
        return VariancePrior(weights, df, scales)


class SelectionRecord(NamedTuple):
    family: Sample
    lower: Any
    upper: Any
    absolute: bool
    standardized: bool

    @classmethod
    def of(cls, sample: SelectedSample) -> "SelectionRecord":
        return cls(sample.inner, sample.lower, sample.upper, sample.absolute, sample.standardized)

    def restored(self) -> SelectedSample:
        return SelectedSample(
            self.family,
            self.lower,
            self.upper,
            absolute=self.absolute,
            standardized=self.standardized,
        )


class LocationScaleRecord(NamedTuple):
    """One location and one scale for each component, since a thinned class is no full product."""

    locations: Any
    scales: Any

    @classmethod
    def of(cls, priors: NormalLocationScaleMixtures) -> "LocationScaleRecord":
        return cls(priors.locations, priors.scales)

    def restored(self) -> NormalLocationScaleMixtures:
        locations, scales = parameters(locations=self.locations, scales=self.scales)
        narrowest = NormalLocationScaleMixtures(locations, scales.min())
        return eqx.tree_at(lambda priors: priors.scales, narrowest, scales)


class KeyRecord(NamedTuple):
    generator: str
    words: Any

    @classmethod
    def of(cls, key: jax.Array) -> "KeyRecord":
        return cls(str(jax.random.key_impl(key)), jax.random.key_data(key))

    def restored(self) -> jax.Array:
        return jax.random.wrap_key_data(jnp.asarray(self.words, jnp.uint32), impl=self.generator)


def _require_types(record: Any, **types: type) -> None:
    for name, expected in types.items():
        if not isinstance(getattr(record, name), expected):
            raise ValueError(f"{name} is not a {expected.__name__}")
