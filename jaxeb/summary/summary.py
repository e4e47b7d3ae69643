"""Everything that the intervals need to know of the data."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.families.variances import VariancePrior
from jaxeb.kernels.clusters import Clustering
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, concrete, is_traced, namespace
from jaxeb.models import require_compatible
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample
from jaxeb.samples.rows import Rows
from jaxeb.summary.cells import Cells, regroup
from jaxeb.summary.cuts import DEFAULT_CUTS, choose_cuts, keep, take
from jaxeb.summary.layout import GROUPS, Layout
from jaxeb.summary.levels import noise_levels, typical_noise
from jaxeb.summary.observed import merged, padded
from jaxeb.summary.selected import selected_cells
from jaxeb.summary.t_laws import first_df, with_df
from jaxeb.summary.tally import Tally, add

MOST_COMPONENTS = 5_000
_HIGH_RATE = 0.9


class Summary(eqx.Module):
    """Counts of units by observation and noise. Make one with `summarize`.

    The pass counts into about 2,000 fine cells. The default cuts are chosen among those afterwards,
    so they suit all the data and not only the rows that the layout was made from.
    Estimated standard errors were moderated by `variances` before they were counted.
    `nearby_variances` stand for the error of that prior: see `VarianceFit`.
    `observed` holds a counted row for each narrow range of z and noise that has any.
    """

    template: Sample
    layout: Layout
    tally: Tally
    default_cuts: Numbers
    cuts: Numbers
    variances: VariancePrior | None
    nearby_variances: VariancePrior | None
    observed: Rows | None

    def __init__(
        self,
        template: Sample,
        layout: Layout,
        tally: Tally,
        variances: VariancePrior | None,
        nearby_variances: VariancePrior | None,
        observed: Sample | None,
    ):
        self.observed = None if observed is None else padded(observed)
        self.template, self.layout, self.tally = template, layout, tally
        self.variances, self.nearby_variances = variances, nearby_variances
        lowest, highest = concrete(tally.lowest), concrete(tally.highest)
        if lowest is not None and highest is not None:
            template.require_levels(exact=not (lowest < highest).any())
        self.default_cuts, self.cuts = choose_cuts(
            tally.counts, layout.cuts, layout.candidates, layout.bins, template.discrete
        )
        if is_traced(layout.cuts):
            # Which cuts are chosen has no derivative, but each one moves with the observations.
            self.cuts = take(layout.cuts, jnp.searchsorted(layout.cuts, self.cuts))

    @property
    def n(self) -> Numbers:
        """The number of units."""
        return self.tally.counts.sum()

    @property
    def valid(self) -> Numbers:
        """False if bad values, or no units at all, were seen under a transform."""
        bins = self.layout.bins
        return self.tally.valid & (self.n > 0) & namespace(bins).isfinite(bins).all()

    @property
    def discrete(self) -> bool:
        return self.template.discrete

    @property
    def equal_noise(self) -> bool:
        """Whether the noise was given as one number for all units."""
        return self.tally.lowest.shape[-1] == 1

    @property
    def is_clustered(self) -> bool:
        return self.tally.clusters is not None

    @property
    def may_smooth(self) -> Numbers:
        """Whether the default cells can be smooth, and the values are too many to have one each."""
        occupied = (self.tally.counts.sum(0) > 0).sum()
        return (occupied > DEFAULT_CUTS + 1) & (self.tally.sums is not None)

    def selection_varies(self) -> bool:
        """Whether units with the same μ may have had different chances of being seen."""
        if self.template.selection() is None or self.equal_noise:
            return False
        return (noise := concrete(self.common_noise())) is None or bool(np.isnan(noise).any())

    def describe_clusters(self) -> str:
        """What follows a method's guarantee. Many clusters share slots, and are undercounted."""
        if (clusters := self.tally.clusters) is None:
            return ""
        sizes = concrete(clusters.sizes)
        if sizes is None or sizes.ndim > 1:
            return ", with dependence within clusters"
        number = np.count_nonzero(sizes)
        return f", with dependence within {'at least ' * int(number > GROUPS)}{number:,} clusters"

    def common_noise(self) -> Numbers:
        """The noise that all units have, or NaN."""
        lowest, highest = self.tally.lowest.min(), self.tally.highest.max()
        return namespace(lowest).where(lowest == highest, lowest, np.nan)

    def under(self, priors: PriorClass) -> "Summary":
        """The summary of what the class's common prior describes."""
        return self

    def cells(self, priors: PriorClass) -> Cells:
        """The counts beside each component's probabilities of the same cells."""
        require_compatible(self.template, priors)
        require_grid_size(priors)
        return _cells(self, priors)

    @quick_jit
    def grouping_error(self) -> Numbers:
        """For every prior, a bound on what grouping the noise does to P(Z ≤ cut) at any cut."""
        return noise_levels(self.template, self.layout, self.tally).errors(self.cuts).sum(0).max()

    def as_sample(self) -> Sample:
        """A counted row in the middle of each occupied cell, with its stratum's typical noise."""
        layout, tally = jax.tree.map(np.asarray, (self.layout, self.tally))
        strata = np.zeros(1, int) if self.equal_noise else layout.stratum
        stratum, cell = np.nonzero(tally.counts)
        units, total, _ = (np.bincount(strata, moment)[stratum] for moment in tally.moments[:3])
        noise = np.rint(total / units) if self.template.whole_noise else np.exp(total / units)

        edges = np.clip([-np.inf, *layout.cuts, np.inf], -tally.reach[0], tally.reach[1])
        left, right = edges[cell], edges[cell + 1]
        z = np.select([cell == cell.max(), cell == cell.min()], [right, left], (left + right) / 2)
        if self.discrete:
            z = np.ceil(z * noise if layout.by_rate else z)
        if self.template.whole_noise:
            noise = np.maximum(noise, z)
        rows = self.template.replace(z=z, noise=noise, counts=tally.counts[stratum, cell])
        has_laws = len(tally.moments) > 3 and layout.shifts is None
        return with_df(rows, first_df(tally.moments[3:])) if has_laws else rows

    def __add__(self, other: "Summary") -> "Summary":
        if not isinstance(other, Summary):
            return NotImplemented
        require_one_family(self.template, other.template)
        same = _same((self.layout, self.variances), (other.layout, other.variances))
        known = concrete(same)
        if known is not None and not known:
            raise ValueError(
                "Cannot add summaries of different layouts: make the second with "
                "summarize(data, like=first)."
            )
        total = add(self.layout, self.tally, other.tally)
        total = total._replace(valid=total.valid & same)
        variances, observed = (
            (self.variances, self.nearby_variances),
            merged(self.observed, other.observed),
        )
        return Summary(self.template, self.layout, total, *variances, observed)

    def __radd__(self, other: int) -> "Summary":
        """So that the built-in `sum`, which starts from 0, works."""
        return self if other == 0 else NotImplemented


