"""The Dvoretzky–Kiefer–Wolfowitz band on the distribution function."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import ArrayLike

from jaxeb.kernels.sets import Band
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.localizations.base import Localization, padded_band
from jaxeb.summary import Cells
from jaxeb.summary.cuts import as_bins


class DKW(Localization):
    """The distribution function is within √(log(2/α) / 2n) of the empirical one, for any n.

    With unequal noise the band is on the average distribution function, and 2 becomes 2e.
    It is held at `bins`, or by default at up to 255 quantiles of the data.
    """

    bins: Numbers | None

    def __init__(self, bins: Any = None):
        self.bins = as_bins(bins)

    def describe(self) -> str:
        return "DKW band" + ("" if self.bins is None else f" at {self.bins.shape[-1]:,} points")

    def constraint(self, cells: Cells, alpha: ArrayLike) -> Band:
        return _band(cells.at_or_default(self.bins), alpha)


@quick_jit
def _band(cells: Cells, alpha: ArrayLike) -> Band:
    cells = cells.pooled()
    log_constant = jnp.log(2.0) + jnp.where(cells.identical, 0.0, 1.0)
    radius = jnp.sqrt((log_constant - jnp.log(alpha)) / (2 * cells.n))
    return padded_band(
        jnp.isfinite(cells.cuts),
        jnp.cumsum(cells.probabilities[0, :-1], axis=0),
        jnp.cumsum(cells.counts[0, :-1]) / cells.n,
        radius + cells.cut_errors[0],
    )
