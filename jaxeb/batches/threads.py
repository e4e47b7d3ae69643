"""Run compiled calls side by side, since one solve keeps little more than one core busy."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

Part = TypeVar("Part")
Result = TypeVar("Result")

_MOST_WORKERS = 8


def workers() -> int:
    return min(os.cpu_count() or 1, _MOST_WORKERS) if jax.default_backend() == "cpu" else 1


def in_parallel(function: Callable[[Part], Result], parts: Sequence[Part]) -> Iterator[Result]:
    """`map`, for a function that waits for its own results."""

    def in_float64(part: Part) -> Result:
        # The caller's `with jax.enable_x64` holds only in its own thread.
        with jax.enable_x64(True):
            return function(part)

    if min(workers(), len(parts)) <= 1:
        yield from map(function, parts)
        return
    pool = ThreadPoolExecutor(workers())
    try:
        yield from pool.map(in_float64, parts)
    finally:
        pool.shutdown(cancel_futures=True)
