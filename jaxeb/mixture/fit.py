"""The nonparametric maximum-likelihood estimate (NPMLE) of the prior."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxeb.core.arrays import as_floats, known_in_place
from jaxeb.core.checks import require, require_x64, warn
from jaxeb.core.status import Status
from jaxeb.dependence.population import DependentPriors
from jaxeb.dependence.rows import condensed
from jaxeb.families.moderation import moderated, variances_for, with_variances
from jaxeb.families.variances import VariancePrior
from jaxeb.kernels.derivatives import fixed_where, link, refuse_derivative, undefined_where
from jaxeb.kernels.npmle import DEFAULT_TOL, MixtureFit
from jaxeb.kernels.staging.compiling import is_staged, quick_jit
from jaxeb.kernels.staging.tracing import concrete, is_traced, namespace
from jaxeb.mixture.defaults import default_priors
from jaxeb.mixture.model import MixtureModel
from jaxeb.models import is_compatible, require_compatible
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples import Sample
from jaxeb.samples.distinct import distinct_rows, padded
from jaxeb.samples.placement import standardised
from jaxeb.samples.rows import warn_of_missing
from jaxeb.samples.screening import warn_of_misreading
from jaxeb.samples.weights import in_effective_units
from jaxeb.summary import Summary
from jaxeb.summary.dependent import suited
from jaxeb.summary.summarize import summarize_for
from jaxeb.summary.summary import require_grid_size
from jaxeb.summary.tails import tail_rows

_MOST_ENTRIES = 50_000_000
_MOST_STORED_ENTRIES = 500_000_000
_GUESS_ROWS = 1 << 13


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
    data: Sample | Iterable[Sample] | Summary | MixtureModel,
    priors: PriorClass | None = None,
    *,
    tol: Float[ArrayLike, ""] = DEFAULT_TOL,
    binned: bool | None = None,
) -> Fit:
    """Estimate the prior by maximum likelihood.

    The log-likelihood and the weights have first derivatives in the observations, their noise
    and counts, and the class's parameters. A binned fit has none in the observations.

    Args:
        data: a sample, an iterable of samples, a summary or a `MixtureModel`.
        priors: the class to search. The default is chosen from the data.
        tol: the log-likelihood that may be left to gain. Rounding sets a floor near 1e-12 n.
        binned: whether to fit the likelihood of the cells of `summarize(data)`, whose cost does
            not grow with n. By default, only where rows × components would pass 5e7. A summary
            or an iterable is always binned. A sample's outermost rows are still fitted exactly.
            With False, a larger matrix is not stored, and is computed again for each step.
    """
    require_x64()
    tol = as_floats(tol, "tol")
    require(tol >= 0, tol, "tol", "be zero or positive")
    require_grid_size(priors)
    if isinstance(data, MixtureModel):
        require_no_class(priors)
        return _fitted(data, tol, True, link(data))
    if not isinstance(data, Sample):
        if binned is False:
            raise ValueError(
                "binned=False needs data that is one sample, such as NormalSample(z); "
                f"got a {type(data).__name__}."
            )
        data = summarize_for(data, priors, independent=True)
    variances = variances_for(data) if isinstance(data, Sample) else data.variances
    given, data = data, moderated(data, variances)
    if priors is None:
        priors = default_priors(data, independent=getattr(data, "covariates", None) is None)
    if isinstance(priors, DependentPriors):
        return _dependent_fit(data, priors, variances, tol=tol, binned=binned)
    require_compatible(data if isinstance(data, Sample) else data.template, priors)

    rows = None
    if isinstance(data, Sample) and not binned:
        can_stream = not (is_staged() or is_traced((data, priors)) or data.selection_varies())
        most_entries = _MOST_ENTRIES if binned is None else _MOST_STORED_ENTRIES
        if (
            binned is None
            and data.selection_varies()
            and not any(map(np.ndim, data.settings().values()))
        ):
            # Such a fit is some twenty plain ones.
            most_entries //= 10
        most_rows = math.inf if can_stream and binned is False else most_entries / priors.size
        rows, missing = distinct_rows(data, most_rows)
        if rows is None and binned is False:
            raise ValueError(
                "Under a transform, or where the chance of being seen differs by unit, "
                f"binned=False allows {most_entries:,} rows × components; got "
                f"{math.prod(data.shape):,} × {priors.size:,}. Leave `binned` at its default."
            )
    if isinstance(data, Sample) and isinstance(given, Sample) and rows is not None:
        warn_of_misreading(given)
        warn_of_missing(missing, math.prod(data.shape))
        model = MixtureModel.of(padded(rows), priors)
        is_large = math.prod(rows.shape) * priors.size > _MOST_ENTRIES
        guess = _guess(rows, priors) if is_large and can_stream else None
        fit = _fitted(model, tol, True, link((data, priors)), data, guess)
    else:
        model, valid = _binned(given, priors)
        fit = _fitted(model, tol, valid, link((data, priors)))
    return dataclasses.replace(fit, prior=with_variances(fit.prior, variances))


def _dependent_fit(
    data: Sample | Summary, priors: Any, variances: VariancePrior | None, **options: Any
) -> Fit:
    """The fit of τ's prior. The likelihood of a sample is that of z, as for any other class."""
    if not isinstance(data, Sample):
        fit = npmle(data.under(priors), priors.common(), **options)
        priors = suited(priors, data)
    else:
        placed: Any = priors.population.placed(data)
        fit = npmle(standardised(placed), priors.common(), **options)
        if not (fit.binned or data.discrete):
            scale, xp = placed.covariates.columns[1], namespace(placed)
            is_used = data.is_valid() & (data.noise > 0) & (data.noise < np.inf)
            counts = xp.where(is_used, 1.0 if data.counts is None else data.counts, 0.0)
            stretch = xp.sum(counts * xp.log(scale))
            fit = dataclasses.replace(fit, log_likelihood=fit.log_likelihood - stretch)
    prior = with_variances(priors.with_weights(fit.prior.weights), variances)
    return dataclasses.replace(fit, prior=prior)


