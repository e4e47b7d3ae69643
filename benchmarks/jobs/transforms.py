"""What a caller's own transforms cost."""

import jax
import numpy as np

import jaxeb as eb
from benchmarks import inputs
from benchmarks.table import Table, at_most, certified, ends_of, same_ends
from benchmarks.timing import timed


def _analysis() -> eb.Analysis:
    return eb.prepare(eb.NormalSample(inputs.prostate()), inputs.location_class())


def _intervals(analysis: eb.Analysis, z: jax.Array) -> eb.ConfidenceInterval:
    return analysis.confint(inputs.mean_at(z))


def vmap(table: Table) -> None:
    """A caller's vmap over 4,000 z, against the batched call."""
    analysis, z = _analysis(), np.linspace(-3, 3, 4000)
    batched = timed(lambda: _intervals(analysis, z))
    table.add("AMARI, prostate, 4,000 z in one call", batched, certified(batched.result))
    each = jax.jit(jax.vmap(_intervals, in_axes=(None, 0)))
    mapped = timed(lambda: each(analysis, z))
    check = same_ends(ends_of(batched.result), ends_of(mapped.result), 0.01)
    table.add("`jit(vmap(...))`", mapped, certified(mapped.result), check)


def gradient(table: Table) -> None:
    """The gradient of 201 AMARI upper ends in z, against the forward call."""
    analysis, z = _analysis(), np.linspace(-3, 3, 201)
    ends = jax.jit(lambda analysis, z: _intervals(analysis, z).upper)
    forward = timed(lambda: ends(analysis, z))
    table.add("AMARI, prostate, 201 z, under `jit`", forward)
    slopes = jax.jit(jax.grad(lambda z, analysis: ends(analysis, z).sum()))
    backward = timed(lambda: slopes(z, analysis))
    # So few targets are solved exactly enough to take differences.
    few, step = slice(3, None, 25), 1e-5
    above, below = (_intervals(analysis, z[few] + shift).upper for shift in (step, -step))
    error = np.median(np.abs(backward.result[few] * 2 * step / (above - below) - 1))
    table.add("`jit(grad(...))`", backward, at_most(error, 0.05, "median error from differences"))
