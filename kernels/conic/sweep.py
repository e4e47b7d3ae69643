"""Solve thousands of problems by solving few, and certifying the rest from their neighbours.

Feasible points and multipliers both form convex sets, so an interpolated solution is a solution,
with a gap of second order in the spacing. Stretches where it stays open are halved.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..derivatives import if_differentiated, link
from ..staging.batching import batched
from . import reuse
from .form import Frame, Problem, Solution
from .solver import Solver, better, each_side, trivial_solution

_FIRST_ANCHORS = 32
_MOST_POLISHED = 8


class Search(NamedTuple):
    """How to solve a batch. Problems with close `keys` should be alike.

    If they are few or are differentiated, they are solved well past `tol`. If not, the gaps may be
    `roughness` times `tol`.
    """

    solver: Solver
    tol: Float[Array | np.ndarray, ""]
    keys: Float[Array, "problems keys"]
    roughness: Float[Array, ""] | float = 1.0

    def __call__(self, frame: Frame, problems: Problem, start: Solution | None = None) -> Solution:
        """Certified solutions, with no derivative. The solver sets out from `start`."""
        rough = self.tol * self.roughness
        # Points that are left near the central path cost less, and blend better.
        finest = rough if reuse.is_recording() else self.tol * self.solver.polish
        # A blend's value is off by its gap, but its slope by about the root of that.
        tol = if_differentiated(link((frame, problems)), finest, rough)
        given = (frame, problems, tol, finest, self.keys, start)
        frame, problems, tol, finest, keys, start = jax.lax.stop_gradient(given)
        sweep = batched(lambda shared, batch: _sweep(self.solver, *shared, *batch))
        return reuse.choice(
            lambda: sweep((frame, tol, finest), (problems, keys, start)),
            partial(certify, frame, problems),
        )


def certify(frame: Frame, problems: Problem, others: Solution) -> Solution:
    """The certificates that like problems' solutions, or blends of them, give these problems."""
    found = _adapted(frame, problems, others)
    # Only a ratio's blend can be worse than nothing, where it has a tiny denominator.
    return found if len(frame.ball) else better(found, trivial_solutions(frame, problems))


def blend(
    tree: PyTree, corners: Int[Array, "corners rows"], shares: Float[Array, "corners rows"]
) -> PyTree:
    """Convex combinations of the rows of every array."""

    def mix(leaf: Array) -> Array:
        weights = shares.reshape(shares.shape + (1,) * (leaf.ndim - 1))
        terms = [w * _take(leaf, rows) for w, rows in zip(weights, corners, strict=True)]
        return sum(terms[1:], terms[0])

    return jax.tree.map(mix, tree)


def _take(tree: PyTree, indices: Int[Array, " chosen"]) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.at[indices].get(mode="clip"), tree)


def trivial_solutions(frame: Frame, problems: Problem) -> Solution:
    return each_side(lambda problem: trivial_solution(frame, problem))(problems)


def _adapted(frame: Frame, problems: Problem, guess: Solution) -> Solution:
    return each_side(lambda problem, own: problem.adapt(frame, own))(problems, guess)


def _gaps(problems: Problem, solutions: Solution) -> Float[Array, " problems"]:
    """NaN for bad data, on which no solver should be spent."""
    return problems.gap(solutions.attained, solutions.bound)


