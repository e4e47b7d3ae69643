"""Posteriors of normal estimates under normal components, which are again such mixtures."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxeb.dependence.model import Moves
from jaxeb.kernels import spike_slabs
from jaxeb.kernels.spike_slabs import Scores, SpikeSlabs
from jaxeb.kernels.staging.blocks import in_batches
from jaxeb.kernels.staging.sizes import block_size
from jaxeb.samples import Sample
from jaxeb.shrinkage.mixture import Mixture

_NUMBERS_PER_ROW = 1024


def scores(
    prior: Mixture, rows: Sample, moves: Moves | None, tail: float, threshold: float
) -> Scores:
    def of_block(rows: Sample, moves: Moves | None) -> Scores:
        return spike_slabs.scores(*_arguments(prior, rows, moves), tail, threshold)

    # Few rows at a time stay in the cache, and wait only for each other.
    return in_batches(of_block, (rows, moves), block_size(_NUMBERS_PER_ROW))


def draws(prior: Mixture, rows: Sample, moves: Moves | None, key: Array, count: int) -> Array:
    law, _ = spike_slabs.posterior(*_arguments(prior, rows, moves))
    return Mixture.of_spike_slabs(law).draws(key, count)


def _arguments(
    prior: Mixture, rows: Sample, moves: Moves | None
) -> tuple[SpikeSlabs, Array, Array]:
    return prior.of_rows(moves).spike_slabs(), jnp.asarray(rows.z), jnp.asarray(rows.noise)
