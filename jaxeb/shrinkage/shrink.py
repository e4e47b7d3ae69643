"""One row of posterior summaries for each row of data."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.arrays import stays_on_device
from jaxeb.core.checks import require, require_x64, warn
from jaxeb.core.status import Status
from jaxeb.dependence import DependentPrior
from jaxeb.dependence.fit import noise_varies
from jaxeb.dependence.links import link_of
from jaxeb.dependence.population import DependentPriors, dependence_of
from jaxeb.families.moderation import moderated, variances_for, with_variances
from jaxeb.families.variances import VariancePrior
from jaxeb.kernels.staging.compiling import is_staged
from jaxeb.kernels.staging.rows import eagerly
from jaxeb.kernels.staging.tracing import is_traced, namespace
from jaxeb.mixture.fit import Fit, npmle
from jaxeb.mixture.misfit import warn_if_noise_matters
from jaxeb.mixture.model import MixtureModel
from jaxeb.models import require_compatible
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples import Sample
from jaxeb.samples.rows import NO_USABLE_ROWS, usable_rows, warn_of_missing
from jaxeb.samples.screening import warn_of_misreading
from jaxeb.samples.weights import in_effective_units
from jaxeb.shrinkage.lists import running_means
from jaxeb.shrinkage.prior import default_prior
from jaxeb.shrinkage.result import Shrinkage
from jaxeb.shrinkage.scores import score_rows
from jaxeb.summary.summarize import summarize_for


def shrink(
    data: Sample,
    priors: PriorClass | Fit | Prior | None = None,
    *,
    level: float = 0.95,
    threshold: float = 0.0,
) -> Shrinkage:
    """Summarize each unit's posterior.

    Under `jit`, `vmap` or `grad`, traced data need a class, a fit or a prior.

    Args:
        data: the units.
        priors: a class, in which the NPMLE is taken; or a fit or a prior, which is used as it is.
            The default is a mixture that keeps some weight on all that the data do not rule
            out, with a spike at 0 if μ can have either sign. It may depend on the noise and the
            covariates. `default_priors(data, independent=True)` is the same without that.
        level: of the credible intervals.
        threshold: for `prob_above`, `expected_loss`, `prob_beyond` and `qvalue`.
    """
    require_x64()
    if not isinstance(data, Sample):
        raise ValueError(f"data must be a sample, such as NormalSample(z, se); got {type(data)}.")
    if np.ndim(level) or np.ndim(threshold):
        raise ValueError("level and threshold must each be one number, which serves every row.")
    level, threshold = (x if is_traced(x) else float(x) for x in (level, threshold))
    require((level > 0) & (level < 1), level, "level", "lie strictly between 0 and 1")
    require(abs(threshold) < math.inf, threshold, "threshold", "be finite")
    if data.parameter_range[0] >= 0:
        require(threshold >= 0, threshold, "threshold", "not be negative, since μ cannot be")
    as_given = np.asarray if namespace(data) is np and not is_staged() else jnp.asarray
    if not is_traced(data) and not stays_on_device(data):
        data = jax.device_get(data)
    variances = variances_for(data, getattr(priors, "prior", priors))
    given, data = data, moderated(data, variances)
    is_one = isinstance(priors, PriorClass) and not isinstance(priors, DependentPriors)
    if isinstance(priors, Fit | Prior):
        prior = priors.prior if isinstance(priors, Fit) else priors
    elif priors is None or _is_all_priors(priors, data):
        with eagerly(data):
            prior = _default(given, data, is_one)
    else:
        prior = npmle(given.replace(covariates=None), priors).prior
    if data.covariates is not None and not getattr(dependence_of(prior), "names", ()):
        warn("This prior does not depend on covariates, so they are not used. The default does.")
    if is_one and not is_staged():
        _check_one_prior(data, priors)

    require_compatible(data, prior.priors)
    if (dependence := dependence_of(prior)) is not None:
        dependence.warn_of_novelty(data)

    scores, log_likelihood = score_rows(data, prior, (1 - level) / 2, threshold)
    xp, counts = namespace(scores), data.counts
    if not is_traced(scores):
        unscored = xp.isnan(scores.mean).reshape(data.shape) & ~xp.isnan(data.z + data.noise)
        if unscored.any():
            rule = "be possible under the prior, to floating-point precision"
            require(~unscored, data.z, "z", rule)
        log_likelihood = float(log_likelihood)
    counts = None if counts is None else xp.broadcast_to(counts, data.shape).reshape(-1)
    signed, qvalue = data.parameter_range[0] < 0, None
    if is_traced(threshold):
        # At 0 the lfdr has more digits, but no slope in the threshold.
        null = 1 - scores.beyond
        exact = null - jax.lax.stop_gradient(null) + jax.lax.stop_gradient(scores.lfdr)
        qvalue = running_means(jnp.where(threshold == 0, exact, null), counts)
    elif signed or threshold != 0:
        qvalue = running_means(1 - scores.beyond if threshold else scores.lfdr, counts)
    columns = {
        "posterior_mean": scores.mean,
        "posterior_sd": scores.sd,
        "credible_lower": scores.lower,
        "credible_upper": scores.upper,
        "lfsr": scores.lfsr if signed else None,
        "lfdr": scores.lfdr if signed else None,
        "svalue": running_means(scores.lfsr, counts) if signed else None,
        "prob_beyond": scores.beyond,
        "qvalue": qvalue,
        "prob_above": scores.above,
        "expected_loss": scores.loss,
    }
    return Shrinkage(
        **jax.tree.map(lambda column: as_given(column.reshape(data.shape)), columns),
        data=data,
        prior=_with_variances(prior, variances),
        log_likelihood=log_likelihood,
        level=level,
        threshold=threshold,
    )


def _default(given: Sample, data: Sample, independent: bool) -> Prior:
    if is_traced(data):
        raise ValueError(
            "The default prior is built from the data's values, which a transform hides. Pass a "
            "class, or a prior such as shrink(data).prior made outside the transform."
        )
    rows, missing = usable_rows(data)
    if rows is None:
        raise ValueError(NO_USABLE_ROWS)
    warn_of_misreading(given)
    warn_of_missing(missing, math.prod(data.shape))
    return default_prior(in_effective_units(rows), independent)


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
        return DependentPrior(prior.priors, prior.weights, prior.dependence, variances, prior.units)
    return with_variances(prior, variances)
