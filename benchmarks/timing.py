"""Wall time, CPU time and peak memory of a call or a command."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import psutil

_MOST_REPEATS, _ENOUGH_SECONDS = 5, 1.0
_SAMPLING_SECONDS = 0.02

# Jobs that compile side by side hold this for their warm calls.
turn: contextlib.AbstractContextManager = contextlib.nullcontext()


class Seconds(NamedTuple):
    wall: float
    cpu: float


class Timing(NamedTuple):
    """`memory` is in bytes. A slow run is made only once, and lacks `cold` or `warm`."""

    result: Any
    cold: Seconds | None
    warm: Seconds | None
    memory: int

    def scaled(self, factor: float) -> "Timing":
        """The estimate for `factor` times as much work."""
        wall, cpu = self.warm or self.cold
        return self._replace(cold=None, warm=Seconds(factor * wall, factor * cpu))


@contextlib.contextmanager
def _resident_sizes(pid: int) -> Iterator[list[int]]:
    process, done = psutil.Process(pid), threading.Event()
    sizes = [process.memory_info().rss]

    def sample() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            while not done.wait(_SAMPLING_SECONDS):
                sizes.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield sizes
    finally:
        done.set()
        sampler.join()


def _clocked(call: Callable[[], Any]) -> tuple[Any, Seconds]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = jax.block_until_ready(call())
    return result, Seconds(time.perf_counter() - wall, time.process_time() - cpu)


def timed(call: Callable[[], Any], once: bool = False) -> Timing:
    """The first call, the fastest of some more, and the most memory that they add."""
    repeats: list[Seconds] = []
    with _resident_sizes(os.getpid()) as sizes:
        result, cold = _clocked(call)
        for _ in range(0 if once else _MOST_REPEATS):
            with turn:
                repeats.append(_clocked(call)[1])
            if sum(seconds.wall for seconds in repeats) > _ENOUGH_SECONDS:
                break
    return Timing(result, cold, min(repeats, default=None), max(sizes) - sizes[0])


def timed_command(*command: str) -> Timing:
    """One run, with its output as the result and the whole process's memory."""
    wall, before = time.perf_counter(), os.times()
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
        _resident_sizes(process.pid) as sizes,
    ):
        output, _ = process.communicate()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    after = os.times()
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    return Timing(output, Seconds(time.perf_counter() - wall, cpu), None, max(sizes))
