"""Marginals and posteriors of each component of a class, at each unit of a sample."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxeb.checks import concrete, require, require_x64
from jaxeb.kernels.blocks import map_rows
from jaxeb.models.base import Likelihood, Pair, likelihood_type, pair_of
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample

_ENTRIES_PER_BLOCK = 1 << 15


def log_marginal(sample: Sample, priors: PriorClass) -> Float[Array, "*shape K"]:
    """The log density (or log probability) of each z under each component."""
    require_compatible(sample, priors)
    return _log_marginal(sample.replace(counts=None), priors)


def marginal_cdf(sample: Sample, priors: PriorClass) -> Float[Array, "*shape K"]:
    """P(Z ≤ z) under each component, for any real or infinite z."""
    require_compatible(sample, priors)
    return _marginal_cdf(sample.replace(counts=None), priors)


def require_compatible(sample: Sample, priors: PriorClass) -> None:
    """Refuse a class that reaches outside the family's parameter range.

    A traced grid cannot be checked: there `is_compatible` is false, and the marginals are NaN.
    """
    require_x64()
    if not isinstance(priors, PriorClass):
        raise ValueError(f"priors must be a prior class; got {type(priors).__name__}.")
    low, high = sample.parameter_range
    subject = f"{type(priors).__name__} cannot describe a {type(sample).__name__}: its support"
    rule = f"lie in [{low:g}, {high:g}], as a {sample.parameter_name} does"
    for end in priors.extent():
        if (known := concrete(end)) is not None:
            require(~((known < low) | (known > high)), known, subject, rule)


def is_compatible(sample: Sample, priors: PriorClass) -> Bool[Array, ""]:
    (low, high), (lower, upper) = sample.parameter_range, priors.extent()
    return jnp.all(lower >= low) & jnp.all(upper <= high) & priors.is_valid()


def pair(sample: Sample, priors: PriorClass) -> Pair:
    """The model, whose results broadcast to (*sample.shape, K)."""
    return pair_of(_likelihood(sample), priors.components())


def rows_per_block(priors: PriorClass) -> int:
    return max(1, _ENTRIES_PER_BLOCK // priors.size)


def _likelihood(sample: Sample) -> Likelihood:
    z, noise = (
        jnp.array(x, float, ndmin=len(sample.shape))[..., None] for x in (sample.z, sample.noise)
    )
    return likelihood_type(sample)(z, noise)


@jax.jit
def _log_marginal(sample: Sample, priors: PriorClass) -> Array:
    return _by_blocks(lambda rows: pair(rows, priors).log_marginal(), sample, priors)


@jax.jit
def _marginal_cdf(sample: Sample, priors: PriorClass) -> Array:
    def of_rows(rows: Sample) -> Array:
        given = _likelihood(rows.replace(z=jnp.floor(rows.z)) if rows.discrete else rows)
        never, always = given.certain()
        likelihood = type(given)(jnp.where(never | always, 0.0, given.z), given.noise)
        cdf = pair_of(likelihood, priors.components()).marginal_cdf()
        return jnp.where(never | (cdf < 0), 0.0, jnp.where(always | (cdf > 1), 1.0, cdf))

    return _by_blocks(of_rows, sample, priors)


def _by_blocks(function: Callable[[Sample], Array], sample: Sample, priors: PriorClass) -> Array:
    shape = (*sample.shape, priors.size)
    if math.prod(sample.shape) <= rows_per_block(priors):
        values = function(sample)
    else:
        rows = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, sample.shape).ravel(), sample)
        values = map_rows(function, rows, rows_per_block(priors)).reshape(shape)
    return jnp.where(is_compatible(sample, priors), jnp.broadcast_to(values, shape), np.nan)
