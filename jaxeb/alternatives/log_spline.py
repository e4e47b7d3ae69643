"""Efron's g-modelling: a log-spline prior, with delta-method intervals."""

import functools
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeb.alternatives.shared import critical
from jaxeb.core.arrays import as_floats, finite, non_negative
from jaxeb.core.checks import require, whole_between
from jaxeb.core.settings import Settings
from jaxeb.core.status import Status
from jaxeb.kernels.alternatives.splines import (
    SplineFit,
    fit_log_linear,
    natural_basis,
    spline_knots,
)
from jaxeb.kernels.clusters import Clustering
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.ranges import SIGNS
from jaxeb.kernels.staging.compiling import optimised_jit, quick_jit
from jaxeb.kernels.staging.tracing import Numbers, concrete
from jaxeb.methods.base import Ends, Engine, Evidence, Method
from jaxeb.mixture.model import MixtureModel, Outcomes
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples.distinct import distinct_rows, padded
from jaxeb.summary import Summary
from jaxeb.summary.cells import require_enough_clusters
from jaxeb.targets import Target

_MOST_COLUMNS = 100
_MOST_ENTRIES = 50_000_000


class LogSpline(Method):
    """The log of the class's weights is a spline, fitted with the penalty `penalty` · ‖α‖.

    The intervals leave out the bias of the spline and of the penalty. Under selection the spline
    describes the units that are seen.

    Args:
        df: the degrees of freedom of a natural cubic spline in the components' means; or in their
            standard deviations, if the means are all the same.
        penalty: Efron's c₀.
        basis: a matrix with a row for each component, in place of the spline.
    """

    df: int = eqx.field(static=True)
    penalty: Numbers
    basis: Numbers | None
    allows_clusters: ClassVar[bool] = True

    def __init__(self, df: int = 5, penalty: Any = 1.0, basis: Any = None):
        self.df = whole_between(df, "df", 1, _MOST_COLUMNS)
        self.penalty = as_floats(penalty, "penalty")
        if self.penalty.ndim:
            raise ValueError(f"penalty must be one number; got shape {self.penalty.shape}.")
        non_negative("penalty", self.penalty).enforce()
        self.basis = None if basis is None else as_floats(basis, "basis")
        if self.basis is not None:
            if self.basis.ndim != 2 or not 0 < self.basis.shape[1] <= _MOST_COLUMNS:
                raise ValueError(
                    f"basis must be a matrix of 1 to {_MOST_COLUMNS} columns; "
                    f"got shape {self.basis.shape}."
                )
            finite("basis", self.basis).enforce()

    def describe(self, summary: Summary) -> str:
        size = f"{self.df} df" if self.basis is None else f"{self.basis.shape[-1]} given functions"
        return f"log-spline ({size})"

    def guarantee(self, summary: Summary) -> str:
        return "pointwise, asymptotic, only if the prior is such a spline"

    def prepare(self, evidence: Evidence, settings: Settings) -> Engine:
        sample, summary, priors = evidence
        if summary.selection_varies():
            raise ValueError("LogSpline needs selected units to have one noise. Use AMARI().")
        basis, rows = self._basis(priors), None
        if sample is not None and not (summary.equal_noise or summary.is_clustered):
            rows = distinct_rows(sample, _MOST_ENTRIES / priors.size)[0]
        model = MixtureModel.of(summary if rows is None else padded(rows), priors)
        require_enough_clusters(summary.tally.clusters)
        clusters = None if model.cells is None else model.cells.clusters
        clustering = None if clusters is None else (clusters, settings.alpha)
        fit, status, impossible = _fit(
            model.outcomes(), basis, self.penalty, clustering, rows is None
        )
        if units := concrete(impossible):
            raise ValueError(
                f"{units:,.0f} observations have no probability under any component of "
                f"{priors.describe()}. Widen the class."
            )
        return _Engine(priors, settings, status, basis, fit, model)

    def _basis(self, priors: PriorClass) -> Numbers:
        if self.basis is not None:
            if len(self.basis) != priors.size:
                raise ValueError(
                    f"basis must have a row for each of the {priors.size} components; "
                    f"got shape {self.basis.shape}."
                )
            return self.basis
        basis, is_spread = _spline(priors, self.df)
        rule = f"be below the number of distinct means in {priors.describe()}; or pass a basis"
        require(is_spread, self.df, "df", rule)
        return basis


@functools.partial(quick_jit, static=("df",))
def _spline(priors: PriorClass, df: int) -> tuple[Array, Array]:
    pieces, index = priors.split()
    means, variances = pieces.components().mean(), pieces.components().variance()
    means, variances = (jnp.broadcast_to(x, pieces.size)[index] for x in (means, variances))
    variances, means = variances.mean(0) + means.var(0), means.mean(0)
    spreads = jnp.sqrt(variances + 1e-300)
    places = jnp.where(jnp.ptp(means) > priors.slack(), means, spreads)
    is_spread = jnp.all(jnp.diff(spline_knots(places, df)) > 0) & (df < priors.size)
    return jnp.where(is_spread, natural_basis(places, df), jnp.nan), is_spread


@functools.partial(optimised_jit, static=("exhaustive",))
def _fit(
    outcomes: Outcomes,
    basis: Any,
    penalty: Any,
    clustering: tuple[Clustering, Any] | None,
    exhaustive: bool,
) -> tuple[SplineFit, Array, Array]:
    fit = fit_log_linear(outcomes.likelihood, outcomes.counts, basis, penalty, exhaustive)
    forms = fit.covariance[None]
    if clustering is not None:
        clusters, alpha = clustering
        influence = fit.influence.reshape(*clusters.counts.shape[:2], -1)
        forms = jnp.concatenate([forms, clusters.covariances(influence, alpha)])
    # The engine keeps no rows, and takes the largest variance that these give.
    fit = fit._replace(covariance=forms, influence=fit.influence[:0])
    impossible = 0.0 if exhaustive else outcomes.impossible.sum()
    valid = jnp.isfinite(fit.covariance.sum()) & (penalty >= 0) & (impossible == 0)
    status = jnp.where(fit.converged, int(Status.OK), int(Status.LOOSE))
    return fit, jnp.where(valid, status, int(Status.INVALID)), jnp.asarray(impossible)


class _Engine(Engine):
    basis: Numbers
    fit: SplineFit
    model: MixtureModel

    @property
    def numbers_per_target(self) -> int:
        return self.basis.shape[1] * super().numbers_per_target

    def prior_at(self, coefficients: Array) -> Prior:
        return self.model.prior(jax.nn.softmax(self.basis @ coefficients))

    @optimised_jit
    def ends(self, targets: Target) -> Ends:
        if targets.jumps_on_atoms:
            if not self.priors.has_density:
                raise ValueError(
                    f"LogSpline needs a class with a density for a {type(targets).__name__}: on "
                    "point masses it moves in jumps. Use default_priors(data, smooth=True)."
                )
            message = f"Cannot differentiate a LogSpline interval for a {type(targets).__name__}."
            self, targets = refuse_derivative((self, targets), message)
        estimate, along = jax.linearize(lambda a: targets(self.prior_at(a)), self.fit.coefficients)
        slopes = jax.vmap(along, out_axes=1)(np.eye(self.basis.shape[1]))
        variance = jnp.sum(slopes @ self.fit.covariance * slopes, axis=-1).max(0)
        reach = critical(self.settings) * jnp.sqrt(jnp.maximum(variance, 1e-300))
        gap = jnp.where(jnp.isfinite(estimate + reach), 0.0, jnp.nan)
        return Ends(estimate[:, None] + SIGNS * reach[:, None], estimate, gap)
