"""Solve thousands of problems by solving few, and certifying the rest from their neighbours.

Feasible points and multipliers both form convex sets, so an interpolated solution is a solution,
with a gap of second order in the spacing. Stretches where it stays open are halved.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float, Int, PyTree

from .form import Frame, Problem, Solution
from .solver import Solver, better, each_side, trivial_solution

_FIRST_ANCHORS = 32


def _take(tree: PyTree, indices: Int[Array, " chosen"]) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.at[indices].get(mode="clip"), tree)


def _finisher(
    solver: Solver, frame: Frame, problems: Problem, tol: Float[Array, ""]
) -> Callable[[Solution, Bool[Array, " problems"]], Solution]:
    """A function that solves the chosen problems, packed into the solver's batches."""
    count = len(jax.tree.leaves(problems)[0])
    size, shared = min(solver.batch_size(), count), solver.setup(frame)

    def finish(solutions: Solution, chosen: Bool[Array, " problems"]) -> Solution:
        (queue,) = jnp.nonzero(chosen, size=count + size, fill_value=count)

        def solve_batch(batch: Array, solutions: Solution) -> Solution:
            indices = jax.lax.dynamic_slice_in_dim(queue, batch * size, size)
            found = solver.run(frame, shared, _take(problems, indices), indices < count, tol)
            found = better(found, _take(solutions, indices))
            return jax.tree.map(lambda a, b: a.at[indices].set(b, mode="drop"), solutions, found)

        return jax.lax.fori_loop(0, -(-jnp.sum(chosen) // size), solve_batch, solutions)

    return finish


def _interpolate(
    frame: Frame,
    problems: Problem,
    keys: Float[Array, "problems keys"],
    solutions: Solution,
    left: Int[Array, " problems"],
    right: Int[Array, " problems"],
) -> Solution:
    span = keys[right] - keys[left]
    share = jnp.sum((keys - keys[left]) * span, axis=1) / jnp.sum(span**2, axis=1)
    share = jnp.clip(jnp.nan_to_num(share), 0, 1)

    def blend(leaf: Array) -> Array:
        weight = share.reshape(-1, *[1] * (leaf.ndim - 1))
        return (1 - weight) * leaf[left] + weight * leaf[right]

    def judge(problem: Problem, blended: Any) -> Solution:
        point, allowance = blended
        bound = problem.bound(frame, allowance, point.influence)
        return Solution(point, allowance, problem.attained(frame, point.x), bound)

    return each_side(judge)(problems, jax.tree.map(blend, (solutions.point, solutions.allowance)))


def _is_open(problems: Problem, solutions: Solution, tol: Array) -> Bool[Array, " problems"]:
    return ~(problems.gap(solutions.attained, solutions.bound) <= tol)


def _bisect(
    solver: Solver, frame: Frame, problems: Problem, keys: Array, trivial: Solution, tol: Array
) -> Solution:
    """Solve problems that are sorted by their keys."""
    count, finish = len(keys), _finisher(solver, frame, problems, tol)
    index = jnp.arange(count)

    def neighbours(solved: Array) -> tuple[Array, Array]:
        left = jax.lax.cummax(jnp.where(solved, index, 0))
        return left, jax.lax.cummin(jnp.where(solved, index, count - 1), reverse=True)

    def refine(carry: Any) -> Any:
        solutions, solved, chosen = carry
        solutions, solved = finish(solutions, chosen), solved | chosen
        left, right = neighbours(solved)
        guesses = _interpolate(frame, problems, keys, solutions, left, right)
        open_so_far = jnp.cumsum(~solved & _is_open(problems, guesses, tol))
        halved = (open_so_far[right] > open_so_far[left]) & (index == (left + right) // 2)
        return solutions, solved, halved

    anchors = jnp.linspace(0, count - 1, _FIRST_ANCHORS).round().astype(int)
    nothing = jnp.zeros(count, bool)
    solutions, solved, _ = jax.lax.while_loop(
        lambda carry: carry[2].any(), refine, (trivial, nothing, nothing.at[anchors].set(True))
    )
    return better(_interpolate(frame, problems, keys, solutions, *neighbours(solved)), trivial)


def _sweep(
    solvers: tuple[Solver, ...], frame: Frame, tol: Array, problems: Problem, keys: Array
) -> Solution:
    def trivial(problems: Problem) -> Solution:
        return each_side(lambda problem: trivial_solution(frame, problem))(problems)

    if len(keys) > 2 * _FIRST_ANCHORS:
        order = jnp.lexsort(keys.T[::-1])
        ordered = _take(problems, order)
        solutions = _bisect(solvers[0], frame, ordered, keys[order], trivial(ordered), tol)
        solutions, solvers = _take(solutions, jnp.argsort(order)), solvers[1:]
        chosen = _is_open(problems, solutions, tol)
    else:
        solutions, chosen = trivial(problems), jnp.ones(len(keys), bool)
    for solver in solvers:
        solutions = _finisher(solver, frame, problems, tol)(solutions, chosen)
        chosen = _is_open(problems, solutions, tol)
    return solutions


def batched(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Make `vmap` of function(shared, batch) lengthen its batch, or loop where `shared` varies.

    A plain `vmap` would run every loop at its slowest member's pace, lose the interpolation, and
    hand LAPACK the large batches on which jax 0.10.2 deadlocks.
    """
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, mapped: Any, shared: PyTree, batch: PyTree) -> Any:
        def spread(leaf: Array, is_mapped: bool) -> Array:
            return leaf if is_mapped else jnp.broadcast_to(leaf, (size, *leaf.shape))

        batch = jax.tree.map(spread, batch, mapped[1])
        if any(jax.tree.leaves(mapped[0])):

            def member(index: Array) -> PyTree:
                own = jax.tree.map(lambda a, m: a[index] if m else a, shared, mapped[0])
                return wrapped(own, jax.tree.map(lambda leaf: leaf[index], batch))

            result = jax.lax.map(member, jnp.arange(size))
        else:
            length = jax.tree.leaves(batch)[0].shape[1]
            merged = jax.tree.map(lambda a: a.reshape(size * length, *a.shape[2:]), batch)
            result = wrapped(shared, merged)
            result = jax.tree.map(lambda a: a.reshape(size, length, *a.shape[1:]), result)
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


def solve(
    solvers: tuple[Solver, ...],
    frame: Frame,
    problems: Problem,
    keys: Float[Array, "problems keys"],
    tol: Float[Array, ""],
) -> Solution:
    """Certified solutions. Each solver takes what those before it left open.

    Problems with close `keys` should be alike. No derivative passes through here.
    """
    sweep = batched(lambda shared, batch: _sweep(solvers, *shared, *batch))
    return sweep(*jax.lax.stop_gradient(((frame, tol), (problems, keys))))
