"""Student noise as a mixture of normal noises, so that normal slabs keep their closed forms."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from jaxeb.dependence.model import Moves
from jaxeb.families import StudentSample
from jaxeb.families.student import log_precision_density, log_precision_nodes, t_laws
from jaxeb.kernels import spike_slabs
from jaxeb.kernels.special import LOG_ROOT_TWO_PI
from jaxeb.kernels.spike_slabs import Scores, SpikeSlabs
from jaxeb.kernels.staging.blocks import map_rows
from jaxeb.kernels.staging.sizes import block_size
from jaxeb.kernels.staging.tracing import namespace
from jaxeb.samples import Sample
from jaxeb.shrinkage.mixture import Mixture

# Counts are multiples of the first, so that similar data share compiled code.
_NODE_STEP, _MOST_NODES = 32, 512
# Rows that a transform hides get this many, which fail only hundreds of se beyond every component.
BLIND_NODES, _LAST_SHARE = 128, 1e-8
_NUMBERS_PER_ROW = 1 << 17


def node_count(rows: Sample, reach: float) -> int | None:
    """How many normal noises to a t law serve every row and |μ| ≤ `reach`; None if too many."""
    if not isinstance(rows, StudentSample):
        return None
    most, xp = 1.0, namespace(rows)
    for _, se, df in t_laws(rows):
        with np.errstate(over="ignore"):
            distance = (xp.abs(rows.z) + reach) / xp.where(se == 0, np.inf, se)
            start, stop, step = log_precision_nodes(distance, xp.asarray(df))
        most = float(xp.nanmax((stop - start) / step + 1, initial=most))
    return _NODE_STEP * math.ceil(most / _NODE_STEP) if most <= _MOST_NODES else None


def likelihoods(
    rows: Sample, locations: Array, scales: Array, reach: float, count: int
) -> Float[Array, "rows K"]:
    """Each row's density under each normal component. Far components underflow to 0."""

    def of_row(row: tuple[Array, Array, Array]) -> Array:
        z, log_weights, noise = row
        inverse = jax.lax.rsqrt(scales**2 + noise[:, None] ** 2)
        densities = inverse * jnp.exp(-0.5 * ((z - locations) * inverse) ** 2)
        return jnp.exp(log_weights - LOG_ROOT_TWO_PI) @ densities

    columns = rows.z, *_noises(rows, reach, count)
    return jax.lax.map(of_row, columns, batch_size=block_size(_NUMBERS_PER_ROW))


def scores(
    prior: Mixture,
    rows: Sample,
    moves: Moves | None,
    tail: float,
    threshold: float,
    reach: float,
    nodes: int,
) -> Scores:
    def of_row(law: SpikeSlabs, log_marginal: Array, z: Array, se: Array, _: Array) -> Scores:
        # Under infinite noise the kernel summarizes the law that it is given.
        vast = jnp.where(se > 0, jnp.inf, se)
        found = spike_slabs.scores(law, z[None], vast[None], tail, threshold)
        found = jax.tree.map(jnp.squeeze, found)
        return found._replace(log_marginal=found.log_marginal + log_marginal)

    return _map_posteriors(of_row, prior, rows, moves, reach, nodes)


def draws(
    prior: Mixture,
    rows: Sample,
    moves: Moves | None,
    key: Array,
    count: int,
    reach: float,
    nodes: int,
) -> Array:
    def of_row(law: SpikeSlabs, _: Array, z: Array, __: Array, place: Array) -> Array:
        found = Mixture.of_spike_slabs(law).draws(jax.random.fold_in(key, place), count)[0]
        return jnp.where(jnp.isnan(z), jnp.nan, found)

    return _map_posteriors(of_row, prior, rows, moves, reach, nodes)


def _map_posteriors(
    function: Callable, prior: Mixture, rows: Sample, moves: Moves | None, reach: float, nodes: int
) -> Any:
    """`function` of each row's posterior, log marginal, z, se and place.

    The posterior is again a spike and slabs, with one slab for each slab and noise. With an
    infinite `reach` the noises go as far as they can, and a row that needs more becomes missing.
    """

    def of_row(
        moves: Moves | None, usual: Array, log_weights: Array, noise: Array, z: Array, *more: Array
    ) -> Any:
        own = prior.of_rows(jax.tree.map(jnp.atleast_1d, moves))
        given = jnp.full(noise.shape, z), jnp.where(usual, noise, jnp.inf)
        (spike, weights, *laws), logs = spike_slabs.posterior(own.spike_slabs(), *given)
        log_marginal = logsumexp(logs + log_weights)
        shares = jnp.exp(logs + log_weights - log_marginal)
        slabs = (x.reshape(-1, 1) for x in (weights * shares, *laws))
        law = SpikeSlabs((spike @ shares)[None], *slabs)
        is_cut = usual & jnp.isinf(reach) & (shares[::nodes].sum() > _LAST_SHARE)
        z = jnp.where(is_cut, jnp.nan, z)
        return function(law, jnp.where(usual, log_marginal, 0.0), z, *more)

    rows = rows.plain()
    usual = jnp.isfinite(rows.z + rows.noise) & (rows.noise > 0)
    safe = rows.replace(z=jnp.where(usual, rows.z, 0.0), noise=jnp.where(usual, rows.noise, 1.0))
    columns = moves, usual, *_noises(safe, reach, nodes), rows.z, rows.noise, jnp.arange(len(usual))
    if (size := block_size(_NUMBERS_PER_ROW)) > 1:
        return map_rows(lambda block: jax.vmap(of_row)(*block), columns, size)
    return jax.lax.map(jax.checkpoint(lambda row: of_row(*row)), columns)


def _noises(rows: Any, reach: float, count: int) -> tuple[Array, Array]:
    """The log weights and the standard errors of each row's normal noises."""
    laws = [jnp.stack(jnp.broadcast_arrays(rows.z, *law)) for law in t_laws(rows)]
    z, share, se, df = jnp.stack(laws, axis=-1)[..., None]
    start, stop, widest = log_precision_nodes(*jax.lax.stop_gradient(((abs(z) + reach) / se, df)))
    start = jnp.maximum(start, stop - (count - 1) * widest)
    step = (stop - start) / (count - 1)
    u = start + step * jnp.arange(count)
    log_weights = log_precision_density(u, df) + jnp.log(share * step)
    return log_weights.reshape(len(z), -1), (se * jnp.exp(-u / 2)).reshape(len(z), -1)
