"""Selection under which the chance of being seen differs between units, as with their noise.

μ is independent of the noise among all units, but not among those seen. Nothing is assumed of the
law of the noise: its estimate gives each seen unit the weight 1 / P(seen | its noise) under the
fitted prior. With that law in place, the seen units are one mixture again.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Bool, Float

from jaxeb.kernels.staging.compiling import optimised_jit
from jaxeb.kernels.truncation import SeenUnits, Weights, truncated_weights
from jaxeb.models import marginal
from jaxeb.models.selection import log_seen, made_finite
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample

Groups = Float[Array, " groups"]

_TINY = 1e-290


class Unseen(NamedTuple):
    """What a fit says of all the units, seen or not.

    Attributes:
        log_selection: log P(seen) for each component, over the estimated law of the noise.
        weights: the fitted weights among the seen units.
        log_shares: that law: the share of all units that each group stands for.
        log_offset: what conditioning on the noise adds to the mixture's log-likelihood.
        gap: the log-likelihood that refitting the law may gain.
    """

    log_selection: Weights
    is_seen: Bool[Array, " K"]
    weights: Weights
    log_shares: Groups
    log_offset: Float[Array, ""]
    gap: Float[Array, ""]


class Chances(NamedTuple):
    """P(seen) = table · e^(rows + columns), for groups of `sizes` units and each component."""

    table: Float[Array, "groups K"]
    rows: Groups
    columns: Weights
    sizes: Groups

    @classmethod
    def of(cls, logs: Float[Array, "groups K"], sizes: Groups) -> "Chances":
        fixed = jax.lax.stop_gradient(jnp.where(sizes[:, None] > 0, logs, -jnp.inf))
        columns = jnp.nan_to_num(fixed.max(0), neginf=0.0)
        rows = jnp.nan_to_num((fixed - columns).max(1), neginf=0.0)
        scaled = jnp.where(fixed == -jnp.inf, -jnp.inf, logs - rows[:, None] - columns)
        return cls(jnp.exp(scaled), rows, columns, sizes)

    def factors(self, weights: Weights) -> Groups:
        """How many units each seen one stands for, on the table's scale."""
        seen = self.table @ weights
        return jnp.where(seen > _TINY, 1 / jnp.where(seen > _TINY, seen, 1.0), 0.0)

    def unseen(self, weights: Weights, factors: Groups, gap: Array) -> Unseen:
        units = self.sizes * factors
        totals, is_used = units @ self.table, units > 0
        logs = jnp.log(jnp.where(is_used, factors, 1.0)) - self.rows
        log_units = jnp.where(
            is_used, logs + jnp.log(jnp.where(is_used, self.sizes, 1.0)), -jnp.inf
        )
        log_total, is_seen = logsumexp(log_units), totals > 0
        selection = jnp.log(jnp.where(is_seen, totals, 1.0)) + self.columns - log_total
        return Unseen(
            made_finite(jnp.where(is_seen, selection, -jnp.inf)),
            is_seen,
            weights * totals / (weights @ totals),
            log_units - log_total,
            self.sizes @ (logs - log_total + jnp.log(self.sizes.sum())),
            gap,
        )


@optimised_jit
def fit_unseen(rows: Sample, priors: PriorClass) -> Unseen:
    """From flat rows with counts, each of which is a group."""
    counts, rows = jnp.asarray(rows.counts), rows.replace(counts=None, clusters=None)
    logs = marginal.log_density(rows, priors)
    counts = jnp.where(logs.max(1) == -jnp.inf, 0.0, counts)
    chances = Chances.of(jnp.broadcast_to(log_seen(rows, priors), logs.shape), counts)
    logs = jnp.where(chances.table.max(0) > 0, logs - chances.columns, -jnp.inf)
    peak = jnp.nan_to_num(jax.lax.stop_gradient(logs).max(1, keepdims=True), neginf=0.0)
    weights, gap = truncated_weights(SeenUnits(jnp.exp(logs - peak), counts, chances.table, counts))
    return chances.unseen(weights, chances.factors(weights), gap)
