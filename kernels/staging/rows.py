"""Apply a function to rows: padded to a few sizes, in chunks, or sharded over a mesh."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, PyTree

from ..staging.sizes import padded_size
from .devices import beside, placements
from .progress import track
from .threads import in_parallel, one_blas_thread, workers
from .tracing import Numbers, is_traced

Function = Callable[[PyTree, PyTree], PyTree]

_FEWEST_TO_SHARE = 8


@contextlib.contextmanager
def eagerly(*inputs: Any) -> Iterator[None]:
    """Work on known inputs is done now, even while a caller's `jit` is tracing."""
    with (
        one_blas_thread(),
        beside(placements(inputs)),
        contextlib.nullcontext() if is_traced(inputs) else jax.core.eval_context(),
    ):
        yield


def take_padded(rows: PyTree, index: np.ndarray, size: int) -> PyTree:
    """These rows, with the last repeated up to `size`. Copies cost the solvers nothing."""
    index = np.pad(index, (0, size - index.size), "edge")
    return jax.tree.map(lambda leaf: leaf[index], rows)


def over_rows(
    function: Function,
    shared: PyTree,
    rows: PyTree,
    keys: list[Numbers],
    chunk: int,
    mesh: Mesh | None,
) -> PyTree:
    """`function(shared, rows)`. Rows with close `keys` share a chunk and a device."""
    if mesh is not None or is_traced((shared, rows)):
        return _compiled(function, shared, rows, keys, chunk, mesh)
    rows, order = jax.tree.map(np.asarray, rows), np.lexsort(keys[::-1])
    count = workers() * math.ceil(order.size / chunk)
    pieces = np.array_split(order, min(count, math.ceil(order.size / _FEWEST_TO_SHARE)))
    size = padded_size(pieces[0].size)

    def solve(piece: np.ndarray) -> PyTree:
        found = jax.device_get(function(shared, take_padded(rows, piece, size)))
        return jax.tree.map(lambda leaf: leaf[: piece.size], found)

    parts = list(track(in_parallel(solve, pieces), len(pieces), "Solving"))
    place = np.argsort(order)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[place], *parts)


@functools.partial(jax.jit, static_argnames=("function", "chunk", "mesh"))
def _compiled(
    function: Function,
    shared: PyTree,
    rows: PyTree,
    keys: list[Float[Array, " rows"]],
    chunk: int,
    mesh: Mesh | None,
) -> PyTree:
    count, devices = len(keys[0]), 1 if mesh is None else mesh.size
    if mesh is None and count <= chunk:
        return function(shared, rows)
    chunks = devices * math.ceil(count / (devices * chunk))
    order = jnp.lexsort(jax.lax.stop_gradient(keys[::-1]))
    index = jnp.pad(order, (0, -count % chunks), "edge").reshape(chunks, -1)

    def each_chunk(shared: PyTree, rows: PyTree) -> PyTree:
        found = jax.lax.map(jax.checkpoint(functools.partial(function, shared)), rows)
        return found if mesh is None else jax.lax.all_gather(found, mesh.axis_names, tiled=True)

    run: Any = each_chunk
    if mesh is not None:
        specs = (PartitionSpec(), PartitionSpec(mesh.axis_names))
        automatic = Mesh(mesh.devices, mesh.axis_names)
        run = jax.shard_map(
            each_chunk, mesh=automatic, in_specs=specs, out_specs=PartitionSpec(), check_vma=False
        )
    found = run(shared, jax.tree.map(lambda leaf: leaf[index], rows))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[jnp.argsort(order)], found)
