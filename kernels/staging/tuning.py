"""Every choice that depends on the kind of device."""

import contextlib
from typing import NamedTuple

import jax

from .devices import on_cpu


class Tuning(NamedTuple):
    """No field can make a bound wrong: each changes only how the work is arranged."""

    first_order_batch: int
    """The most problems that `Projected` iterates together."""
    factoring_batch: int
    """The most problems that `Newton` factors together."""
    factoring_work: int
    """The most multiplications in one such batch. It waits for its slowest member."""
    members: int
    """The most problems of different data sets to solve together, under `vmap`."""
    chunk_numbers: int
    """How many numbers the targets that are solved together may hold."""
    block_numbers: int
    """How many numbers one block of row-by-row work may hold."""
    workers: int
    """The most compiled calls to run side by side."""
    host_rows: int
    """The most rows of a device's array that are fetched to be read on the host."""


CPU = Tuning(16, 8, 4_000_000, 1, 1 << 25, 1 << 17, 8, 1 << 21)
ACCELERATOR = Tuning(4096, 1024, 1 << 40, 1024, 1 << 28, 1 << 27, 1, 1 << 17)

# JAX traces again when this changes.
_chosen = jax.make_user_context(None)


def tuning() -> Tuning:
    """That of `tuned_as`, or else the default device's."""
    return _chosen.value or (CPU if on_cpu() else ACCELERATOR)


def tuned_as(chosen: Tuning) -> contextlib.AbstractContextManager:
    """Arrange work this way on whatever device, as in `with tuned_as(ACCELERATOR):`."""
    return contextlib.nullcontext() if chosen == tuning() else _chosen(chosen)
