"""The nonparametric maximum-likelihood estimate (NPMLE) of the prior."""

import dataclasses
import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxeb.core.arrays import as_floats
from jaxeb.core.checks import require, require_x64, warn
from jaxeb.core.status import Status
from jaxeb.families.moderation import moderated, variances_for, with_variances
from jaxeb.kernels.derivatives import fixed_where, link, refuse_derivative, undefined_where
from jaxeb.kernels.npmle import DEFAULT_TOL, MixtureFit, mixture_weights
from jaxeb.kernels.staging.compiling import LIGHT_ENTRIES, quick_jit
from jaxeb.kernels.staging.tracing import concrete, is_traced
from jaxeb.mixture.defaults import default_priors
from jaxeb.models import is_compatible, log_marginal, require_compatible
from jaxeb.models.identified import fitted_prior
from jaxeb.models.selection import is_seen
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples import Sample
from jaxeb.samples.distinct import distinct_rows, padded
from jaxeb.samples.rows import warn_of_missing
from jaxeb.samples.screening import warn_of_misreading
from jaxeb.samples.weights import in_effective_units
from jaxeb.summary import Cells, Summary, summarize
from jaxeb.summary.summary import require_grid_size
from jaxeb.summary.tails import Tails, tail_rows

_MOST_ENTRIES = 50_000_000
_MOST_EXACT_ENTRIES = 500_000_000


class Fit(eqx.Module):
    """The prior of highest likelihood in a class.

    Attributes:
        prior: the estimate. A target called on it gives a plug-in estimate.
        log_likelihood: of the observations, or of their cells if `binned`.
        gap: no prior in the class has a log-likelihood higher by more than this. It is a
            diagnostic, and has no derivative.
        status: `OK`, `LOOSE`, or `INVALID`, in which case the numbers are NaN.
        binned: whether the fit is to counts in cells and not to each observation.
    """

    prior: Prior
    log_likelihood: Float[Array, ""]
    gap: Float[Array, ""]
    status: Int[Array, ""]
    binned: bool = eqx.field(static=True)

    def __repr__(self) -> str:
        title = "NPMLE of binned data" if self.binned else "NPMLE"
        if is_traced(self) or np.shape(self.status) != ():
            return f"{title}, traced or batched, of shape {np.shape(self.status)}"
        weights = np.asarray(self.prior.weights)
        return (
            f"{title} over {self.prior.priors.describe()}\n"
            f"  log-likelihood  {self.log_likelihood:.4f}, within {self.gap:.1e} of the maximum\n"
            f"  components      {np.sum(weights > 1e-10)} of {weights.size} have weight\n"
            f"  status          {Status(int(self.status)).name}"
        )


def npmle(
    data: Sample | Iterable[Sample] | Summary,
    priors: PriorClass | None = None,
    *,
    tol: Float[ArrayLike, ""] = DEFAULT_TOL,
    binned: bool | None = None,
) -> Fit:
    """Estimate the prior by maximum likelihood.

    The log-likelihood and the weights have first derivatives in the observations, their noise
    and counts, and the class's parameters. A binned fit has none in the observations.

    Args:
        data: a sample, an iterable of samples, or a summary.
        priors: the class to search. The default is chosen from the data.
        tol: the log-likelihood that may be left to gain. Rounding sets a floor near 1e-12 n.
        binned: whether to fit the likelihood of the cells of `summarize(data)`, whose cost does
            not grow with n. By default, only where rows × components would pass 5e7. A summary
            or an iterable is always binned. A sample's outermost rows are still fitted exactly.
    """
    require_x64()
    tol = as_floats(tol, "tol")
    require(tol >= 0, tol, "tol", "be zero or positive")
    require_grid_size(priors)
    if not isinstance(data, Sample):
        if binned is False:
            raise ValueError(
                "binned=False needs data that is one sample, such as NormalSample(z); "
                f"got a {type(data).__name__}."
            )
        data = summarize(data)
    variances = variances_for(data) if isinstance(data, Sample) else data.variances
    given, data = data, moderated(data, variances)
    if priors is None:
        priors = default_priors(data)
    require_compatible(data if isinstance(data, Sample) else data.template, priors)

    rows = None
    if isinstance(data, Sample) and not binned:
        most_entries = _MOST_ENTRIES if binned is None else _MOST_EXACT_ENTRIES
        rows, missing = distinct_rows(data, most_entries / priors.size)
        if rows is None and binned is False:
            raise ValueError(
                f"binned=False allows {most_entries:,} rows × components; got "
                f"{math.prod(data.shape):,} × {priors.size:,}. Leave `binned` at its default."
            )
    if isinstance(data, Sample) and isinstance(given, Sample) and rows is not None:
        warn_of_misreading(given)
        warn_of_missing(missing, math.prod(data.shape))
        fit = _exact_fit(data, rows, priors, tol)
    else:
        fit = _binned_fit(given, priors, tol)
    numbers = fitted_prior(data, priors, fit.prior.weights).weights, fit.log_likelihood
    if (source := link((data, priors))) is not None:
        numbers = undefined_where(fit.status == Status.INVALID, numbers, source)
    prior = with_variances(priors.with_weights(numbers[0]), variances)
    fit = dataclasses.replace(fit, prior=prior, log_likelihood=numbers[1])
    if concrete(fit.status) == Status.LOOSE:
        warn(
            f"The NPMLE did not reach tol={tol}: its log-likelihood may be up to "
            f"{concrete(fit.gap):.3g} below the maximum. A coarser grid is easier to fit."
        )
    return fit


