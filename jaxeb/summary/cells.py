"""Observed counts beside their probabilities under each component of a prior class."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxeb.kernels.clusters import (
    FEWEST_CLUSTERS,
    FEWEST_EFFECTIVE,
    Clustering,
    are_enough,
    kish,
)
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, concrete, namespace
from jaxeb.models.unseen import Unseen
from jaxeb.summary.cuts import as_bins, on_scale, require_cuts, take
from jaxeb.summary.smoothing import smoothed
from jaxeb.summary.tally import ClusterTally

# Just off 0.5%, so that whole counts are never on the edge of the central range.
TAIL = 0.00500123


class Cells(eqx.Module):
    """A table of noise strata by cells (−∞, b₀], (b₀, b₁], …, (b_last, ∞).

    Attributes:
        counts: units in each stratum and cell.
        probabilities: their expected share of all units, under each component.
        cuts: the points b. Padding is +inf, and its cells have no count and no probability.
        cut_errors: for every prior, a bound on the error that grouping the noise brings to a
            stratum's probability up to each cut.
        default_cuts: the cuts that were chosen from the data.
        by_rate: whether the cuts are on z / noise, as they are for large counts.
        noise: a typical standard error, exposure or number of trials.
        identical: whether all units have the same noise.
        clusters: the counts again by group of clusters, if units may depend on each other.
        unseen: the fit behind `probabilities`, under a selection that differs with the noise.
        sums: of z in each stratum and cell, if the cells can be made smooth.
        may_smooth: false if each value has a cell to itself, which suits rounded data better.
        spills: if these cells are smooth, the shares of the sharp cells that went to either side.
    """

    counts: Float[Array, "strata cells"]
    probabilities: Float[Array, "strata cells components"]
    cuts: Numbers
    cut_errors: Float[Array, "strata cells-1"]
    default_cuts: Numbers
    by_rate: Numbers
    noise: Float[Array, ""]
    identical: Array
    discrete: bool = eqx.field(static=True)
    clusters: Clustering | None = None
    unseen: Unseen | None = None
    sums: Float[Array, "strata cells"] | None = None
    may_smooth: Bool[Array, ""] | None = None
    spills: Float[Array, "2 strata cells"] | None = None

    @property
    def n(self) -> Float[Array, ""]:
        return self.counts.sum()

    @property
    def design_effect(self) -> Float[Array, ""] | float:
        """How many units are worth one independent unit."""
        return 1.0 if self.clusters is None else self.clusters.design_effect

    @property
    def effective_n(self) -> Float[Array, ""]:
        return self.n if self.clusters is None else self.n / self.design_effect

    def at(self, bins: Any) -> "Cells":
        """The cells that `bins` make, which must be among the cuts. None changes nothing."""
        points = as_bins(bins)
        if points is None:
            return self
        points = on_scale(points, self.discrete)
        require_cuts(points, self.cuts, self.by_rate)
        return self._coarsened(namespace(points).sort(points))

    def at_or_default(self, bins: Any) -> "Cells":
        """As `at`, but None leaves out the cuts that only other uses of the summary asked for."""
        return self._coarsened(self.default_cuts) if bins is None else self.at(bins)

    def smooth_or_at(self, bins: Any, pooled: bool = False, above: float = 0.0) -> "Cells":
        """As `at_or_default`, but default cells are smooth if they hold more than `above` units.

        Each stratum is smoothed in its own way, unless they are `pooled` first.
        """
        if bins is not None or self.sums is None:
            return self.at_or_default(bins)
        return _smooth(self, np.asarray(above, float), pooled=pooled and len(self.counts) > 1)

    def by_sharp_cell(self, values: Float[Array, "strata cells rank"]) -> Array:
        """The means, over the units between each two cuts, of functions of these cells."""
        if self.spills is None:
            return values
        down, up = self.spills[..., None]
        last, following = (jnp.roll(values, shift, 1) - values for shift in (1, -1))
        return values + down * last + up * following

    def pooled(self) -> "Cells":
        """The same cells with all the strata in one."""
        return dataclasses.replace(
            self,
            counts=self.counts.sum(0, keepdims=True),
            probabilities=self.probabilities.sum(0, keepdims=True),
            cut_errors=self.cut_errors.sum(0, keepdims=True),
            clusters=self._recounted(lambda counts: counts.sum(0, keepdims=True)),
            sums=None if self.sums is None else self.sums.sum(0, keepdims=True),
            spills=None,
        )

    def given_noise(self) -> "Cells":
        """The cells for an interval, in which the sizes of the strata say nothing of the prior.

        With `unseen`, a cell's probability given its stratum is a ratio in the weights. This is
        its tangent at the fit, which counts the error of the noise's fitted law to first order.
        Entries may be negative, though a mixture near the fit has none that are.
        """
        return self if self.unseen is None else _tangent(self, self.unseen.weights)

    def central_range(self) -> Float[Array, " 2"]:
        """The cuts around all but `TAIL` of the units on either side."""
        below = jnp.cumsum(self.counts.sum(0)[:-1]) / self.n
        places = jnp.array([(below < TAIL).sum(), (below < 1 - TAIL).sum()])
        return jnp.asarray(self.cuts)[jnp.minimum(places, jnp.isfinite(self.cuts).sum() - 1)]

    def error_of(self, q: Float[Array, "*batch strata cells"]) -> Float[Array, " *batch"]:
        """For every prior, a bound on the error in E q(cell) that grouping the noise brings."""
        return (jnp.abs(jnp.diff(q, axis=-1)) * self.cut_errors).sum((-2, -1))

    @quick_jit
    def _coarsened(self, points: Numbers) -> "Cells":
        # A traced point that is not a cut moves up to the next one, so the table stays true.
        index = jnp.searchsorted(self.cuts, points, method="compare_all")
        cuts = take(self.cuts, index)
        return dataclasses.replace(
            self,
            counts=regroup(self.counts, self.cuts, cuts),
            probabilities=regroup(self.probabilities, self.cuts, cuts),
            cuts=cuts,
            cut_errors=jnp.pad(self.cut_errors, ((0, 0), (0, 1)))[:, index],
            clusters=self._recounted(lambda counts: regroup(counts, self.cuts, cuts)),
            sums=None if self.sums is None else regroup(self.sums, self.cuts, cuts),
        )

    def _recounted(self, change: Callable[[Array], Array]) -> Clustering | None:
        return self.clusters and self.clusters._replace(counts=change(self.clusters.counts))


@functools.partial(
    quick_jit, heavy=lambda cells, _, pooled: len(cells.counts) > 1, static=("pooled",)
)
def _smooth(cells: Cells, above: ArrayLike, pooled: bool) -> Cells:
    own: Any = (cells.pooled() if pooled else cells).at_or_default(None)
    wanted = own.may_smooth & (own.n > above)
    found = smoothed(own.counts, own.sums, own.probabilities, own.cuts, own.cut_errors, wanted)
    return dataclasses.replace(own, sums=None, may_smooth=None, **found._asdict())


@quick_jit
def _tangent(cells: Cells, weights: Array) -> Cells:
    fitted, totals = cells.probabilities @ weights, cells.probabilities.sum(1, keepdims=True)
    sizes = fitted.sum(1, keepdims=True)
    within = fitted / jnp.where(sizes > 0, sizes, 1.0)
    tangent = cells.probabilities + within[..., None] * (sizes[..., None] - totals)
    return dataclasses.replace(cells, probabilities=tangent, unseen=None)


def require_enough_clusters(clusters: Clustering | ClusterTally | None) -> None:
    """Under a transform, too few clusters give NaN in place of this error."""
    known = None if clusters is None else concrete(clusters.counts)
    if known is not None and not are_enough(sizes := known.sum((0, 1))):
        raise ValueError(
            "There are too few clusters to estimate the variance between them: "
            f"{np.count_nonzero(sizes)}, whose sizes make them worth {kish(sizes):.1f} equal ones. "
            f"That takes {FEWEST_CLUSTERS} clusters worth {FEWEST_EFFECTIVE}, in each half if the "
            "sample is split. FLocalization(DKW()), or --method floc=dkw, holds for any number."
        )


def regroup(table: Numbers, cuts: Numbers, coarse: Numbers) -> Array:
    """Add the cells of `cuts`, along the second axis, into those of a subset of the cuts."""
    group = jnp.searchsorted(coarse, jnp.append(cuts, jnp.inf), method="compare_all")
    shape = (table.shape[0], coarse.size + 1, *table.shape[2:])
    return jnp.zeros(shape).at[:, group].add(table)
