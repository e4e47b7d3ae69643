"""Work on a sample's rows in chunks of one shape, wherever those rows are kept."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxeb.dependence import Dependence
from jaxeb.dependence.model import Moves
from jaxeb.kernels.staging.compiling import is_staged, optimised_jit
from jaxeb.kernels.staging.progress import track
from jaxeb.kernels.staging.sizes import block_size, rounded_up
from jaxeb.kernels.staging.threads import in_parallel
from jaxeb.kernels.staging.tracing import namespace
from jaxeb.samples import Sample
from jaxeb.samples.rows import take_rows

_NUMBERS_PER_ROW, _FEWEST = 512, 256
# Only the fastest work, on very many rows, repays compiling a second shape.
_LARGE_CHUNK, _MANY_ROWS = 1 << 14, 1 << 17


def in_chunks(
    function: Callable[[Sample, Moves | None, int], tuple[PyTree, Any]],
    data: Sample,
    dependence: Dependence | None,
    is_fast: bool,
) -> tuple[PyTree, Any]:
    """`function(rows, moves, start)` gives arrays with the rows first, and a number to add up.

    A chunk's rows all have counts. The last chunk is filled up with uncounted copies of a row.
    """
    size, xp = math.prod(data.shape), namespace(data)
    chunk = min(block_size(_NUMBERS_PER_ROW), rounded_up(size, _FEWEST))
    chunk = size if is_staged() else max(chunk, _LARGE_CHUNK * (is_fast and size > _MANY_ROWS))
    starts, take = range(0, size, chunk), _chunk if xp is np else _chunk_on_device

    def of_chunk(start: int) -> tuple[PyTree, Any]:
        found = function(*take(data, dependence, start, size=chunk), start)
        return jax.device_get(found) if xp is np else found

    parts = track(in_parallel(of_chunk, starts), len(starts), "Posteriors")
    if xp is not np:
        columns, totals = zip(*parts, strict=True)
        joined = jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[:size], *columns)
        return joined, jnp.stack(totals).sum()
    total = 0.0
    for start, (part, number) in zip(starts, parts, strict=True):
        if start == 0:
            joined = jax.tree.map(lambda leaf: np.empty((size, *leaf.shape[1:])), part)
        for whole, leaf in zip(*map(jax.tree.leaves, (joined, part)), strict=True):
            whole[start : start + chunk] = leaf[: size - start]
        total += float(number)
    return joined, total


def _chunk(
    data: Sample, dependence: Dependence | None, start: Any, size: int
) -> tuple[Sample, Moves | None]:
    xp, last = namespace(data), math.prod(data.shape) - 1
    places = start + xp.arange(size)
    rows = take_rows(data, xp.minimum(places, last))
    counts = xp.where(places <= last, 1.0 if rows.counts is None else rows.counts, 0.0)
    rows = jax.tree.map(lambda leaf: xp.broadcast_to(leaf, size), rows.replace(counts=counts))
    if dependence is None:
        return rows, None
    return rows.replace(covariates=None), dependence.moves(rows)


_chunk_on_device = optimised_jit(_chunk, ("size",))
