"""The Fourier deconvolution estimator, with a certified bound on its bias."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb.alternatives.shared import family_name
from jaxeb.core.arrays import as_floats, positive
from jaxeb.core.settings import Settings
from jaxeb.families import NormalSample
from jaxeb.kernels.alternatives.fourier import Deconvolution, deconvolution, highest_cutoff
from jaxeb.kernels.conic.region import Region
from jaxeb.kernels.conic.sweep import Search
from jaxeb.kernels.critical import half_width
from jaxeb.kernels.ranges import SIGNS, Ratios, ratio_range
from jaxeb.kernels.staging.compiling import optimised_jit, quick_jit
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.localizations import Localization, default_localization
from jaxeb.methods.base import Ends, Engine, Evidence, Method, as_level
from jaxeb.methods.certified import WholeClassEngine, ratios_of
from jaxeb.methods.regions import localize, require_localization
from jaxeb.mixture.model import MixtureModel
from jaxeb.priors import NormalLocationMixtures
from jaxeb.summary import Cells, Summary
from jaxeb.summary.cells import require_enough_clusters
from jaxeb.targets import LinearTarget, Target

_CUTOFFS = 12


class Fourier(Method):
    """Butucea and Comte's estimator of a linear target, for normal noise.

    Its bias is bounded over a pilot set, as AMARI's is, and the estimate is centred on that range.

    Args:
        cutoff: the highest frequency, in radians per unit of z. By default each target takes,
            of 12 up to 1.3 √(log n) / se, the one with the shortest interval.
        pilot: the confidence set over which the bias is bounded, with AMARI's default.
        pilot_level: its level. It is raised if it would use more than half of 1 − `level`.
    """

    cutoff: Numbers | None
    pilot: Localization | None
    pilot_level: Numbers
    is_certified: ClassVar[bool] = True
    allows_clusters: ClassVar[bool] = True

    def __init__(
        self, cutoff: Any = None, pilot: Localization | None = None, pilot_level: Any = 0.99
    ):
        require_localization(pilot, "pilot")
        self.pilot, self.pilot_level = pilot, as_level(pilot_level, "pilot_level")
        self.cutoff = None if cutoff is None else as_floats(cutoff, "cutoff")
        if self.cutoff is not None:
            if self.cutoff.ndim:
                raise ValueError(f"cutoff must be one number; got shape {self.cutoff.shape}.")
            positive("cutoff", self.cutoff).enforce()

    def cut_points(self) -> list[Any]:
        return [] if self.pilot is None else [self.pilot.bins]

    def describe(self, summary: Summary) -> str:
        pilot = self.pilot or default_localization(summary)
        return f"Fourier deconvolution (pilot: {pilot.describe()})"

    def guarantee(self, summary: Summary) -> str:
        return "pointwise, asymptotic"

    def prepare(self, evidence: Evidence, settings: Settings) -> Engine:
        _, summary, priors = evidence
        if type(summary.template) is not NormalSample:
            raise ValueError(f"Fourier needs a NormalSample; got {family_name(summary.template)}.")
        priors = priors.continuum() or priors
        model = MixtureModel.of(summary, priors)
        cells: Any = model.cells
        alpha, settings = settings.sharing(1 - self.pilot_level)
        region, status = localize(
            self.pilot or default_localization(summary), cells, alpha, settings.rank
        )
        own = cells.at_or_default(None)
        estimator = _estimator(summary, own, self.cutoff)
        require_enough_clusters(own.clusters)
        plug_in = model.prior(model.fit()[0].weights)
        return _Engine(priors, settings, status, plug_in, None, None, region, own, estimator)


@quick_jit
def _estimator(summary: Summary, cells: Cells, cutoff: Numbers | None) -> Deconvolution:
    strata = jnp.zeros(1, int) if summary.equal_noise else summary.layout.stratum
    units, logs, _ = jax.ops.segment_sum(summary.tally.moments.T, strata, len(cells.counts)).T
    noise = jnp.exp(logs / jnp.where(units > 0, units, 1))

    cuts = jnp.minimum(cells.cuts, jnp.max(cells.cuts, where=cells.cuts < np.inf, initial=-np.inf))
    lower, upper = cells.central_range()
    spread = jnp.maximum((upper - lower) / 5, cells.noise)
    # Outliers count as if they were at these ends, so that they do not coarsen the grid.
    lower = jnp.maximum(lower - 10 * spread, cuts[0])
    upper = jnp.minimum(upper + 10 * spread, cuts[-1])
    edges = jnp.pad(cuts, 1, "edge")

    if cutoff is None:
        usual = 1.3 * jnp.sqrt(jnp.log(jnp.maximum(cells.n, 3))) / cells.noise
        highest = jnp.minimum(usual, highest_cutoff(lower, upper, 6 * spread))
        cutoffs = highest * jnp.minimum(1 / (highest * spread), 0.5) ** np.linspace(1, 0, _CUTOFFS)
    else:
        cutoffs = jnp.where(cutoff > 0, cutoff, jnp.nan)[None]
    middles = (edges[:-1] + edges[1:]) / 2
    return deconvolution(lower, upper, 6 * spread, cutoffs, middles, noise, units / cells.n)


class _Engine(WholeClassEngine):
    region: Region
    cells: Cells
    estimator: Deconvolution

    @property
    def numbers_per_target(self) -> int:
        rows, columns = self.region.rows.matrix.shape
        return len(self.estimator.passed) * 4 * (rows + 2 * columns + self.cells.counts.size)

    def ends(self, targets: Target) -> Ends:
        if not isinstance(targets, LinearTarget) or any(s.selection() for s in targets._samples()):
            raise ValueError(
                "Fourier needs a linear target, such as MarginalDensity or PriorProbability, with "
                f"no selection; got {type(targets).__name__}."
            )
        return _intervals(self, *_functionals(self, targets))


@optimised_jit
def _functionals(engine: _Engine, targets: Target) -> tuple[Ratios, Array]:
    """The target at each component, and at each point of the grid. A density needs the blur."""
    points = NormalLocationMixtures(engine.estimator.grid, engine.estimator.blur)
    psi = targets.ratio(points).values
    ratios = ratios_of(targets, engine.priors, engine.region, None, None)
    return ratios, jnp.where(jnp.isfinite(psi), psi, 0)


@optimised_jit
def _intervals(engine: _Engine, ratios: Ratios, psi: Array) -> Ends:
    cells, settings, q = engine.cells, engine.settings, engine.estimator(psi)
    count, cutoffs = q.shape[:2]
    each = jax.tree.map(lambda leaf: leaf.repeat(cutoffs, axis=0), ratios)
    bias = each.values - jnp.tensordot(q, cells.probabilities).reshape(count * cutoffs, -1)
    keys = jnp.column_stack([np.tile(np.arange(cutoffs), count), each.keys])
    search = Search(settings.solver, jnp.asarray(settings.tol), keys)
    found = ratio_range(engine.region, Ratios(bias, jnp.ones_like(bias), each.slack), search)
    least, most = jnp.moveaxis(found.ends.reshape(count, cutoffs, 2), -1, 0)

    def variance(table: Float[Array, "strata cells"]) -> Array:
        shares = table / jnp.maximum(table.sum(1, keepdims=True), 1e-100)
        return jnp.tensordot((q - (q * shares).sum(-1, keepdims=True)) ** 2, table) / cells.n

    # The sample's own variance misses a large Q in cells that happen to be empty.
    variances = (
        variance(cells.counts / cells.n),
        variance(cells.probabilities @ engine.plug_in.weights),
    )
    largest = jnp.maximum(*variances)
    if cells.clusters is not None:
        basis = jnp.moveaxis(q.reshape(count * cutoffs, *q.shape[2:]), 0, -1)
        largest = jnp.maximum(
            largest, cells.clusters.variances(basis, settings.alpha).reshape(count, cutoffs)
        )
    se = jnp.sqrt(largest + 1e-300)
    worst = (most - least) / 2 + cells.error_of(q)
    reach = half_width(worst, se, settings.alpha, all(settings.ends))
    estimate = jnp.tensordot(q, cells.counts) / cells.n + (least + most) / 2
    gap = jax.lax.stop_gradient(
        found.gap.reshape(count, cutoffs) * worst / jnp.maximum(reach, worst)
    )

    best = np.arange(count), jnp.nanargmin(reach, axis=1)
    ends = estimate[best][:, None] + SIGNS * reach[best][:, None]
    return Ends(ratios.released(ends), estimate[best], gap[best])