def _exact_fit(data: Sample, rows: Sample, priors: PriorClass, tol: ArrayLike) -> Fit:
    rows = padded(rows)
    fit, impossible = _fit_rows(rows, priors, tol)
    if concrete(fit.status) == Status.INVALID:
        _refuse_impossible(data, rows, impossible, priors)
    return fit


def _binned_fit(data: Sample | Summary, priors: PriorClass, tol: ArrayLike) -> Fit:
    if isinstance(data, Sample) and is_traced(data.z):
        message = "Cannot differentiate a binned NPMLE in the observations z: pass binned=False."
        data = data.replace(z=refuse_derivative(data.z, message))
    data = in_effective_units(data)
    summary = summarize(data)
    data = moderated(data, summary.variances)
    tails = tail_rows(data, summary) if isinstance(data, Sample) and not data.ranges() else None
    if link((summary, priors)) is not None:
        valid = summary.valid & is_compatible(summary.template, priors)
        summary, tails, priors = fixed_where(~valid, (summary, tails, priors))
    fit, impossible = _fit_cells(summary, summary.cells(priors), tails, priors, tol)
    if units := concrete(impossible):
        raise ValueError(
            f"{units:,.0f} observations lie in cells that have no probability under any component "
            f"of {priors.describe()}. Widen the class."
        )
    return fit


@partial(quick_jit, heavy=lambda rows, priors, _: rows.z.size * priors.size > LIGHT_ENTRIES)
def _fit_rows(rows: Sample, priors: PriorClass, tol: ArrayLike) -> tuple[Fit, Bool[Array, " rows"]]:
    """The fit, and which rows no component can produce."""
    valid = rows.is_valid().all() & is_compatible(rows, priors)
    rows, priors = fixed_where(~valid, (rows, priors))
    likelihood, offset, impossible = _row_likelihood(rows, priors)
    mixture = mixture_weights(
        likelihood, jnp.where(valid, 1, jnp.nan) * jnp.asarray(rows.counts), tol
    )
    return _as_fit(mixture, offset, priors, binned=False), impossible


@partial(quick_jit, heavy=lambda _, cells, *__: cells.probabilities.size > LIGHT_ENTRIES)
def _fit_cells(
    summary: Summary, cells: Cells, tails: Tails | None, priors: PriorClass, tol: ArrayLike
) -> tuple[Fit, Float[Array, ""]]:
    """The fit, and how many units are in cells that no component can reach."""
    likelihood, counts = cells.probabilities.reshape(-1, priors.size), cells.counts.ravel()
    offset = jnp.zeros(())
    if summary.template.selection() is not None:
        likelihood *= is_seen(summary, priors)
    if tails is not None:
        top = jnp.append(cells.cuts, jnp.inf)
        inner = jnp.where((top > tails.lower) & (top <= tails.upper), cells.counts, 0.0)
        outer, offset, _ = _row_likelihood(tails.rows, priors)
        likelihood = jnp.concatenate([likelihood, outer])
        counts = jnp.append(inner, jnp.asarray(tails.rows.counts))
    impossible = jnp.where(likelihood.max(axis=1) == 0, counts, 0).sum()
    counts *= jnp.where(summary.valid & is_compatible(summary.template, priors), 1, jnp.nan)
    mixture = mixture_weights(likelihood, counts, tol)
    return _as_fit(mixture, offset, priors, binned=True), impossible


def _row_likelihood(
    rows: Sample, priors: PriorClass
) -> tuple[Float[Array, "rows K"], Float[Array, ""], Bool[Array, " rows"]]:
    """Likelihoods scaled to a peak of 1, the log-likelihood so removed, and the rows of zeros."""
    log_likelihood = log_marginal(rows, priors)
    peak = jax.lax.stop_gradient(log_likelihood).max(axis=1)
    impossible = peak == -jnp.inf
    peak = jnp.where(impossible, 0, peak)
    return jnp.exp(log_likelihood - peak[:, None]), jnp.asarray(rows.counts) @ peak, impossible


def _as_fit(mixture: MixtureFit, offset: Array, priors: PriorClass, binned: bool) -> Fit:
    unconverged = jnp.where(jnp.isnan(mixture.gap), int(Status.INVALID), int(Status.LOOSE))
    status = jnp.where(mixture.converged, int(Status.OK), unconverged)
    prior = priors.with_weights(mixture.weights)
    return Fit(prior, mixture.log_likelihood + offset, mixture.gap, status, binned)


def _refuse_impossible(
    data: Sample, rows: Sample, impossible: Bool[Array, " rows"], priors: PriorClass
) -> None:
    """Name the rows of `data` that are among the `impossible` ones of `rows`."""
    # One complex number stands for the pair of an observation and its noise.
    pairs: list[Any] = [concrete(sample.z + 1j * sample.noise) for sample in (data, rows)]
    counted: Any = True if data.counts is None else concrete(data.counts > 0)
    refused = np.isin(pairs[0], pairs[1][concrete(impossible)]) & counted
    rule = f"be possible under some component of {priors.describe()}"
    require(~np.atleast_1d(refused), data.z, "z", rule)
