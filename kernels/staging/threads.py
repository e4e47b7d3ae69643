"""Run compiled calls side by side, since one solve keeps little more than one core busy."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import threadpoolctl

from .compiling import is_staged
from .devices import cores
from .tracing import is_traced
from .tuning import tuned_as, tuning

Part = TypeVar("Part")
Result = TypeVar("Result")

_LIMITING = threading.Lock()


def workers() -> int:
    return min(cores(), tuning().workers)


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


def _as_caller(function: Callable[..., Result]) -> Callable[..., Result]:
    """The caller's `with` blocks hold only in its own thread."""
    device, tuned = jax.default_device.value, tuning()

    def call(*given: Any) -> Result:
        with jax.enable_x64(True), jax.default_device(device), tuned_as(tuned):
            return function(*given)

    return call


def started(function: Callable[..., Result], *given: Any) -> Callable[[], Result]:
    """A function that waits for `function(*given)`, which compiles meanwhile on another core."""
    if workers() == 1 or is_staged() or is_traced(given):
        return functools.partial(function, *given)
    pool = ThreadPoolExecutor(1)
    future = pool.submit(_as_caller(function), *given)
    pool.shutdown(wait=False)
    return future.result


def in_parallel(function: Callable[[Part], Result], parts: Sequence[Part]) -> Iterator[Result]:
    """`map`, for a function that waits for its own results."""
    if min(workers(), len(parts)) <= 1:
        yield from map(function, parts)
        return
    pool = ThreadPoolExecutor(workers())
    try:
        yield from pool.map(_as_caller(function), parts)
    finally:
        pool.shutdown(cancel_futures=True)
