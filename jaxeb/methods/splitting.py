"""Two random halves of the units, from their counts alone."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb.core.checks import require
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, concrete, is_traced, namespace
from jaxeb.summary import Cells, Summary

_FEWEST_IN_A_HALF = 2


def require_whole(counts: Numbers | None) -> Numbers | np.bool_:
    """Raise if counts are known not to be whole numbers, and say whether they are."""
    if counts is None:
        return np.True_
    is_whole = counts == namespace(counts).round(counts)
    require(is_whole, counts, "counts", "be whole numbers for the sample to be split")
    return is_whole.all()


def halves(cells: Cells, key: Array, summary: Summary | None) -> tuple[Cells, Cells, Array]:
    """The cells of the units on either side of a fair coin, and whether they could be split.

    A cluster stays whole.
    """
    whole = require_whole(cells.counts if summary is None else summary.tally.counts)
    if is_traced(cells.counts):
        message = "Cannot differentiate in the counts when the sample is split."
        cells = dataclasses.replace(cells, counts=refuse_derivative(cells.counts, message))
    first, second, smaller = _thinned(cells, key)
    if (known := concrete(smaller)) is not None and known < _FEWEST_IN_A_HALF:
        raise ValueError(f"There are too few units to split the sample: one half has {known:.0f}.")
    return first, second, (smaller >= _FEWEST_IN_A_HALF) & whole


@quick_jit
def _thinned(cells: Cells, key: Array) -> tuple[Cells, Cells, Array]:
    if cells.clusters is None:
        counts = jax.lax.stop_gradient(cells.counts)
        heads = jax.random.binomial(key, jnp.round(counts), 0.5)
        sides: list = [(heads, None), (counts - heads, None)]
    else:
        sides = [(own.counts.sum(2), own) for own in cells.clusters.halves(key)]
    first, second = (
        dataclasses.replace(part(cells, own.sum(1)), counts=own, clusters=clusters, sums=None)
        for own, clusters in sides
    )
    return first, second, jnp.minimum(first.n, second.n)


@quick_jit
def part(cells: Cells, sizes: Float[Array, " strata"]) -> Cells:
    """The expected cells of a random part of the units, with these sizes of the noise strata.

    Those sizes say nothing of the prior. Given them, the part is a simple random sample of each
    stratum, so the variance within strata and the confidence sets hold as they do for all units.
    """
    units = jax.lax.stop_gradient(cells.counts).sum(1)
    kept = (sizes / jnp.where(units > 0, units, 1))[:, None]
    scale = kept * units.sum() / jnp.maximum(sizes.sum(), 1)
    return dataclasses.replace(
        cells,
        counts=kept * cells.counts,
        probabilities=scale[..., None] * cells.probabilities,
        cut_errors=scale * cells.cut_errors,
        sums=None if cells.sums is None else kept * cells.sums,
    )
