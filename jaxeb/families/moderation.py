"""From estimated standard errors to noise of a known law.

Given its se, a unit's variance has a posterior that is a mixture of inverse χ² laws, so z − μ is a
mixture of t laws (Smyth 2004; Lu and Stephens 2019). All later work sees only that known law.
"""

from typing import Any, TypeVar

import jax
import numpy as np

from jaxeb.core.arrays import unchecked
from jaxeb.families.normal import NormalSample
from jaxeb.families.student import KnownScaleStudentSample, Part, StudentSample
from jaxeb.families.variances import FLAT, VariancePrior, fit_variances
from jaxeb.kernels.staging.tracing import concrete, is_traced, namespace
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples import Sample, SelectedSample
from jaxeb.samples.partial import PartialSample

Tree = TypeVar("Tree")


class ModeratedPrior(Prior):
    """A prior that was fitted to estimated standard errors, with the prior of their variances."""

    variances: VariancePrior

    def __init__(self, priors: PriorClass, weights: Any, variances: VariancePrior):
        super().__init__(priors, weights)
        self.variances = variances


def with_variances(prior: Prior, variances: VariancePrior | None) -> Prior:
    return prior if variances is None else ModeratedPrior(prior.priors, prior.weights, variances)


def is_estimated(sample: Any) -> bool:
    """Whether this is a sample whose standard errors have yet to be moderated."""
    plain = sample.plain() if isinstance(sample, Sample) else None
    return isinstance(plain, StudentSample) and not isinstance(plain, KnownScaleStudentSample)


def variances_for(sample: Any, prior: Any = None) -> VariancePrior | None:
    """The prior of the variances that came with `prior`; or else the sample's, if it needs one."""
    if (variances := getattr(prior, "variances", None)) is not None:
        return variances
    return fit_variances([sample]).prior if is_estimated(sample) else None


def moderated(tree: Tree, variances: VariancePrior | None) -> Tree:
    """A sample or a target with estimated standard errors moderated. None takes them as known."""

    def of_sample(sample: Any) -> Any:
        if not is_estimated(sample):
            return sample
        if not isinstance(sample, PartialSample):
            return _moderated(sample, variances or FLAT)
        inner = of_sample(sample.unwrapped())
        if (
            isinstance(sample, SelectedSample)
            and sample.standardized
            and inner.noise is not sample.noise
        ):
            # The rule was on the standard errors as they were given.
            lower, upper, _ = sample.selection()
            sample = _changed(sample, SelectedSample, lower=lower, upper=upper, standardized=False)
        return _changed(sample, type(sample), noise=inner.noise, inner=inner.bare())

    return jax.tree.map(of_sample, tree, is_leaf=lambda node: isinstance(node, Sample))


def _moderated(rows: StudentSample, variances: VariancePrior) -> Sample:
    if not is_traced(variances) and not np.any(variances.df):
        if rows.df.ndim == 0 and not is_traced(rows.df) and concrete(rows.df) == np.inf:
            return NormalSample(0.0).with_rows(rows)
        return _changed(rows, KnownScaleStudentSample)

    xp = namespace(rows.noise, rows.df, variances)
    given = xp.asarray(rows.noise, float)
    # An estimate of 0 is moderated as any other is. A known 0, and inf, keep their meaning.
    usual = (given < np.inf) & (
        (given > 0) | (given == 0) & (rows.df < np.inf) & variances.df.any()
    )
    se, df = xp.where(usual, given, 1.0), xp.where(rows.df > 0, rows.df, 1.0)
    pull = variances.df / (variances.df + df[..., None])
    scales = xp.sqrt(pull * variances.scales**2 + (1 - pull) * se[..., None] ** 2)
    joint = variances.log_joint(2 * xp.log(xp.maximum(se, 1e-150)), df)
    # A maximum's derivative is NaN where compiled code rounds its operand in two ways.
    top = (jax.lax.stop_gradient(joint) if is_traced(joint) else joint).max(-1, keepdims=True)
    shares = xp.exp(xp.maximum(joint - top, -600.0))
    shares = shares / shares.sum(-1, keepdims=True)

    noise, least = xp.exp((shares * xp.log(scales)).sum(-1)), variances.df.min()
    columns = (xp.moveaxis(x, -1, 0) for x in (shares, scales / noise[..., None]))
    parts = tuple(
        Part(*map(xp.asarray, x)) for x in zip(*columns, variances.df - least, strict=True)
    )
    return _changed(
        rows,
        KnownScaleStudentSample,
        noise=xp.where(usual, noise, given),
        df=xp.where(rows.df > 0, rows.df + least, rows.df),
        parts=parts,
    )


def _changed(sample: Sample, family: type[Sample], **fields: Any) -> Sample:
    return unchecked(family, vars(sample) | fields)
