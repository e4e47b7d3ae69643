"""The loop that drives either solver over a small batch, and keeps the best certificate seen."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from .form import Frame, Point, Problem, Program, Solution

# A gap that a solver reaches on any problem that it does not fail on.
_REACHABLE = 1e-5
# Rounding can spoil a ratio's certificate at a tiny weight. A new start then asks this much less.
_COLD_STARTS, _RELAXATION = 3, 8.0


def each_side(function: Callable[..., Any]) -> Callable[..., Any]:
    """Map over the (problems, sides) axes of a batch."""

    def mapped(*arguments: PyTree) -> PyTree:
        # One `vmap` over both axes is traced much faster than two.
        shape = jax.tree.leaves(arguments)[0].shape[:2]
        flat = jax.tree.map(lambda a: a.reshape(shape[0] * shape[1], *a.shape[2:]), arguments)
        return jax.tree.map(lambda a: a.reshape(shape + a.shape[1:]), jax.vmap(function)(*flat))

    return mapped


def select(chosen: Bool[Array, "..."], new: PyTree, old: PyTree) -> PyTree:
    """`new` where chosen and `old` elsewhere, along the leading axes of two trees."""

    def pick(a: Array, b: Array) -> Array:
        return jnp.where(chosen.reshape(chosen.shape + (1,) * (a.ndim - chosen.ndim)), a, b)

    return jax.tree.map(pick, new, old)


def better(new: Solution, old: Solution, allowed: Bool[Array, "..."] | bool = True) -> Solution:
    """The better primal and the better dual of two solutions. NaN is never better."""
    x, attained = select(
        allowed & (new.attained >= old.attained),
        (new.point.x, new.attained),
        (old.point.x, old.attained),
    )
    dual = select(allowed & (new.bound <= old.bound), new, old)
    return dual._replace(point=dual.point._replace(x=x), attained=attained)


def trivial_solution(frame: Frame, problem: Problem) -> Solution:
    """The region's centre, and the bound that needs no multipliers."""
    blocks, rows = len(frame.start), frame.region.rows
    x = jnp.broadcast_to(frame.region.centre, frame.start.shape)
    point = Point(x, jnp.zeros((blocks, len(rows.matrix))), jnp.zeros(len(frame.ball)))
    return problem.certificate(frame, point, jnp.zeros((blocks, rows.components)))


class Solver(eqx.Module):
    """An iteration on one problem. `run` batches it."""

    max_steps: eqx.AbstractVar[int]
    # The share of the tolerance that the solver aims for.
    aim: ClassVar[float]
    # How much further it goes where problems are few, which makes derivatives accurate.
    polish: ClassVar[float] = 1.0

    def __check_init__(self) -> None:
        if self.max_steps < 0:
            raise ValueError(f"max_steps must be at least 0; got {self.max_steps}.")

    @property
    def stride(self) -> int:
        """The steps that one `advance` takes."""
        return 1

    @abc.abstractmethod
    def batch_size(self, frame: Frame) -> int:
        """How many problems to iterate together on this device."""

    def setup(self, frame: Frame) -> Any:
        """Work that every problem of the frame shares."""
        return frame

    @abc.abstractmethod
    def start(self, shared: Any, program: Program) -> Any: ...

    def resume(self, shared: Any, program: Program, guess: Point) -> Any:
        """A first state near `guess`, for a solver that gains from one."""
        return self.start(shared, program)

    @abc.abstractmethod
    def advance(
        self, shared: Any, program: Program, state: Any, accuracy: Float[Array, ""]
    ) -> tuple[Any, Point, Bool[Array, ""]]:
        """The next state, its point, and whether more steps are of no use.

        `accuracy` is the error in the program's value that the caller can accept.
        """

    def run(
        self,
        frame: Frame,
        shared: Any,
        problems: Problem,
        wanted: Bool[Array, " problems"],
        tol: Float[Array, ""],
        known: Solution | None = None,
    ) -> Solution:
        """Solve the wanted problems, each as if it were alone, improving on what is `known`."""
        programs = each_side(lambda problem: problem.program(frame))(problems)
        trivial = each_side(lambda problem: trivial_solution(frame, problem))(problems)
        guess = trivial if known is None else known
        known = better(guess, trivial)
        aim = jnp.maximum(self.aim * tol, 1e-10)
        most_starts = 1 if len(frame.ball) else _COLD_STARTS

        def resume(program: Program, guess: Point) -> Any:
            guess = Point(guess.x, *(dual / program.multiplier_unit for dual in guess[1:]))
            return self.resume(shared, program, guess)

        def advance(problem: Problem, program: Program, state: Any, accuracy: Array) -> Any:
            accuracy = accuracy / program.value_unit
            state, point, stuck = self.advance(shared, program, state, accuracy)
            point = Point(point.x, *(program.multiplier_unit * dual for dual in point[1:]))
            return state, problem.certify(frame, point, exact=False), stuck

        def iterate(carry: Any) -> Any:
            steps, state, best, running, cold_starts = carry
            gap_scale = problems.gap_scale(best.attained)
            # Asked for too much at once, a solver may pass by every certificate that it can reach.
            asked = jnp.minimum(0.03 * (best.bound - best.attained), _REACHABLE * gap_scale)
            asked = jnp.maximum(aim * gap_scale, asked) * _RELAXATION ** jnp.maximum(
                cold_starts - 1, 0
            )
            state, candidate, stuck = each_side(advance)(problems, programs, state, asked)
            best = better(candidate, best, running)
            excess = (best.bound - best.attained) / gap_scale
            enough = jnp.maximum(jnp.where(cold_starts == 0, aim, tol), _REACHABLE)
            retry = stuck & (cold_starts < most_starts) & (excess > enough)
            running &= (retry | ~stuck) & (excess > aim)
            return (
                steps + self.stride,
                select(retry, cold, state),
                best,
                running,
                cold_starts + retry,
            )

        cold = each_side(lambda program: self.start(shared, program))(programs)
        warm = guess.allowance.any((-2, -1))
        first = select(warm, each_side(resume)(programs, guess.point), cold)
        _, _, best, _, _ = jax.lax.while_loop(
            lambda carry: (carry[0] + self.stride <= self.max_steps) & carry[3].any(),
            iterate,
            (0, first, known, wanted[:, None] & (known.bound > known.attained), 1 - warm),
        )
        exact = each_side(lambda problem, point: problem.certify(frame, point, exact=True))
        return better(exact(problems, best.point), trivial)