def _fitted(
    model: MixtureModel,
    tol: ArrayLike,
    valid: Any,
    source: Array | None,
    data: Sample | None = None,
    guess: Array | None = None,
) -> Fit:
    """`source` moves with every traced input. Impossible rows are named among those of `data`."""
    mixture, impossible = model.fit(tol, guess)
    if (units := known_in_place(impossible)) is not None and units.any():
        _refuse_impossible(model, np.asarray(units), data)
    weights, log_likelihood, gap, status = _with_status(mixture, impossible, valid)
    numbers = model.prior(weights).weights, log_likelihood
    if source is not None:
        numbers = undefined_where(status == Status.INVALID, numbers, source)
    prior = model.priors.with_weights(numbers[0])
    fit = Fit(prior, numbers[1], gap, status, model.cells is not None)
    if concrete(fit.status) == Status.LOOSE:
        warn(
            f"The NPMLE did not reach tol={tol}: its log-likelihood may be up to "
            f"{concrete(fit.gap):.3g} below the maximum. A coarser grid is easier to fit."
        )
    return fit


def _guess(rows: Sample, priors: PriorClass) -> Array:
    """The weights that fit a few rows which stand for all."""
    few = padded(condensed(rows, _GUESS_ROWS)[0])
    return jnp.nan_to_num(MixtureModel.of(few, priors).fit(1e-2)[0].weights)


def _binned(data: Sample | Summary, priors: PriorClass) -> tuple[MixtureModel, Any]:
    """The model of the cells, and whether its inputs were valid."""
    if isinstance(data, Sample) and is_traced(data.z):
        message = "Cannot differentiate a binned NPMLE in the observations z: pass binned=False."
        data = data.replace(z=refuse_derivative(data.z, message))
    data = in_effective_units(data)
    summary = summarize_for(data, priors).under(priors)
    data = moderated(data, summary.variances)
    tails = tail_rows(data, summary) if isinstance(data, Sample) and not data.ranges() else None
    valid: Any = True
    if is_traced((summary, priors)):
        valid = summary.valid & is_compatible(summary.template, priors)
        summary, tails, priors = fixed_where(~valid, (summary, tails, priors))
    return MixtureModel.of(summary, priors, tails), valid


def require_no_class(priors: PriorClass | None) -> None:
    if priors is not None:
        raise ValueError("A MixtureModel's columns are its class, so it takes no `priors`.")


@quick_jit
def _with_status(mixture: MixtureFit, impossible: Array, valid: Any) -> tuple[Array, ...]:
    valid = valid & ~jnp.isnan(mixture.gap) & (impossible.sum() == 0)
    status = jnp.where(mixture.converged, int(Status.OK), int(Status.LOOSE))
    numbers = (jnp.where(valid, each, jnp.nan) for each in mixture[:3])
    return *numbers, jnp.where(valid, status, int(Status.INVALID))


def _refuse_impossible(model: MixtureModel, units: np.ndarray, data: Sample | None) -> None:
    priors, rows = model.priors, model.rows
    if data is None or rows is None:
        raise ValueError(
            f"{units.sum():,.0f} observations lie in cells that have no probability under any "
            f"component of {priors.describe()}. Widen the class."
        )
    # One complex number stands for the pair of an observation and its noise.
    pairs: list[Any] = [concrete(sample.z + 1j * sample.noise) for sample in (data, rows)]
    counted: Any = True if data.counts is None else concrete(data.counts > 0)
    refused = np.isin(pairs[0], pairs[1][units > 0]) & counted
    rule = f"be possible under some component of {priors.describe()}"
    require(~np.atleast_1d(refused), data.z, "z", rule)