def require_one_family(template: Sample, other: Sample) -> None:
    """Refuse rows of another family, or with other settings such as the ends of a selection."""
    names = [type(sample).__name__ for sample in (template, other)]
    if names[0] != names[1]:
        raise ValueError(f"One summary holds one family: got a {names[1]} after a {names[0]}.")
    known = (jax.tree.map(concrete, sample) for sample in (template, other))
    if not is_traced((template, other)) and not eqx.tree_equal(*known):
        raise ValueError(
            f"One summary holds one family: got two {names[0]}s of different settings."
        )


def require_grid_size(priors: object) -> None:
    """Refuse a class too large to fit. Anything but a class is left to `require_compatible`."""
    if isinstance(priors, PriorClass) and priors.size > MOST_COMPONENTS:
        raise ValueError(
            f"priors may have at most {MOST_COMPONENTS:,} components; got {priors.size:,}. "
            "A grid much finer than the noise gives the same answer as a coarser one."
        )


def _same(first: tuple, second: tuple) -> Numbers:
    xp, a, b = namespace(first, second), jax.tree.leaves(first), jax.tree.leaves(second)
    if list(map(np.shape, a)) != list(map(np.shape, b)):
        return np.asarray(False)
    return xp.all(xp.stack(list(map(xp.array_equal, a, b))))


@partial(quick_jit, heavy=lambda summary, _: not summary.equal_noise)
def _cells(summary: Summary, priors: PriorClass) -> Cells:
    template, layout, tally = summary.template, summary.layout, summary.tally
    levels = noise_levels(template, layout, tally)
    cuts, default_cuts = summary.cuts, summary.default_cuts
    if template.whole_noise and not summary.equal_noise and layout.bins.size == 0:
        # A rate near 1 falls among a level's numbers of trials, where no grouping is accurate.
        errors = levels.noise_errors(jnp.append(cuts, _HIGH_RATE)).sum(0)
        accurate = errors[:-1] <= jnp.maximum(errors[-1], 0.1 / jnp.sqrt(summary.n))
        cuts = default_cuts = keep(cuts, accurate | ~layout.by_rate)
    counts, own, unseen = regroup(tally.counts, layout.cuts, cuts), tally.clusters, None
    if template.selection() is None or summary.equal_noise:
        probabilities = levels.probabilities(cuts, priors)
    else:
        probabilities, unseen = selected_cells(levels, cuts, counts, priors)
    return Cells(
        counts=counts,
        probabilities=probabilities,
        cuts=cuts,
        cut_errors=levels.errors(cuts),
        default_cuts=default_cuts,
        by_rate=layout.by_rate,
        noise=typical_noise(template, tally),
        identical=(tally.lowest.min() == tally.highest.max()) & (levels.needed.sum() == 1),
        discrete=summary.discrete,
        unseen=unseen,
        sums=None if tally.sums is None else regroup(tally.sums, layout.cuts, cuts),
        may_smooth=None if tally.sums is None else jnp.asarray(summary.may_smooth),
        clusters=None
        if own is None
        else Clustering.of(regroup(own.counts, layout.cuts, cuts), jnp.asarray(own.sizes)),
    )
