"""Solve thousands of problems by solving few, and certifying the rest from their neighbours.

Feasible points and multipliers both form convex sets, so an interpolated solution is a solution,
with a gap of second order in the spacing. Stretches where it stays open are halved.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from .batching import batched
from .form import Frame, Problem, Solution
from .solver import Solver, better, each_side, trivial_solution

_FIRST_ANCHORS = 32


class Search(NamedTuple):
    """How to solve a batch. Each solver takes what those before it left open.

    Problems with close `keys` should be alike.
    """

    solvers: tuple[Solver, ...]
    tol: Float[Array, ""]
    keys: Float[Array, "problems keys"]

    def __call__(self, frame: Frame, problems: Problem, guess: Solution | None = None) -> Solution:
        """Certified solutions, with no derivative. A `guess` is judged, and nothing is solved."""
        frame, problems, tol, keys = jax.lax.stop_gradient((frame, problems, self.tol, self.keys))
        if guess is not None:
            return better(_judged(frame, problems, guess), trivial_solutions(frame, problems))
        sweep = batched(lambda shared, batch: _sweep(self.solvers, *shared, *batch))
        return sweep((frame, tol), (problems, keys))


def blend(
    tree: PyTree, corners: Int[Array, "corners rows"], shares: Float[Array, "corners rows"]
) -> PyTree:
    """Convex combinations of the rows of every array."""

    def mix(leaf: Array) -> Array:
        weights = shares.reshape(shares.shape + (1,) * (leaf.ndim - 1))
        return sum(w * _take(leaf, rows) for w, rows in zip(weights, corners, strict=True))

    return jax.tree.map(mix, tree)


def _take(tree: PyTree, indices: Int[Array, " chosen"]) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.at[indices].get(mode="clip"), tree)


def trivial_solutions(frame: Frame, problems: Problem) -> Solution:
    return each_side(lambda problem: trivial_solution(frame, problem))(problems)


def _judged(frame: Frame, problems: Problem, guess: Solution) -> Solution:
    """The certificates that other problems' solutions, or blends of them, give these problems."""

    def judge(problem: Problem, guess: Solution) -> Solution:
        bound = problem.bound(frame, guess.allowance, guess.point.influence)
        return guess._replace(attained=problem.attained(frame, guess.point.x), bound=bound)

    return each_side(judge)(problems, guess)


def _gaps(problems: Problem, solutions: Solution) -> Float[Array, " problems"]:
    """NaN for bad data, on which no solver should be spent."""
    return problems.gap(solutions.attained, solutions.bound)


def _finisher(
    solver: Solver, frame: Frame, problems: Problem, tol: Float[Array, ""]
) -> Callable[[Solution, Bool[Array, " problems"]], Solution]:
    """A function that solves the chosen problems, packed into the solver's batches."""
    count = len(jax.tree.leaves(problems)[0])
    size, shared = min(solver.batch_size(), count), solver.setup(frame)

    def finish(solutions: Solution, chosen: Bool[Array, " problems"]) -> Solution:
        place = jnp.where(chosen, jnp.cumsum(chosen) - 1, count + size)
        queue = jnp.full(count + size, count).at[place].set(jnp.arange(count), mode="drop")

        def solve_batch(batch: Array, solutions: Solution) -> Solution:
            indices = jax.lax.dynamic_slice_in_dim(queue, batch * size, size)
            found = solver.run(frame, shared, _take(problems, indices), indices < count, tol)
            found = better(found, _take(solutions, indices))
            return jax.tree.map(lambda a, b: a.at[indices].set(b, mode="drop"), solutions, found)

        return jax.lax.fori_loop(0, -(-jnp.sum(chosen) // size), solve_batch, solutions)

    return finish


def _bisect(solver: Solver, frame: Frame, problems: Problem, keys: Array, tol: Array) -> Solution:
    count, finish = len(keys), _finisher(solver, frame, problems, tol)
    index, order = jnp.arange(count), jnp.lexsort(keys.T[::-1])
    place = jnp.zeros_like(order).at[order].set(index)
    trivial = trivial_solutions(frame, problems)
    wanted = _gaps(problems, trivial) > tol

    def interpolate(solutions: Solution, solved: Array) -> tuple[Solution, Array, Array]:
        """Every problem's guess, and the places in the order of the two that it comes from."""
        left = jax.lax.cummax(jnp.where(solved[order], index, 0))[place]
        right = jax.lax.cummin(jnp.where(solved[order], index, count - 1), reverse=True)[place]
        corners = order[jnp.stack([left, right])]
        start, end = keys[corners]
        share = jnp.sum((keys - start) * (end - start), axis=1) / jnp.sum((end - start) ** 2, 1)
        share = jnp.where(share > 0, jnp.minimum(share, 1), 0)
        guess = blend(solutions, corners, jnp.stack([1 - share, share]))
        return _judged(frame, problems, guess), left, right

    def refine(carry: Any) -> Any:
        solutions, solved, chosen = carry
        solutions, solved = finish(solutions, chosen), solved | chosen
        guesses, left, right = interpolate(solutions, solved)
        gaps = _gaps(problems, guesses)
        # A copy of a solved problem has its gap, and cannot be solved any better.
        is_open = wanted & ~solved & ~(gaps <= tol) & (gaps != gaps[order[left]])
        to_halve = jnp.zeros(count, bool).at[left].max(is_open)
        return solutions, solved, to_halve[left] & ~solved & (place == (left + right) // 2)

    distinct = jnp.cumsum(jnp.any(jnp.diff(keys[order], axis=0, prepend=keys[order[:1]]) != 0, 1))
    stretch = distinct * (max(_FIRST_ANCHORS, solver.batch_size()) - 1) // (distinct[-1] + 1)
    anchors = (stretch != jnp.roll(stretch, 1)) | (index == 0) | (index == count - 1)
    solutions, solved, _ = jax.lax.while_loop(
        lambda carry: carry[2].any(), refine, (trivial, jnp.zeros(count, bool), anchors[place])
    )
    return better(interpolate(solutions, solved)[0], trivial)


def _sweep(
    solvers: tuple[Solver, ...], frame: Frame, tol: Array, problems: Problem, keys: Array
) -> Solution:
    if len(keys) > _FIRST_ANCHORS:
        solutions, solvers = _bisect(solvers[0], frame, problems, keys, tol), solvers[1:]
    else:
        solutions = trivial_solutions(frame, problems)
    for solver in solvers:
        finish = _finisher(solver, frame, problems, tol)
        solutions = finish(solutions, _gaps(problems, solutions) > tol)
    return solutions


def solve(
    solvers: tuple[Solver, ...], frame: Frame, problems: Problem, keys: Array, tol: Array
) -> Solution:
    return Search(solvers, tol, keys)(frame, problems)
