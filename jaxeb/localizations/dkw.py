"""The Dvoretzky–Kiefer–Wolfowitz band on the distribution function."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxeb.kernels.sets import Band
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.localizations.base import Localization, padded_band
from jaxeb.summary import Cells
from jaxeb.summary.cuts import as_bins
from jaxeb.summary.passes import SUBSAMPLE


class DKW(Localization):
    """The distribution function is within √(log(2/α) / 2n) of the empirical one, for any n.

    With unequal noise the band is on the average distribution function, and 2 becomes 2e.
    It is held at `bins`, or by default at up to 255 quantiles of the data. Beyond 65,536 units it
    is averaged there over the cells on either side.
    With clusters it is a wider band, which holds whatever the dependence within them.
    """

    bins: Numbers | None
    allows_clusters: ClassVar[bool] = True

    def __init__(self, bins: Any = None):
        self.bins = as_bins(bins)

    def describe(self) -> str:
        return "DKW band" + ("" if self.bins is None else f" at {self.bins.shape[-1]:,} points")

    def constraint(self, cells: Cells, alpha: ArrayLike) -> Band:
        # Sharp cuts bind more tightly, and need no smoothing while every unit can move them.
        return _band(cells.smooth_or_at(self.bins, pooled=True, above=SUBSAMPLE), alpha)


@quick_jit
def _band(cells: Cells, alpha: ArrayLike) -> Band:
    cells = cells.pooled()
    log_constant = jnp.log(2.0) + jnp.where(cells.identical, 0.0, 1.0)
    radius = jnp.sqrt((log_constant - jnp.log(alpha)) / (2 * cells.n))
    if cells.clusters is not None:
        radius = _clustered_radius(cells.clusters.effective_number, alpha)
    return padded_band(
        jnp.isfinite(cells.cuts),
        jnp.cumsum(cells.probabilities[0, :-1], axis=0),
        jnp.cumsum(cells.counts[0, :-1]) / cells.n,
        radius + cells.cut_errors[0],
    )


def _clustered_radius(clusters: Array, alpha: ArrayLike) -> Array:
    """Hoeffding's bound for the clusters at k true quantiles, and the 1 / k that lies between."""
    k = 10 * jnp.sqrt(clusters)
    return jnp.sqrt(jnp.log(2 * k / alpha) / (2 * clusters)) + 1 / k
