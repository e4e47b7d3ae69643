"""The prior whose marginal is nearest to the data in Kolmogorov–Smirnov distance."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxeb.core.checks import require_x64, warn
from jaxeb.core.status import Status
from jaxeb.families.moderation import with_variances
from jaxeb.kernels import ranges
from jaxeb.kernels.conic.newton import Newton
from jaxeb.kernels.conic.region import Region
from jaxeb.kernels.conic.sweep import Search
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.sets import Band
from jaxeb.kernels.staging.compiling import optimised_jit, quick_jit
from jaxeb.kernels.staging.tracing import Numbers, concrete, is_traced
from jaxeb.localizations import DKW
from jaxeb.methods.regions import localize
from jaxeb.mixture.defaults import default_priors
from jaxeb.mixture.model import MixtureModel
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples import Sample
from jaxeb.summary import Cells, Summary
from jaxeb.summary.summarize import summarize_for

# Distances that differ by less than this many times 1 / √n count as the same.
_RESOLUTION = 1e-3


class DistanceFit(eqx.Module):
    """The prior of least Kolmogorov–Smirnov distance in a class.

    Attributes:
        prior: the estimate. A target called on it gives a plug-in estimate.
        distance: the largest difference between its distribution function and the data's.
        gap: no prior in the class is nearer by more than this.
        status: `OK`, `LOOSE`, or `INVALID`, in which case the numbers are NaN.
    """

    prior: Prior
    distance: Float[Array, ""]
    gap: Float[Array, ""]
    status: Int[Array, ""]


def minimum_distance(
    data: Sample | Iterable[Sample] | Summary, priors: PriorClass | None = None, *, bins: Any = None
) -> DistanceFit:
    """Estimate the prior by least Kolmogorov–Smirnov distance. The fit has no derivative.

    Args:
        data: a sample, an iterable of samples, or a summary.
        priors: the class to search. The default is chosen from the data.
        bins: the points at which the distance is taken; by default, up to 255 quantiles.
    """
    require_x64()
    band = _WithEmpirical(bins)
    summary = summarize_for(data, priors, band.bins, independent=True)
    if priors is None:
        priors = default_priors(data if isinstance(data, Sample) else summary, independent=True)
    model = MixtureModel.of(summary.under(priors), priors.common())
    cells: Any = model.cells
    if is_traced(cells):
        message = "Cannot differentiate minimum_distance: its prior is a corner of a polytope."
        cells = refuse_derivative(cells, message)
    region, _ = localize(band, cells, 0.5, None)
    weights, *numbers = _nearest(region, cells.n, summary.valid)
    fit = DistanceFit(
        with_variances(priors.with_weights(model.prior(weights).weights), summary.variances),
        *numbers,
    )
    if concrete(fit.status) == Status.LOOSE:
        warn(f"The distance may be up to {concrete(fit.gap):.3g} above the least in the class.")
    return fit


class _WithEmpirical(DKW):
    """A very narrow band, on the class with the data's own distribution as one more component.

    A prior at distance D is in a band of radius r once it is diluted with the data to a share r/D,
    so the nearest prior is the one whose share can be largest.
    """

    def constraint(self, cells: Cells, alpha: ArrayLike) -> Band:
        return _narrowed(super().constraint(cells, alpha), cells.n)


@quick_jit
def _narrowed(band: Band, n: Array) -> Band:
    radius = jnp.full_like(band.radius, _RESOLUTION / jnp.sqrt(n))
    return Band(jnp.column_stack([band.matrix, band.centre]), band.centre, radius)


@optimised_jit
def _nearest(region: Region, n: Array, valid: Numbers) -> tuple[Array, ...]:
    share = jnp.ones((1, region.rows.components)).at[0, -1].set(0)
    search = Search(Newton(), jnp.array(1e-5), jnp.zeros((1, 1)))
    found = ranges.ratio_range(region, ranges.Ratios(share, jnp.ones_like(share)), search)
    weights = found.extremes[0, 1, :-1]
    weights = jnp.where(valid, weights / weights.sum(), jnp.nan)

    radius, most = _RESOLUTION / jnp.sqrt(n), found.ends[0, 1]
    distance = radius * jnp.abs(region.rows.matrix[:, :-1] @ weights - 1).max()
    gap = jnp.maximum(distance - jnp.where(most < 1, radius / most, 0), 0)
    status = jnp.where(gap <= 1.01 * radius + 1e-4 * distance, int(Status.OK), int(Status.LOOSE))
    return weights, distance, gap, jnp.where(jnp.isnan(weights.sum()), int(Status.INVALID), status)
