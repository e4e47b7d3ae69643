"""Run compiled calls side by side, since one solve keeps little more than one core busy."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import threadpoolctl

Part = TypeVar("Part")
Result = TypeVar("Result")

_MOST_WORKERS = 8


def workers() -> int:
    return min(os.cpu_count() or 1, _MOST_WORKERS) if jax.default_backend() == "cpu" else 1


def one_blas_thread() -> contextlib.AbstractContextManager:
    """BLAS's own threads gain nothing on the solvers' small factors, and spin on their cores."""
    return _libraries().limit(limits=1, user_api="blas")


@functools.cache
def _libraries() -> threadpoolctl.ThreadpoolController:
    # JAX calls SciPy's LAPACK, which must be loaded to be found.
    import scipy.linalg  # noqa: F401

    return threadpoolctl.ThreadpoolController()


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
