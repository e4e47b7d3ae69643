"""The default prior for shrinkage: the smoothest one that the data allow.

The NPMLE over a fine grid is a few point masses, whose credible intervals are far too short. So
classes are tried from smooth to rough, and the first that fits nearly as well as any is taken.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxeb.checks import warn
from jaxeb.kernels.npmle import MixtureFit, mixture_weights
from jaxeb.models import log_marginal, log_selection
from jaxeb.models.identified import fitted_prior
from jaxeb.priors import (
    NormalLocationMixtures,
    NormalScaleMixtures,
    Prior,
    PriorClass,
    UniformMixtures,
)
from jaxeb.priors.defaults import default_grid, stable_scale
from jaxeb.priors.peaks import likelihood_peaks
from jaxeb.samples import CustomSample, Sample
from jaxeb.shrinkage import student
from jaxeb.shrinkage.rows import Rows, condensed, padded

_FEW_ROWS, _TRIAL_ROWS, _FINAL_ROWS = 1 << 7, 1 << 12, 1 << 16
_WIDTHS = 8
_SCALES = 32
# Imagined units at exactly 0. They pick the largest of the spikes that fit equally well, which
# makes the lfdr conservative (Stephens 2017).
_NULL_UNITS = 9.0
# A rougher class must gain at least this much log-likelihood for each unit.
_LEAST_GAIN = 0.002
# Where units barely differ, that would hide all that the data say. So the gain asked for is at most
# this share of what a mixture gains over one component, or else the few units that chance gives.
_SHARE_OF_SIGNAL, _CHANCE = 0.02, 3.0
# The log-likelihood that each component in use must earn, since some is gained by chance.
_COST = 2.0


def smooth_prior(data: Sample) -> Prior:
    """For rows that are all usable."""
    # A selection that differs between units is refused here, before any fit.
    family = data if data.selection() is None else data.template.replace(noise=data.common_noise())
    rows, inflation = condensed(data, _FINAL_ROWS)
    trial, further = condensed(rows, _TRIAL_ROWS)
    inflation *= further
    signed = data.parameter_range == (-math.inf, math.inf)
    n = float(np.sum(rows.counts))
    classes, fits, merits, singles = _classes(rows, trial, signed), [], [], []
    null_units = signed * min(_NULL_UNITS, n / 10)
    if signed and (seen := log_selection(family, classes[0])) is not None:
        # The imagined units pass through the selection too.
        null_units *= math.exp(seen[0])
    largest_margin = max(inflation * math.log(max(n / inflation, 10)), _LEAST_GAIN * n)
    trial = padded(trial, _FEW_ROWS if trial.shape[0] <= _FEW_ROWS else _TRIAL_ROWS)
    for priors in classes:
        fit, single = _fit(trial, priors, null_units)
        fits.append(fit)
        singles.append(single)
        used = np.count_nonzero(_without_dust(fit, n))
        merits.append(np.nan_to_num(fit.log_likelihood, nan=-np.inf) - _COST * inflation * used)
        signal = np.fmax.reduce([fit.log_likelihood for fit in fits]) - np.fmax.reduce(singles)
        margin = min(largest_margin, max(_SHARE_OF_SIGNAL * signal, _CHANCE * inflation))
        # Rare events use no bump until the bumps are narrow, so for counts a pause is not the end.
        stalled = len(fits) > 2 and fit.log_likelihood - fits[-2].log_likelihood < margin / 8
        if stalled and not data.discrete:
            break
    chosen = int(np.argmax(np.array(merits) >= max(merits) - margin))
    priors, fit = classes[chosen], fits[chosen]
    if rows.shape[0] > _TRIAL_ROWS:
        fit = _fit(padded(rows, 1 << (rows.shape[0] - 1).bit_length()), priors, null_units)[0]
    if not fit.converged:
        warn(f"The prior's log-likelihood may be {fit.gap:.3g} too low.")
    return fitted_prior(family, priors, _without_dust(fit, n))


def _without_dust(fit: MixtureFit, n: float) -> np.ndarray:
    """The weights, less those too small to explain any part of one unit."""
    weights = np.asarray(fit.weights)
    return np.where(weights * max(n, 1) < 1e-4, 0.0, weights)


def _classes(rows: Rows, trial: Rows, signed: bool) -> list[PriorClass]:
    """From smooth to rough. If `signed`, the first component of each is a spike at 0."""
    grid = default_grid(rows)
    values, spreads, bumps = _measured(trial.plain())
    low, high = np.quantile(values, [0.05, 0.95], weights=trial.counts, method="inverted_cdf")
    fine, typical = np.quantile(spreads, [0.01, 0.5], weights=trial.counts, method="inverted_cdf")
    # A few very precise units would otherwise each earn a bump of their own.
    least = max(fine, typical / 4) / 8
    if rows.discrete:
        # Rare events have rates far below one unit's noise, and n units resolve down to n^(-1/4).
        least = min(least, typical / 2 * np.sum(rows.counts) ** -0.25)
    widths = np.geomspace(max((high - low) / 3, typical), least, _WIDTHS)
    if not signed:
        # Rare events need components that are pressed against an end of the range.
        ends = np.array(rows.parameter_range)
        ends = ends[np.isin(ends, grid)]
        pooled = np.sum(trial.counts / spreads**2) ** -0.5
        narrow = np.tile(np.geomspace(pooled / 2, typical, _WIDTHS), ends.size)
        modes = np.append(grid, ends.repeat(_WIDTHS))
        return [bumps(modes, np.append(np.full(grid.size, w), narrow)) for w in widths]

    largest = 2 * max(np.abs(grid).max(), typical)
    # Steps of at most √2, in a count that similar data share.
    count = _SCALES * math.ceil((2 * math.log2(largest / (fine / 10)) + 2) / _SCALES)
    scales = np.append(0.0, np.geomspace(fine / 10, largest, count - 1))
    centred = NormalScaleMixtures(scales)
    return [centred, *(centred | NormalLocationMixtures(grid, width) for width in widths)]


def _measured(rows: Rows) -> tuple[np.ndarray, np.ndarray, Callable[..., PriorClass]]:
    """Each row's estimate and its error, and a maker of bumps with widths on the same scale."""
    if not isinstance(rows, CustomSample):
        scale = stable_scale(rows)
        estimates = scale.forward(scale.estimate(rows.z, rows.noise))
        return estimates, scale.spread(rows.noise), scale.smooth

    def boxes(modes: np.ndarray, widths: np.ndarray) -> PriorClass:
        reach = math.sqrt(3) * widths
        return UniformMixtures(*np.clip([modes - reach, modes + reach], *rows.parameter_range))

    return *likelihood_peaks(rows, np.asarray(rows.z), np.asarray(rows.noise)), boxes


