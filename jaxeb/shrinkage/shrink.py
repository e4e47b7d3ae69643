"""One row of posterior summaries for each row of data."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np

from jaxeb.core.checks import require, require_x64, warn
from jaxeb.core.display import format_table
from jaxeb.core.status import Status
from jaxeb.dependence import Dependence, DependentPrior
from jaxeb.dependence.fit import noise_varies
from jaxeb.dependence.links import link_of
from jaxeb.dependence.population import DependentPriors
from jaxeb.dependence.prior import dependence_of
from jaxeb.families.moderation import moderated, variances_for, with_variances
from jaxeb.families.variances import VariancePrior
from jaxeb.kernels.staging.tracing import is_traced
from jaxeb.mixture.fit import Fit, npmle
from jaxeb.mixture.misfit import warn_if_noise_matters
from jaxeb.mixture.model import MixtureModel
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples import Sample
from jaxeb.samples.rows import NO_USABLE_ROWS, usable_rows, warn_of_missing
from jaxeb.samples.screening import warn_of_misreading
from jaxeb.samples.weights import in_effective_units
from jaxeb.shrinkage.prior import default_prior
from jaxeb.shrinkage.scores import s_values, score_rows
from jaxeb.summary.summarize import summarize_for

if TYPE_CHECKING:
    import pandas as pd


class Shrinkage(eqx.Module):
    """Posterior summaries, as NumPy arrays of the data's shape. They are NaN in missing rows.

    The three rates are None where μ cannot be negative, as for counts.

    Attributes:
        credible_lower, credible_upper: an equal-tailed interval for μ itself. The default prior
            allows for the error of fitting it; any other is taken as known.
        lfsr: min(P(μ ≥ 0 | z), P(μ ≤ 0 | z)).
        lfdr: P(μ = 0 | z).
        svalue: the mean lfsr of all units whose lfsr is at most this one's.
        prob_beyond: P(|μ| > threshold | z).
        log_likelihood: of the rows under `prior`; for a selected sample, given that they were seen.
    """

    posterior_mean: np.ndarray
    posterior_sd: np.ndarray
    credible_lower: np.ndarray
    credible_upper: np.ndarray
    lfsr: np.ndarray | None
    lfdr: np.ndarray | None
    svalue: np.ndarray | None
    prob_beyond: np.ndarray
    prior: Prior
    log_likelihood: float
    level: float
    threshold: float

    def columns(self) -> dict[str, np.ndarray]:
        """The summaries by name, flattened."""
        return {name: a.reshape(-1) for name, a in vars(self).items() if isinstance(a, np.ndarray)}

    def as_ratios(self) -> "Shrinkage":
        """For data that are logarithms of ratios: the mean and the interval as ratios."""
        names = ("posterior_mean", "credible_lower", "credible_upper")
        return dataclasses.replace(self, **{name: np.exp(getattr(self, name)) for name in names})

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.columns())

    @property
    def dependence(self) -> Dependence | None:
        """How the prior varies with the noise and the covariates, if it was free to."""
        return dependence_of(self.prior)

    def describe(self) -> str:
        dependence = f"  dependence      {self.dependence.describe()}\n" if self.dependence else ""
        return (
            f"Posteriors of {self.posterior_mean.size:,} rows, with {100 * self.level:.10g}% "
            f"credible intervals and P(|μ| > {self.threshold:g})\n"
            f"  class           {self.prior.priors.common().describe()}\n"
            f"{dependence}"
            f"  log-likelihood  {self.log_likelihood:.4f}"
        )

    def __repr__(self) -> str:
        return f"{self.describe()}\n{format_table(self.columns())}"


def shrink(
    data: Sample,
    priors: PriorClass | Fit | Prior | None = None,
    *,
    level: float = 0.95,
    threshold: float = 0.0,
) -> Shrinkage:
    """Summarize each unit's posterior. The work is done in chunks, outside any transform.

    Args:
        data: the units.
        priors: a class, in which the NPMLE is taken; or a fit or a prior, which is used as it is.
            The default is a mixture that keeps some weight on all that the data do not rule
            out, with a spike at 0 if μ can have either sign. It may depend on the noise and the
            covariates. `default_priors(data, independent=True)` is the same without that.
        level: of the credible intervals.
        threshold: for P(|μ| > threshold | z).
    """
    require_x64()
    if not isinstance(data, Sample):
        raise ValueError(f"data must be a sample, such as NormalSample(z, se); got {type(data)}.")
    if is_traced((data, priors, level, threshold)):
        raise ValueError(
            "shrink does not run under jit, vmap or grad. There, call a target on a prior: "
            "PosteriorMean(data)(npmle(data, priors).prior)."
        )
    require(0 < level < 1, level, "level", "lie strictly between 0 and 1")
    require(0 <= threshold < math.inf, threshold, "threshold", "be non-negative and finite")
    variances = variances_for(data, getattr(priors, "prior", priors))
    given, data = data, moderated(data, variances)
    is_one = isinstance(priors, PriorClass) and not isinstance(priors, DependentPriors)
    if isinstance(priors, Fit | Prior):
        prior = priors.prior if isinstance(priors, Fit) else priors
    elif priors is None or _is_all_priors(priors, data):
        rows, missing = usable_rows(data)
        if rows is None:
            raise ValueError(NO_USABLE_ROWS)
        warn_of_misreading(given)
        warn_of_missing(missing, math.prod(data.shape))
        prior = default_prior(in_effective_units(rows), independent=is_one)
        del rows
    else:
        prior = npmle(given.replace(covariates=None), priors).prior
    if data.covariates is not None and not getattr(dependence_of(prior), "names", ()):
        warn("This prior does not depend on covariates, so they are not used. The default does.")
    if is_one:
        _check_one_prior(data, priors)

    scores, log_likelihood = score_rows(data, prior, (1 - level) / 2, threshold)
    scored = ~np.isnan(scores["mean"]) | np.isnan(data.z) | np.isnan(data.noise)
    require(scored, data.z, "z", "be possible under the prior, to floating-point precision")
    signed = data.parameter_range[0] < 0
    return Shrinkage(
        posterior_mean=scores["mean"],
        posterior_sd=scores["sd"],
        credible_lower=scores["lower"],
        credible_upper=scores["upper"],
        lfsr=scores["lfsr"] if signed else None,
        lfdr=scores["lfdr"] if signed else None,
        svalue=s_values(scores["lfsr"], data.counts) if signed else None,
        prob_beyond=scores["beyond"],
        prior=_with_variances(prior, variances),
        log_likelihood=log_likelihood,
        level=float(level),
        threshold=float(threshold),
    )


def _is_all_priors(priors: Any, data: Sample) -> bool:
    everything = priors.continuum() if isinstance(priors, PriorClass) else None
    return (
        everything is not None and (everything.lowest, everything.highest) == data.parameter_range
    )


def _check_one_prior(data: Sample, priors: Any) -> None:
    """Warn where one prior in the class cannot serve all the units."""
    rows = usable_rows(data.replace(covariates=None))[0]
    if rows is not None and link_of(rows) and noise_varies([rows]):
        model = MixtureModel.of(summarize_for(rows, priors), priors)
        warn_if_noise_matters(model, model.fit(1e-2)[0].weights, jax.device_put(Status.OK.value))


def _with_variances(prior: Prior, variances: VariancePrior | None) -> Prior:
    if isinstance(prior, DependentPrior):
        return DependentPrior(prior.priors, prior.weights, prior.dependence, variances)
    return with_variances(prior, variances)
