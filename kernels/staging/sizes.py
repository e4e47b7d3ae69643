"""The sizes that arrays are padded to, and that suit a device."""

import math

from .tuning import tuning

_SMALLEST_BATCH = 64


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
    return max(_SMALLEST_BATCH, power_of_two(tuning().chunk_numbers // numbers_per_row))


def factoring_batch(work: int = 1) -> int:
    """How many problems to factor together, if each takes this many multiplications."""
    return min(power_of_two(tuning().factoring_work // work), tuning().factoring_batch)


def block_size(numbers_per_row: int) -> int:
    """How many rows to work on together: few enough for a CPU's cache, or enough to fill a GPU."""
    return power_of_two(tuning().block_numbers // numbers_per_row)
