"""Record the choices that a computation makes, and make it again with others in their place.

A choice, such as a solver's point, can make a bound tighter but never wrong. So a blend of like
problems' choices serves a new problem, which then needs a certificate and no solve. Every recorded
array has the problems on its first axis.
"""

import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
from jaxtyping import PyTree

from ..staging.compiling import optimised_jit

Result = TypeVar("Result")

# A list while choices are recorded, and an iterator while they are replayed.
_tape: contextvars.ContextVar[list | Iterator | None] = contextvars.ContextVar("tape", default=None)


def _with_tape(
    tape: list | Iterator | None, function: Callable[..., Result], *given: Any
) -> Result:
    token = _tape.set(tape)
    try:
        return function(*given)
    finally:
        _tape.reset(token)


def recorded(function: Callable[..., Result], *given: Any) -> tuple[Result, list[PyTree]]:
    """`function(*given)`, and the choices that it made."""
    choices: list[PyTree] = []
    return _with_tape(choices, function, *given), choices


def replayed(choices: list[PyTree], function: Callable[..., Result], *given: Any) -> Result:
    """`function(*given)`, with these choices and no solve."""
    return _with_tape(iter(choices), function, *given)


def is_recording() -> bool:
    return isinstance(_tape.get(), list)


def choice(make: Callable[[], Result], adapt: Callable[[Result], Result] = lambda x: x) -> Result:
    """`make()`; or in a replay, `adapt` of the choice that stands in for it."""
    tape = _tape.get()
    if isinstance(tape, Iterator):
        return adapt(next(tape))
    made = _with_tape(None, make)
    if tape is not None:
        tape.append(made)
    return made


def scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> tuple[Any, Any]:
    """`lax.scan`, for steps that make choices."""
    tape = _tape.get()
    if tape is None:
        return jax.lax.scan(step, carry, xs)
    swapped = functools.partial(jax.tree.map, lambda leaf: leaf.swapaxes(0, 1))
    if isinstance(tape, Iterator):
        given = swapped(next(tape)), xs
        return jax.lax.scan(lambda c, x: replayed(x[0], step, c, x[1]), carry, given, unroll=True)

    def recording(carry: Any, x: Any) -> tuple[Any, Any]:
        (carry, y), choices = recorded(step, carry, x)
        return carry, (y, choices)

    carry, (ys, choices) = jax.lax.scan(recording, carry, xs)
    tape.append(swapped(choices))
    return carry, ys


def run(kernel: Callable[..., Result], *given: Any) -> Result:
    """A kernel that makes choices, compiled once for each shape."""
    tape = _tape.get()
    if isinstance(tape, Iterator):
        return kernel(*given)
    found, choices = _with_tape(None, _compiled, kernel, tape is not None, given)
    if tape is not None:
        tape.extend(choices)
    return found


@functools.partial(optimised_jit, static=("kernel", "record"))
def _compiled(kernel: Callable[..., Result], record: bool, given: tuple) -> tuple[Result, list]:
    return recorded(kernel, *given) if record else (kernel(*given), [])