def _fit(rows: Rows, priors: PriorClass, null_units: float) -> tuple[MixtureFit, Array]:
    reach = max(np.abs(leaf).max() for leaf in jax.tree.leaves(priors))
    return _compiled_fit(rows, priors, null_units, reach, student.node_count(rows, reach))


@functools.partial(jax.jit, static_argnames="noises")
def _compiled_fit(
    rows: Rows, priors: PriorClass, null_units: ArrayLike, reach: float, noises: int | None
) -> tuple[MixtureFit, Array]:
    """The fit, and the log-likelihood of the best single component.

    The fit's log-likelihood includes that of the null units, which only the first component fits.
    """
    if noises is None:
        logs = log_marginal(rows, priors)
    else:
        laws: Any = priors.components()
        logs = jnp.log(student.likelihoods(rows, laws.location, laws.scale, reach, noises))
    peak = logs.max(axis=1)
    likelihood = jnp.vstack([jnp.exp(logs - peak[:, None]), jnp.arange(priors.size) == 0])
    fit = mixture_weights(likelihood, jnp.append(rows.counts, null_units), tol=1e-4)
    single = (rows.counts @ jnp.where(rows.counts[:, None] > 0, logs, 0.0)).max()
    return fit._replace(log_likelihood=fit.log_likelihood + rows.counts @ peak), single
