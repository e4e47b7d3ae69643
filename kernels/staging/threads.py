"""Run compiled calls side by side, since one solve keeps little more than one core busy."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import threadpoolctl

from .devices import cores, on_cpu

Part = TypeVar("Part")
Result = TypeVar("Result")

_MOST_WORKERS = 8
_LIMITING = threading.Lock()


def workers() -> int:
    return min(cores(), _MOST_WORKERS) if on_cpu() else 1


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's own threads gain nothing on the solvers' small factors, and spin on their cores."""
    with contextlib.ExitStack() as stack:
        # The limit is the whole process's. A second thread would take it for the user's setting.
        if _LIMITING.acquire(blocking=False):
            stack.callback(_LIMITING.release)
            stack.enter_context(_libraries().limit(limits=1, user_api="blas"))
        yield


@functools.cache
def _libraries() -> threadpoolctl.ThreadpoolController:
    # JAX calls SciPy's LAPACK, which must be loaded to be found.
    import scipy.linalg  # noqa: F401

    return threadpoolctl.ThreadpoolController()


def in_parallel(function: Callable[[Part], Result], parts: Sequence[Part]) -> Iterator[Result]:
    """`map`, for a function that waits for its own results."""
    device = jax.default_device.value

    def as_caller(part: Part) -> Result:
        # The caller's `with` blocks hold only in its own thread.
        with jax.enable_x64(True), jax.default_device(device):
            return function(part)

    if min(workers(), len(parts)) <= 1:
        yield from map(function, parts)
        return
    pool = ThreadPoolExecutor(workers())
    try:
        yield from pool.map(as_caller, parts)
    finally:
        pool.shutdown(cancel_futures=True)
