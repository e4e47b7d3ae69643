"""Intervals for very many targets, from the solutions of a few.

Some targets are solved, and become the corners of a mesh over the targets' two coordinates. Every
other target is certified from a blend of its corners' solutions. A cell of the mesh in which a gap
stays open gives one of its open targets as a new corner.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxeb.kernels.conic import reuse
from jaxeb.kernels.conic.sweep import blend
from jaxeb.kernels.staging.compiling import optimised_jit
from jaxeb.kernels.staging.progress import track
from jaxeb.kernels.staging.rows import take_padded
from jaxeb.kernels.staging.threads import in_parallel
from jaxeb.methods.base import Ends
from jaxeb.methods.certified import CertifiedEngine
from jaxeb.methods.meshes import Located, Points, Rows, coordinates, first_corners, locator
from jaxeb.samples.distinct import distinct_places
from jaxeb.targets import Target

Table = Float[np.ndarray, "rows 4"]

_FIRST_CORNERS = 256
_PROBES = 8
_SOLVED_AT_ONCE = 32
_CERTIFIED_AT_ONCE = 4096
_IN_CACHE = 64
# Corners must be well inside the tolerance, for their blends to be inside it.
_CORNER_SHARE = 0.25


def interpolated_ends(engine: CertifiedEngine, targets: Target, capacity: int) -> Ends:
    """The ends of a flat target whose values are known. About `capacity` solutions are kept."""
    leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, targets))
    first, inverse = distinct_places(leaves)
    targets = jax.tree.unflatten(structure, [leaf[first] for leaf in leaves])
    points, found = coordinates(targets), np.empty((first.size, 4))
    mesh = _Interpolation(engine, targets, points, max(capacity, 4 * _FIRST_CORNERS))

    def record() -> Iterator[None]:
        done = 0
        for rows, table in mesh.settle(np.lexsort(points.T)):
            found[rows] = table
            yield from [None] * (
                (done + rows.size) // _CERTIFIED_AT_ONCE - done // _CERTIFIED_AT_ONCE
            )
            done += rows.size

    for _ in track(record(), first.size // _CERTIFIED_AT_ONCE, "Certifying intervals"):
        pass
    table: Any = found[inverse]
    return Ends(table[:, :2], table[:, 2], table[:, 3])


@dataclasses.dataclass
class _Interpolation:
    engine: CertifiedEngine
    targets: Target
    points: Points
    capacity: int
    store: PyTree = None

    def settle(self, rows: Rows) -> Iterator[tuple[Rows, Table]]:
        """Some of the rows with their ends, estimate and gap, until all have been given."""
        is_open, corners = np.ones(len(self.points), bool), rows[:0]
        fresh = rows[first_corners(self.points[rows], _FIRST_CORNERS)]
        while rows.size and corners.size < self.capacity:
            blocks = _blocks(fresh[: self.capacity - corners.size], _SOLVED_AT_ONCE)
            for some, (solved, choices) in zip(
                blocks, in_parallel(self._solve, blocks), strict=True
            ):
                self._keep(choices, corners.size)
                corners, is_open[some] = np.append(corners, some), False
                yield some, np.column_stack(solved[:3])[: some.size]
            rows, locate = rows[is_open[rows]], locator(self.points[corners])

            # A sample finds the open cells. Once it finds few, all the rest are certified.
            sampling = corners.size / 10 < fresh.size and corners.size < self.capacity
            probes = rows[:: 1 + rows.size // (_PROBES * corners.size)] if sampling else rows
            blocks = _blocks(probes, _CERTIFIED_AT_ONCE)
            tables = in_parallel(functools.partial(self._certify, locate), blocks)
            for some, table in zip(blocks, tables, strict=True):
                is_open[some] = table[:, 3] > self.engine.settings.tol
                yield some[~is_open[some]], table[~is_open[some]]

            rows, probes = rows[is_open[rows]], probes[is_open[probes]]
            cells, _, shares = locate(self.points[probes])
            central = np.argsort(shares.max(1, initial=0))
            fresh = probes[central[np.unique(cells[central], return_index=True)[1]]]
            # Rows that differ in more than the two coordinates crowd into a few cells.
            if fresh.size < min(probes.size, corners.size) / 16:
                fresh = np.union1d(fresh, probes[:: 1 + 16 * probes.size // corners.size])

        # Out of room: start again on each half of what is left.
        if rows.size:
            widest = self.points[rows, np.ptp(self.points[rows], axis=0).argmax()]
            for half in _blocks(np.argsort(widest, kind="stable"), (rows.size + 1) // 2):
                yield from self.settle(rows[np.sort(half)])

    def _solve(self, rows: Rows) -> tuple[Ends, PyTree]:
        engine = self.engine.retuned(tol=np.asarray(self.engine.settings.tol * _CORNER_SHARE))
        targets = take_padded(self.targets, rows, _SOLVED_AT_ONCE)
        return jax.block_until_ready(reuse.recorded(engine.ends, targets))

    def _keep(self, choices: PyTree, place: int) -> None:
        if self.store is None:
            self.store = _empty_store(choices, self.capacity + _SOLVED_AT_ONCE)
        self.store = _stored(self.store, choices, place)

    def _certify(self, locate: Callable[[Points], Located], rows: Rows) -> Table:
        _, corners, shares = locate(self.points[rows])
        targets = take_padded(self.targets, rows, _CERTIFIED_AT_ONCE)
        blends = take_padded((corners, shares), np.arange(rows.size), _CERTIFIED_AT_ONCE)
        return np.asarray(_certified(self.engine, self.store, targets, *blends))[: rows.size]


def _blocks(rows: Rows, size: int) -> list[Rows]:
    return [rows[start : start + size] for start in range(0, rows.size, size)]


@functools.partial(jax.jit, static_argnames="capacity")
def _empty_store(choices: PyTree, capacity: int) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape[1:])), choices)


@functools.partial(jax.jit, donate_argnames="store")
def _stored(store: PyTree, choices: PyTree, place: int) -> PyTree:
    return jax.tree.map(
        lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, place, 0), store, choices
    )


@optimised_jit
def _certified(
    engine: CertifiedEngine, store: PyTree, targets: Target, corners: Array, shares: Array
) -> Float[Array, "rows 4"]:
    def certify(part: tuple[Target, Array, Array]) -> Array:
        targets, corners, shares = part
        return jnp.column_stack(
            reuse.replayed(blend(store, corners.T, shares.T), engine.ends, targets)[:3]
        )

    parts = jax.tree.map(
        lambda a: a.reshape(-1, _IN_CACHE, *a.shape[1:]), (targets, corners, shares)
    )
    return jax.lax.map(certify, parts).reshape(-1, 4)
