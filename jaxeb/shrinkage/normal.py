"""Posteriors of normal estimates under normal components, which are again such mixtures."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxeb.dependence.model import Moves
from jaxeb.kernels import spike_slabs
from jaxeb.kernels.spike_slabs import Scores, SpikeSlabs
from jaxeb.kernels.staging.blocks import map_rows
from jaxeb.kernels.staging.sizes import block_size
from jaxeb.samples import Sample
from jaxeb.shrinkage.mixture import Mixture

_NUMBERS_PER_ROW, _UNSORTED_BLOCKS = 1024, 16


def scores(
    prior: Mixture, rows: Sample, moves: Moves | None, tail: float, threshold: float
) -> Scores:
    def of_block(block: tuple[Sample, Moves | None]) -> Scores:
        return spike_slabs.scores(*_arguments(prior, *block), tail, threshold)

    # Few rows at a time stay in the cache, and wait only for each other.
    size = block_size(_NUMBERS_PER_ROW)
    if rows.z.size <= _UNSORTED_BLOCKS * size:
        return map_rows(of_block, (rows, moves), size)
    # Rows that are alike need as many steps, so they go together.
    noisiness = rows.noise / (rows.noise + jnp.nanmean(rows.noise))
    kind = jnp.floor(2 * rows.z / rows.noise).clip(-999, 999) + noisiness
    kind = jnp.nan_to_num(256 * kind).astype(int)
    # One sort of whole numbers is several times as fast as `argsort`.
    order = jnp.sort(kind * kind.size + jnp.arange(kind.size)) % kind.size
    found = map_rows(of_block, jax.tree.map(lambda x: x[order], (rows, moves)), size)
    return jax.tree.map(lambda x: jnp.empty_like(x).at[order].set(x, unique_indices=True), found)


def draws(prior: Mixture, rows: Sample, moves: Moves | None, key: Array, count: int) -> Array:
    law, _ = spike_slabs.posterior(*_arguments(prior, rows, moves))
    return Mixture.of_spike_slabs(law).draws(key, count)


def _arguments(
    prior: Mixture, rows: Sample, moves: Moves | None
) -> tuple[SpikeSlabs, Array, Array]:
    return prior.of_rows(moves).spike_slabs(), jnp.asarray(rows.z), jnp.asarray(rows.noise)
