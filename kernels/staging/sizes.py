"""The sizes that arrays are padded to, and that suit a device."""

import math

from .devices import on_cpu

_SMALLEST_BATCH = 64
_NUMBERS_ON_CPUS = 1 << 25
_NUMBERS_ON_ACCELERATORS = 1 << 28
_BATCH_WORK = 4_000_000


def rounded_up(count: int, least: int = 1, parts: int = 1) -> int:
    """One of few sizes: a multiple of `least`, and of a power of 2 above `count` / `parts`."""
    step = max(least, 1 << (max(count - 1, 0) // parts).bit_length())
    return step * max(math.ceil(count / step), 1)


def power_of_two(most: int) -> int:
    """The largest that is at most `most`, or 1."""
    return 1 << max(most, 1).bit_length() - 1


def padded_size(count: int) -> int:
    """For a batch of targets."""
    return 1 if count == 1 else rounded_up(count, _SMALLEST_BATCH)


def chunk_size(numbers_per_row: int) -> int:
    """How many targets to hold in memory together."""
    budget = _NUMBERS_ON_CPUS if on_cpu() else _NUMBERS_ON_ACCELERATORS
    return max(_SMALLEST_BATCH, power_of_two(budget // numbers_per_row))


def factoring_batch(work: int = 1) -> int:
    """How many problems to factor together, if each takes this many multiplications."""
    if not on_cpu():
        return 1024
    # A batch shares the cost of each call, but waits for its slowest member and outgrows the cache.
    return min(power_of_two(_BATCH_WORK // work), 8)
