"""The parametric bootstrap of the NPMLE (Karlis, Tzougas and Frangos 2018)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb import models
from jaxeb.alternatives.shared import tail_share
from jaxeb.core.checks import as_key, whole_between
from jaxeb.core.status import Status
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.npmle import mixture_weights
from jaxeb.kernels.staging.tracing import is_traced
from jaxeb.methods.base import Ends, Engine, Evidence, Method, Settings
from jaxeb.methods.certified import compiled, selected
from jaxeb.methods.regions import fitted_weights
from jaxeb.priors import Prior, PriorClass
from jaxeb.summary import Cells, Summary
from jaxeb.targets import LocalFalseSignRate, PosteriorQuantile, PosteriorVariance, Target

_MOST_DRAWS = 100_000
# The log-likelihood that a refit may leave to gain, which is far below its own noise.
_TOL = 1e-3
_LEAST_MASS = 1e-140


class Bootstrap(Method):
    """Percentile intervals from NPMLEs of data sets simulated from the NPMLE.

    They leave out the NPMLE's bias, and can cover far less often than their level.

    Args:
        draws: how many data sets to simulate and refit.
        key: a JAX key or a seed, which changes the fixed draws.
    """

    draws: int = eqx.field(static=True)
    key: Array

    def __init__(self, draws: int = 1000, key: Any = 0):
        self.draws = whole_between(draws, "draws", 2, _MOST_DRAWS)
        self.key = as_key(key)

    def describe(self, summary: Summary) -> str:
        return f"NPMLE bootstrap ({self.draws:,} draws)"

    def guarantee(self, summary: Summary) -> str:
        return "no guarantee, as it ignores the NPMLE's bias"

    def prepare(self, evidence: Evidence, settings: Settings) -> Engine:
        _, summary, priors = evidence
        cells, log_selection = summary.cells(priors), models.log_selection(summary, priors)
        if is_traced(cells):
            message = (
                "Cannot differentiate a Bootstrap interval in the data or the class: its simulated "
                "counts are piecewise constant in them."
            )
            cells = refuse_derivative(cells, message)
        weights = fitted_weights(cells)
        refits, status = _refits(cells, weights, self.key, np.arange(self.draws))
        weights, refits = (selected(w, log_selection, undo=True) for w in (weights, refits))
        return _Engine(priors, settings, status, priors.with_weights(weights), refits)


@compiled
def _refits(cells: Cells, weights: Array, key: Array, draws: np.ndarray) -> tuple[Array, Array]:
    """Each stratum keeps its size, as every unit keeps its noise."""
    sizes, fitted = jnp.round(cells.counts.sum(1)), cells.probabilities @ weights
    shares = fitted / jnp.maximum(fitted.sum(1, keepdims=True), 1e-300)
    likelihood = cells.probabilities.reshape(fitted.size, -1)

    def refit(draw: Array) -> tuple[Array, Array]:
        counts = jax.random.multinomial(jax.random.fold_in(key, draw), sizes, shares)
        fit = mixture_weights(likelihood, counts.ravel(), _TOL)
        return fit.weights, jnp.where(fit.converged, int(Status.OK), int(Status.LOOSE))

    refits, statuses = jax.lax.map(refit, draws)
    return refits, jnp.where(jnp.isnan(refits.sum()), int(Status.INVALID), statuses.max())


class _Engine(Engine):
    plug_in: Prior
    refits: Float[Array, "draws components"]

    @property
    def numbers_per_target(self) -> int:
        return 4 * sum(self.refits.shape)

    @compiled
    def ends(self, targets: Target) -> Ends:
        tail = tail_share(self.settings)
        values = _values(targets, self.priors, self.refits)
        ends = jnp.nanquantile(values, jnp.stack([tail, 1 - tail]), axis=1).T
        return Ends(ends, targets(self.plug_in), jnp.where(jnp.isnan(ends[:, 0]), jnp.nan, 0.0))


def _values(targets: Target, priors: PriorClass, refits: Array) -> Float[Array, "targets draws"]:
    def one_by_one() -> Array:
        return jax.lax.map(lambda weights: targets(priors.with_weights(weights)), refits).T

    if isinstance(targets, LocalFalseSignRate):
        return jnp.minimum(*(_values(side, priors, refits) for side in targets.sides()))
    if isinstance(targets, PosteriorVariance | PosteriorQuantile):
        return one_by_one()
    values, log_weights = targets.ratio(priors)
    weights = jax.nn.softmax(log_weights)
    masses = weights @ refits.T
    # Far in a tail, every component of a refit can underflow beside one that it does not use.
    at_once = (weights * values) @ refits.T / jnp.maximum(masses, _LEAST_MASS)
    return jax.lax.cond(jnp.all(masses > _LEAST_MASS), lambda: at_once, one_by_one)
