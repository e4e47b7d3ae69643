"""A bootstrap band on the smoothed marginal density, or on the probabilities of counts."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxeb.core.arrays import as_floats
from jaxeb.core.checks import as_key, require
from jaxeb.kernels import logspace
from jaxeb.kernels.critical import DRAWS, fixed_draws, largest_quantile
from jaxeb.kernels.sets import Band
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, concrete
from jaxeb.localizations.base import Localization, padded_band
from jaxeb.summary import Cells
from jaxeb.summary.cells import TAIL, require_enough_clusters
from jaxeb.summary.cuts import DEFAULT_CUTS

_POINTS = 101


class DensityBand(Localization):
    """A kernel estimate of the marginal density is within a bootstrap radius of its mean.

    The band is held on [`lower`, `upper`], by default the central 99% of the data. The model is
    smoothed by the same kernel, so there is no bias. For counts the band is on the probability of
    each cell. `key` changes the bootstrap's fixed draws. The level is asymptotic.
    With clusters the bootstrap draws a multiplier for each of them.
    """

    lower: Numbers | None
    upper: Numbers | None
    key: Array | None
    bins: None
    allows_clusters: ClassVar[bool] = True

    def __init__(self, lower: Any = None, upper: Any = None, key: Any = None):
        self.lower, self.upper = _end(lower, "lower"), _end(upper, "upper")
        self.key, self.bins = None if key is None else as_key(key), None
        if self.lower is not None and self.upper is not None:
            require(self.lower < self.upper, self.lower, "lower", "be below upper")

    def describe(self) -> str:
        ends: list[Any] = [
            None if end is None else concrete(end) for end in (self.lower, self.upper)
        ]
        known = all(end is not None and end.ndim == 0 for end in ends)
        return "density band" + (" on [{:g}, {:g}]".format(*ends) if known else "")

    def constraint(self, cells: Cells, alpha: ArrayLike) -> Band:
        cells = cells.smooth_or_at(None, pooled=True)
        require_enough_clusters(cells.clusters)
        size = cells.counts.shape[-1] if cells.clusters is None else DEFAULT_CUTS + 1
        return _band(self, cells, alpha, fixed_draws(size))


def _end(value: Any, name: str) -> Numbers | None:
    if value is None:
        return None
    end: Any = as_floats(value, name)
    if end.ndim:
        raise ValueError(f"{name} must be one number; got shape {end.shape}.")
    require(abs(end) < np.inf, end, name, "be finite")
    return end


@quick_jit
def _band(band: DensityBand, cells: Cells, alpha: ArrayLike, draws: Numbers) -> Band:
    cells = cells.pooled()
    weights, live = (_cell_rows if cells.discrete else _kernel_rows)(band, cells)
    observed = cells.counts[0] / cells.n
    if band.key is not None:
        # Each cell has its own draws however much padding follows it.
        draws = jax.random.normal(band.key, (DEFAULT_CUTS + 1, DRAWS))[: len(draws)]
    centre = weights @ observed
    root = logspace.sqrt(observed / cells.n)
    radius = _radius(weights, centre, (weights - centre[:, None]) * root, cells.n, alpha, draws)
    if cells.clusters is not None:
        basis = weights.T[None]
        residuals, variances = (
            cells.clusters.residuals(basis),
            cells.clusters.variances(basis, alpha),
        )
        loadings = (residuals * jnp.sqrt((variances + 1e-200) / ((residuals**2).sum(0) + 1e-100))).T
        radius = jnp.maximum(
            radius, _radius(weights, centre, loadings, cells.effective_n, alpha, draws)
        )
    return padded_band(
        live,
        weights @ cells.probabilities[0],
        centre,
        radius + cells.error_of(weights[:, None, :]),
    )


def _cell_edges(cells: Cells) -> tuple[Array, Array]:
    edges = jnp.concatenate([jnp.array([-jnp.inf]), cells.cuts, jnp.array([jnp.inf])])
    return edges[:-1], edges[1:]


def _cell_rows(band: DensityBand, cells: Cells) -> tuple[Array, Bool[Array, " rows"]]:
    """A row for each cell that meets the range."""
    left, right = _cell_edges(cells)
    live = left < right
    if band.lower is not None:
        live &= (right >= band.lower) | cells.by_rate
    if band.upper is not None:
        live &= (left < band.upper) | cells.by_rate
    return jnp.diag(1.0 * live), live


def _kernel_rows(band: DensityBand, cells: Cells) -> tuple[Array, Bool[Array, " rows"]]:
    """The flat-top kernel around each point of the range, at the middle of each bounded cell."""
    left, right = _cell_edges(cells)
    bounded = jnp.isfinite(left) & jnp.isfinite(right)
    middle = jnp.where(bounded, left / 2 + right / 2, 0.0)
    below = jnp.cumsum(cells.counts[0, :-1]) / cells.n
    ends = cells.central_range()
    lower = ends[0] if band.lower is None else band.lower
    upper = ends[1] if band.upper is None else band.upper

    points = jnp.linspace(lower, upper, _POINTS)
    # Data span some 5 standard errors at least, unless their noise is not in the units of z.
    noise = jnp.minimum(cells.noise, jnp.where(ends[1] > ends[0], ends[1] - ends[0], jnp.inf) / 2)
    natural = noise / jnp.sqrt(jnp.log(jnp.maximum(cells.n, 2.0)))
    if band.lower is None and band.upper is None:
        # Over a range of many standard errors, up to half of the points follow the data.
        width = jnp.maximum(upper - lower, 1e-6 * natural)
        pull = jnp.clip(width / (_POINTS * natural) - 1, 0, 1) / 2
        cuts = jnp.clip(cells.cuts, lower, upper)
        shares = jnp.clip((below - TAIL) / (1 - 2 * TAIL), 0, 1)
        rank = (1 - pull) * (cuts - lower) / width + pull * shares
        points = jnp.interp(np.linspace(0, 1, _POINTS), rank, cuts, lower, upper)
    # A kernel narrower than the spacing would miss the data between points.
    bandwidth = jnp.maximum(natural, jnp.gradient(points))  # type: ignore[arg-type]
    x = (points[:, None] - middle) / (jnp.pi * bandwidth[:, None])
    kernel = 1.05 / jnp.pi * jnp.sinc(1.05 * x) * jnp.sinc(0.05 * x)
    # Densities per standard error, so that the rows do not depend on the units of z.
    return jnp.where(bounded, kernel * noise / bandwidth.min(), 0.0), jnp.ones(_POINTS, bool)


def _radius(
    weights: Float[Array, "rows cells"],
    centre: Array,
    loadings: Float[Array, "rows sources"],
    n: Array,
    alpha: ArrayLike,
    draws: Numbers,
) -> Float[Array, ""]:
    """The 1 − alpha quantile of the largest error over the rows, from Gaussian multipliers."""
    variance = (loadings**2).sum(1) + 1e-12 * (weights.max() / n) ** 2 + 1e-200
    scale = jnp.sqrt(variance.max())
    critical = largest_quantile(loadings @ draws[: loadings.shape[1]] / scale, alpha)

    # As in Wilson's interval, a row's variance is that at the band's edge and not at its centre.
    growth = critical**2 * jnp.abs(weights.max(1) - 2 * centre) / (2 * n)
    return (growth + jnp.sqrt(growth**2 + critical**2 * variance)).max()
