"""The scale of μ on which a family's noise is even, where grids are laid out."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample


class StableScale(NamedTuple):
    """A transform of μ under which a family's noise no longer depends on μ."""

    estimate: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """μ, from one unit's z and noise."""
    forward: Callable[[np.ndarray], np.ndarray]
    backward: Callable[[np.ndarray], np.ndarray]
    spread: Callable[[np.ndarray], np.ndarray]
    """The standard deviation on the stable scale, from the noise."""
    smooth: Callable[[np.ndarray, np.ndarray], PriorClass]
    """Densities with the given modes in μ, and the given widths on the stable scale."""
    takes_jax: bool = False
    """Whether `estimate`, `forward` and `spread` work on traced arrays too."""


@functools.singledispatch
def stable_scale(sample: Sample) -> StableScale:
    """Register a new family here to give it a default class."""
    raise ValueError(f"{type(sample).__name__} has no default prior class: pass one as `priors`.")


def coordinates(rows: Any, noise: Any) -> tuple[Numbers, Numbers]:
    """The rows' estimates on their family's stable scale, and the spread of `noise` there."""
    rows = rows.plain()
    if stable_scale.dispatch(type(rows)) is not stable_scale.__wrapped__:  # type: ignore[attr-defined]
        scale = stable_scale(rows)
        if scale.takes_jax or namespace(rows) is np:
            return scale.forward(scale.estimate(rows.z, rows.noise)), scale.spread(noise)
    return rows.z, noise
