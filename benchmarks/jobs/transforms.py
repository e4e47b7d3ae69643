"""What a caller's own transforms cost."""

import functools
import warnings

import jax
import numpy as np

import jaxeb as eb
from benchmarks import inputs
from benchmarks.table import Table, at_most, certified, ends_of, same_ends
from benchmarks.timing import timed


def _analysis(tol: float = 1e-4) -> eb.Analysis:
    return eb.prepare(eb.NormalSample(inputs.prostate()), inputs.location_class(), tol=tol)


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


def data_sets(table: Table) -> None:
    """A caller's vmap over 64 simulated data sets, against a loop of eager calls."""
    data = inputs.simulated(64 * 2000)[0].reshape(64, -1)
    priors = eb.NormalLocationMixtures(np.linspace(-5, 5, 61), scale=0.25)

    def interval(z: jax.Array, rank: int | None = None) -> jax.Array:
        found = eb.confint(inputs.mean_at(2.0), eb.NormalSample(z), priors, rank=rank)
        return jax.numpy.stack([found.lower, found.upper])

    loop = timed(lambda: np.array([interval(z) for z in data]))
    table.add("AMARI at one z, 64 data sets of 2,000, in a loop", loop)
    for rank in (None, 28):
        each = jax.jit(jax.vmap(functools.partial(interval, rank=rank)))
        mapped = timed(functools.partial(each, data))
        check = same_ends(loop.result, np.asarray(mapped.result), 0.01)
        table.add(f"`jit(vmap(...))`, `rank={rank}`", mapped, check)


def gradient(table: Table) -> None:
    """The gradient of 201 AMARI upper ends in z, against the forward call."""
    analysis, z = _analysis(), np.linspace(-3, 3, 201)
    ends = jax.jit(lambda analysis, z: _intervals(analysis, z).upper)
    forward = timed(lambda: ends(analysis, z))
    table.add("AMARI, prostate, 201 z, under `jit`", forward)
    slopes = jax.jit(jax.grad(lambda z, analysis: ends(analysis, z).sum()))
    backward = timed(lambda: slopes(z, analysis))
    warnings.filterwarnings("ignore", ".* are LOOSE")
    exact = _analysis(tol=1e-8)
    fine, coarse = (
        (_intervals(exact, z + step).upper - _intervals(exact, z - step).upper) / (2 * step)
        for step in (1e-5, 1e-4)
    )
    # A kink within the step, or rounding, spoils a difference. Two steps then disagree.
    is_known = np.abs(fine / coarse - 1) < 0.002
    missed = np.mean(np.abs(backward.result / fine - 1)[is_known] > 0.005)
    name = f"of {is_known.sum()} sure differences, the share missed by 0.5% is"
    table.add("`jit(grad(...))`", backward, at_most(missed, 0.01, name))


def data_gradient(table: Table) -> None:
    """The gradient of an AMARI lower end in a million observations, against the forward call."""
    z = jax.numpy.asarray(inputs.simulated(10**6)[0])
    priors = eb.default_priors(eb.NormalSample(z))

    def lower(z: jax.Array) -> jax.Array:
        return eb.confint(inputs.mean_at(2.0), eb.NormalSample(z), priors).lower

    end, with_slopes = jax.jit(lower), jax.jit(jax.value_and_grad(lower))
    forward = timed(lambda: end(z))
    table.add("AMARI, n = 1e6, one z, under `jit`", forward)
    backward = timed(lambda: with_slopes(z))

    def error(step: jax.Array) -> float:
        change = (with_slopes(z + step)[0] - with_slopes(z - step)[0]) / 2
        return abs(backward.result[1] @ step / change - 1)

    check = at_most(error(1e-5 * z), 1e-3, "error from differences of a stretch")
    # A longer step meets kinks, and at this one the solver's rounding is about 1e-3 of the change.
    shuffled = error(1e-6 * z * np.random.default_rng(0).normal(1, 1, z.size))
    table.add("`jit(grad(...))` in the data", backward, check, f"of a random step {shuffled:.1e}")
