"""The pass over one sample: in blocks on the host, compiled, or sharded over a mesh."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxeb.core.arrays import stays_on_device
from jaxeb.kernels.grids import scattered
from jaxeb.kernels.staging.tracing import Numbers, is_traced
from jaxeb.samples import Sample
from jaxeb.samples.rows import device_blocks, take_rows, usable_blocks, usable_rows
from jaxeb.summary.layout import Layout
from jaxeb.summary.tally import Tally, tally

SUBSAMPLE = 1 << 16
_FEWEST_GUIDES = 1 << 10
BLOCK = 1 << 18
# Up to here NumPy is done before JAX has compiled.
HOST_ROWS = 1 << 21


def placed(sample: Sample) -> Sample:
    """The sample with its small device arrays on the host, and one noise value as a scalar."""

    def place(array: Numbers) -> Numbers:
        if is_traced(array) or not isinstance(array, jax.Array):
            return array
        is_here = array.is_fully_addressable or array.is_fully_replicated
        if is_here and not stays_on_device(array):
            return np.asarray(array)
        if isinstance(array.sharding, NamedSharding):
            mesh = _automatic(array.sharding.mesh)
            return jax.device_put(array, NamedSharding(mesh, array.sharding.spec))
        return array

    sample = jax.tree.map(place, sample)
    noise = sample.noise.reshape(()) if sample.noise.size == 1 else sample.noise
    return sample.replace(z=sample.z.reshape(sample.z.shape or (1,)), noise=noise)


def guide_rows(sample: Sample) -> tuple[Sample, bool] | None:
    """Usable rows to plan a layout from, if there are any, and whether they are only a part."""
    if math.prod(sample.shape) > SUBSAMPLE:
        rows, _ = usable_rows(_subsample(sample))
        if rows is not None and rows.z.size > _FEWEST_GUIDES:
            return rows, True
    rows, _ = usable_rows(sample)
    return None if rows is None else (_subsample(rows), math.prod(rows.shape) > SUBSAMPLE)


def _subsample(sample: Sample) -> Sample:
    """Every row, or a bounded number spread evenly with no period; without their counts."""
    n = math.prod(sample.shape)
    index: Any = slice(None)
    if n > SUBSAMPLE:
        starts = np.arange(SUBSAMPLE + 1) * n // SUBSAMPLE
        index = starts[:-1] + (scattered(SUBSAMPLE) * np.diff(starts)).astype(int)
    return jax.tree.map(_gathered, take_rows(sample.replace(counts=None), index))


def tallies(
    layout: Layout, sample: Sample, mesh: Mesh | None
) -> Iterator[tuple[Tally | None, int, int]]:
    """For each block: the tally of its usable rows, its size, and how many rows are missing."""
    n = math.prod(sample.shape)
    mesh = None if mesh is None else _automatic(mesh)
    devices = 1 if mesh is None else mesh.size
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((layout, sample))):
        rows, missing = usable_rows(sample)
        for block in () if rows is None else device_blocks(rows):
            yield _fetched(_tally_whole(layout, block, mesh)), math.prod(block.shape), 0
        yield None, 0 if rows else n, missing
        return

    sorts = sample.noise.ndim == 0 and sample.counts is None
    size = BLOCK * devices
    for index, (rows, missing) in enumerate(usable_blocks(sample, size)):
        if rows is None:
            part = None
        elif mesh is None and (sorts or n <= HOST_ROWS):
            with np.errstate(all="ignore"):
                part = tally(layout, rows)
        else:
            rows = _padded(rows, size, np)
            # Known rows are counted now, even under a caller's jit, and not kept as its constants.
            with jax.core.eval_context():
                part = _tally_block(layout, rows if mesh is None else _sharded(rows, mesh), mesh)
        yield _fetched(part), min(size, n - index * size), missing


def _padded(rows: Sample, size: int, xp: Any) -> Sample:
    """`size` rows: the last one is repeated with a count of zero."""
    spare = (0, size - rows.z.size)
    counts = xp.broadcast_to(1.0 if rows.counts is None else rows.counts, rows.z.shape)
    padded = jax.tree.map(
        lambda x: xp.pad(x, spare, "edge") if x.ndim else x, rows.replace(counts=None)
    )
    return padded.replace(counts=xp.pad(counts, spare))


@functools.partial(jax.jit, static_argnames="mesh")
def _tally_whole(layout: Layout, sample: Sample, mesh: Mesh | None) -> Tally:
    rows = take_rows(sample, slice(None))
    if mesh is not None:
        rows = _padded(rows, math.ceil(rows.z.size / mesh.size) * mesh.size, jnp)
    return _tally_block(layout, rows, mesh)


@functools.partial(jax.jit, static_argnames="mesh")
def _tally_block(layout: Layout, rows: Sample, mesh: Mesh | None) -> Tally:
    if mesh is None:
        return tally(layout, rows)

    def share(layout: Layout, rows: Sample) -> Tally:
        own, axes = tally(layout, rows), mesh.axis_names
        return Tally(
            jax.lax.psum(own.counts, axes),
            jax.lax.psum(own.moments, axes),
            jax.lax.pmin(jax.lax.stop_gradient(own.lowest), axes),
            jax.lax.pmax(jax.lax.stop_gradient(own.highest), axes),
            jax.lax.pmax(jax.lax.stop_gradient(own.reach), axes),
            jax.lax.psum(1 - own.valid, axes) == 0,
            *jax.lax.psum((own.clusters, own.sums), axes),
        )

    specs = (PartitionSpec(), jax.tree.map(lambda x: _by_rows(x, mesh), rows))
    return jax.shard_map(
        share, mesh=mesh, in_specs=specs, out_specs=PartitionSpec(), check_vma=False
    )(layout, rows)


def _by_rows(array: Numbers, mesh: Mesh) -> PartitionSpec:
    return PartitionSpec(mesh.axis_names) if array.ndim else PartitionSpec()


def _sharded(rows: Sample, mesh: Mesh) -> Sample:
    """Each process sends its own devices their share of the rows."""
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(
            x.shape, NamedSharding(mesh, _by_rows(x, mesh)), x.__getitem__
        ),
        rows,
    )


def _automatic(mesh: Any) -> Mesh:
    """The same devices with axes of the automatic kind, on which any indexing is allowed."""
    return Mesh(mesh.devices, mesh.axis_names)


def _gathered(array: Numbers) -> Numbers:
    """An array that every process can read."""
    if is_traced(array) or not isinstance(array, jax.Array) or array.is_fully_addressable:
        return array
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(array, tiled=True)


def _fetched(part: Tally | None) -> Tally | None:
    return part if is_traced(part) else jax.tree.map(np.asarray, part)