def _finish(
    solver: Solver,
    frame: Frame,
    shared: Any,
    problems: Problem,
    solutions: Solution,
    chosen: Bool[Array, " problems"],
    tol: Float[Array, ""],
    guess: Callable[[Solution, Array], Solution] = _take,
) -> Solution:
    """Solve the chosen problems, packed into the solver's batches, from a guess at each."""
    count, size = len(chosen), min(solver.batch_size(frame), len(chosen))
    place = jnp.where(chosen, jnp.cumsum(chosen) - 1, count + size)
    queue = jnp.full(count + size, count).at[place].set(jnp.arange(count), mode="drop")

    def solve_batch(batch: Array, solutions: Solution) -> Solution:
        rows = jax.lax.dynamic_slice_in_dim(queue, batch * size, size)
        some = _take(problems, rows)
        known = _adapted(frame, some, guess(solutions, rows))
        found = solver.run(frame, shared, some, rows < count, tol, known)
        return jax.tree.map(lambda a, b: a.at[rows].set(b, mode="drop"), solutions, found)

    return jax.lax.fori_loop(0, -(-jnp.sum(chosen) // size), solve_batch, solutions)


def _bisect(
    solver: Solver,
    frame: Frame,
    problems: Problem,
    keys: Array,
    tol: Array,
    finest: Array,
    start: Solution,
) -> Solution:
    count, shared, batch = len(keys), solver.setup(frame), solver.batch_size(frame)
    index, order = jnp.arange(count), jnp.lexsort(keys.T[::-1])
    place = jnp.zeros_like(order).at[order].set(index)
    trivial = trivial_solutions(frame, problems)
    wanted = _gaps(problems, trivial) > tol

    def neighbours(solved: Array) -> Int[Array, "2 problems"]:
        """The places in the order of the solved problems on either side of each problem."""
        left = jax.lax.cummax(jnp.where(solved[order], index, 0))
        right = jax.lax.cummin(jnp.where(solved[order], index, count - 1), reverse=True)
        return jnp.stack([left, right])[:, place]

    def interpolate(sides: Array, solutions: Solution, rows: Array) -> Solution:
        corners = order[_take(sides.T, rows).T]
        start, end = keys[corners]
        along = jnp.sum((_take(keys, rows) - start) * (end - start), axis=1)
        share = jnp.where(along > 0, jnp.minimum(along / jnp.sum((end - start) ** 2, 1), 1), 0)
        return blend(solutions, corners, jnp.stack([1 - share, share]))

    def refine(carry: Any) -> Any:
        solutions, solved, sides, chosen = carry
        guess = partial(interpolate, sides)
        solutions = _finish(solver, frame, shared, problems, solutions, chosen & wanted, aim, guess)
        left, right = sides = neighbours(solved := solved | chosen)
        gaps = _gaps(problems, _adapted(frame, problems, interpolate(sides, solutions, index)))
        # A copy of a solved problem has its gap, and cannot be solved any better.
        is_open = wanted & ~solved & ~(gaps <= tol) & (gaps != gaps[order[left]])
        to_halve = jnp.zeros(count, bool).at[left].max(is_open)
        middles = to_halve[left] & ~solved & (place == (left + right) // 2)
        return solutions, solved, sides, jnp.where(is_open.sum() <= batch, is_open, middles)

    distinct = jnp.cumsum(jnp.any(jnp.diff(keys[order], axis=0, prepend=keys[order[:1]]) != 0, 1))
    stretch = distinct * (max(_FIRST_ANCHORS, batch) - 1) // (distinct[-1] + 1)
    anchors = (stretch != jnp.roll(stretch, 1)) | (index == 0) | (index == count - 1)
    aim = jnp.where(distinct[-1] < _MOST_POLISHED, finest, tol)
    first = (start, jnp.zeros(count, bool), jnp.stack([place, place]), anchors[place])
    solutions, _, sides, _ = jax.lax.while_loop(lambda carry: carry[3].any(), refine, first)
    return better(_adapted(frame, problems, interpolate(sides, solutions, index)), trivial)


def _sweep(
    solver: Solver,
    frame: Frame,
    tol: Array,
    finest: Array,
    problems: Problem,
    keys: Array,
    start: Solution | None,
) -> Solution:
    trivial = trivial_solutions(frame, problems)
    start = trivial if start is None else start
    if len(keys) > _FIRST_ANCHORS:
        return _bisect(solver, frame, problems, keys, tol, finest, start)
    wanted = _gaps(problems, trivial) > tol
    found = _finish(solver, frame, solver.setup(frame), problems, start, wanted, finest)
    return better(_adapted(frame, problems, found), trivial)
