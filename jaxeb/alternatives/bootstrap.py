"""The parametric bootstrap of the NPMLE (Karlis, Tzougas and Frangos 2018)."""

import dataclasses
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb.alternatives.shared import tail_share
from jaxeb.core.checks import as_key, whole_between
from jaxeb.core.settings import Settings
from jaxeb.core.status import Status
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.staging.blocks import in_batches
from jaxeb.kernels.staging.compiling import optimised_jit
from jaxeb.kernels.staging.rows import over_rows
from jaxeb.kernels.staging.sizes import block_size
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.methods.base import Ends, Engine, Evidence, Method
from jaxeb.mixture.model import MixtureModel
from jaxeb.priors import Prior
from jaxeb.summary import Summary
from jaxeb.summary.cells import require_enough_clusters
from jaxeb.targets import Target

_MOST_DRAWS, _CHUNK = 100_000, 1024
# The log-likelihood that a refit may leave to gain, which is far below its own noise.
_TOL = 1e-3


class Bootstrap(Method):
    """Percentile intervals from NPMLEs of data sets simulated from the NPMLE.

    They leave out the NPMLE's bias, and can cover far less often than their level.
    With clusters, the data sets are whole clusters drawn from the data with replacement.

    Args:
        draws: how many data sets to simulate and refit.
        key: a JAX key or a seed, which changes the fixed draws.
    """

    draws: int = eqx.field(static=True)
    key: Array
    allows_clusters: ClassVar[bool] = True

    def __init__(self, draws: int = 1000, key: Any = 0):
        self.draws = whole_between(draws, "draws", 2, _MOST_DRAWS)
        self.key = as_key(key)

    def describe(self, summary: Summary) -> str:
        return f"NPMLE bootstrap ({self.draws:,} draws)"

    def guarantee(self, summary: Summary) -> str:
        return "no guarantee, as it ignores the NPMLE's bias"

    def prepare(self, evidence: Evidence, settings: Settings) -> Engine:
        _, summary, priors = evidence
        model = MixtureModel.of(summary, priors)
        require_enough_clusters(summary.tally.clusters)
        if is_traced(model.cells):
            message = (
                "Cannot differentiate a Bootstrap interval in the data or the class: its simulated "
                "counts are piecewise constant in them."
            )
            model = refuse_derivative(model, message)
        weights = model.fit()[0].weights
        draws = np.arange(self.draws)
        refits, statuses = over_rows(
            _refits, (model, weights, self.key), draws, [draws], _CHUNK, None
        )
        status = namespace(statuses).asarray(statuses.max())
        return _Engine(priors, settings, status, model.prior(weights), refits)


@optimised_jit
def _refits(given: tuple[MixtureModel, Array, Array], draws: Numbers) -> tuple[Array, Array]:
    """Each stratum keeps its size, as every unit keeps its noise."""
    model, weights, key = given
    cells = model.cells
    assert cells is not None
    sizes, fitted = jnp.round(cells.counts.sum(1)), cells.probabilities @ weights
    shares = fitted / jnp.maximum(fitted.sum(1, keepdims=True), 1e-300)

    def refit(draw: Array) -> tuple[Array, Array]:
        own = jax.random.fold_in(key, draw)
        if cells.clusters is None:
            counts = jax.random.multinomial(own, sizes, shares)
        else:
            counts = cells.clusters.resampled(own)
        fit = model.of_cells(dataclasses.replace(cells, counts=counts)).fit(_TOL, weights)[0]
        status = jnp.where(fit.converged, int(Status.OK), int(Status.LOOSE))
        refitted = jnp.asarray(model.prior(fit.weights).weights)
        return refitted, jnp.where(jnp.isnan(refitted.sum()), int(Status.INVALID), status)

    return in_batches(jax.vmap(refit), (draws,), block_size(cells.probabilities.size))


class _Engine(Engine):
    plug_in: Prior
    refits: Float[Array, "draws components"]

    @property
    def numbers_per_target(self) -> int:
        return 4 * sum(self.refits.shape)

    @optimised_jit
    def ends(self, targets: Target) -> Ends:
        tail = tail_share(self.settings)
        values = targets.under_each(self.priors, self.refits)
        ends = jnp.nanquantile(values, jnp.stack([tail, 1 - tail]), axis=1).T
        return Ends(ends, targets(self.plug_in), jnp.where(jnp.isnan(ends[:, 0]), jnp.nan, 0.0))
