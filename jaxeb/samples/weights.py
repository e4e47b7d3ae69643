"""Survey weights given as `counts`: they say what share a unit has, and not how many there are."""

import math
from typing import Any

import jax
import numpy as np

from jaxeb.core.arrays import known_in_place
from jaxeb.core.checks import warn
from jaxeb.kernels.staging.tracing import Numbers, concrete, namespace
from jaxeb.samples.base import Sample

# Counts this near to whole numbers, on average, are a table that was nudged.
_NUDGE = 0.02
# This few rows are taken for a table, whatever their values.
_FEW_ROWS = 16
_MOST_GROUPS, _ROWS_IN_A_GROUP = 10, 250


def in_effective_units(data: Any, whole_sample: bool = True) -> Any:
    """A sample whose survey weights add up to its effective size. Anything else is left as it is.

    Call this from the public function that the user called, before the precision of `data` counts.
    """
    if not isinstance(data, Sample) or data.counts is None:
        return data
    effect = design_effect(data)
    if (known := concrete(effect)) is not None:
        if not abs(known - 1) > 1e-9:
            return data
        cause = "counts are not whole numbers and the rows are no table, so they are survey weights"
        if not whole_sample:
            raise ValueError(
                f"The {cause}. Their effective sample size cannot be had chunk by chunk: pass all "
                "the rows as one sample."
            )
        if (counts := known_in_place(data.counts)) is not None:
            units = float(namespace(counts).nansum(_flat(counts, data.shape))) / known
            warn(f"The {cause}. They were scaled to an effective sample size of {units:,.0f}.")
    return data.replace(counts=data.counts / effect)


def design_effect(data: Sample) -> Numbers | float:
    """How many times its mean the variance of a weighted count is; 1 for a table.

    It is Kish's Σw² / Σw in the range of z where that is largest, since weights may go with z.
    """
    rows = math.prod(data.shape)
    if data.counts is None or data.counts.dtype.kind != "f" or data.z.size < max(rows, _FEW_ROWS):
        return 1.0
    z, noise, counts = (_flat(x, data.shape) for x in (data.z, data.noise, data.counts))
    xp = namespace(z, noise, counts)
    weights = xp.where(xp.isnan(z) | xp.isnan(noise), 0.0, counts)
    is_whole = abs(weights - xp.round(weights)).sum() <= _NUDGE * xp.minimum(rows, weights.sum())
    if concrete(is_whole) or concrete(is_grid := _is_grid(z, noise)):
        return 1.0
    groups = np.clip(rows // _ROWS_IN_A_GROUP, 1, _MOST_GROUPS)
    # Ties go in one group, or the order of the rows would matter.
    ordered = namespace(z).sort(z)
    group = namespace(z).searchsorted(ordered[np.arange(1, groups) * rows // groups], z)
    sums, squares = (_totals(group, weights**power, groups) for power in (1, 2))
    effect = (squares / xp.where(sums > 0, sums, 1)).max()
    return xp.where(is_whole | is_grid | ~(effect > 0), 1.0, effect)


def _is_grid(z: Numbers, noise: Numbers) -> Numbers:
    """Whether the z of each noise are spaced smoothly, as in a table and unlike in single units."""
    xp = namespace(z, noise)
    order = xp.lexsort((z, noise))
    z, noise = xp.asarray(z)[order], xp.asarray(noise)[order]
    gaps = xp.where(noise[1:] == noise[:-1], xp.diff(z), 0)
    # By chance, one gap in twenty is this like the next.
    return xp.mean(abs(xp.diff(gaps)) < 0.1 * gaps[1:]) > 0.3


def _totals(group: Numbers, values: Numbers, groups: int) -> Numbers:
    if namespace(group, values) is np:
        return np.bincount(group, values, groups)
    return jax.ops.segment_sum(values, group, groups)


def _flat(array: Numbers, shape: tuple[int, ...]) -> Numbers:
    if not isinstance(array, jax.core.Tracer) and (known := known_in_place(array)) is not None:
        array = known
    xp = namespace(array)
    return xp.broadcast_to(xp.asarray(array, float), shape).reshape(-1)
