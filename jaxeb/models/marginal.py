"""The law of Z under each component of a class, at each unit of a sample, before any selection."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxeb.core.checks import require, require_x64
from jaxeb.kernels.quadrature import weigh
from jaxeb.kernels.staging.blocks import map_rows
from jaxeb.kernels.staging.sizes import block_size
from jaxeb.kernels.staging.tracing import concrete
from jaxeb.models.base import ComponentPair, pair_of
from jaxeb.models.likelihood import RangeEvent, as_columns, likelihood_at, observation_of
from jaxeb.priors import PriorClass
from jaxeb.priors.combined import symmetrised
from jaxeb.samples import Sample
from jaxeb.samples.placement import Placement

_ENTRIES_PER_BLOCK, _NUMBERS_PER_ENTRY = 1 << 15, 32


def require_compatible(sample: Sample, priors: PriorClass) -> None:
    """Refuse a class that reaches outside the family's parameter range.

    A traced grid cannot be checked: there `is_compatible` is false, and the marginals are NaN.
    """
    require_x64()
    if not isinstance(priors, PriorClass):
        raise ValueError(f"priors must be a prior class; got {type(priors).__name__}.")
    low, high = sample.parameter_range
    family = type(sample.plain()).__name__
    subject = f"{type(priors).__name__} cannot describe a {family}: its support"
    rule = f"lie in [{low:g}, {high:g}], as a {sample.parameter_name} does"
    for end in priors.extent():
        if (known := concrete(end)) is not None:
            require(~((known < low) | (known > high)), known, subject, rule)


def is_compatible(sample: Sample, priors: PriorClass) -> Bool[Array, ""]:
    (low, high), (lower, upper) = sample.parameter_range, priors.extent()
    return jnp.all(lower >= low) & jnp.all(upper <= high) & priors.is_valid()


def pair(sample: Sample, priors: PriorClass) -> ComponentPair:
    """The model for a class that is split already. Results broadcast to (*sample.shape, K)."""
    laws = priors.components()
    if isinstance(sample.covariates, Placement):
        shift, scale = as_columns(sample.covariates.columns, len(sample.shape))
        laws = laws.odds_scaled(scale) if sample.whole_noise else laws.moved(shift, scale)
    return pair_of(observation_of(sample), laws)


def rows_per_block(priors: PriorClass) -> int:
    return max(_ENTRIES_PER_BLOCK // priors.size, block_size(_NUMBERS_PER_ENTRY * priors.size))


def log_density(sample: Sample, priors: PriorClass) -> Float[Array, "*shape K"]:
    """Of each z, or the log probability of its range if it is censored."""
    return _log_means(
        lambda rows, pieces: pair(rows, pieces).log_marginal(), sample, sample, priors
    )


def log_between(sample: Sample, priors: PriorClass, lower: Any, upper: Any) -> Array:
    """log P(lower < Z ≤ upper) at the sample's noise, accurate however small it is."""

    def of_rows(rows: Any, pieces: PriorClass) -> Array:
        units, ends = rows
        event = RangeEvent(likelihood_at(units), *as_columns(ends, len(units.shape)))
        return pair_of(event, pieces.components()).log_marginal()

    if sample.folded:
        lower, upper = (jnp.where(end < 0, 0.0, end) for end in (lower, upper))
    plain = sample.plain().replace(z=jnp.zeros(jnp.broadcast_shapes(lower.shape, upper.shape)))
    return _log_means(of_rows, (plain, (lower, upper)), sample, priors)


def cdf(sample: Sample, priors: PriorClass) -> Float[Array, "*shape K"]:
    """P(Z ≤ z), for any real or infinite z."""

    def of_rows(rows: Sample, pieces: PriorClass) -> Array:
        given = likelihood_at(rows)
        likelihood, never, always = given.at(jnp.floor(given.z) if rows.discrete else given.z)
        below = pair_of(likelihood, pieces.components()).marginal_cdf()
        below = 2 * below - 1 if rows.folded else below
        return jnp.where(never, 0.0, jnp.where(always, 1.0, below))

    below = _by_pieces(of_rows, sample.plain(), sample, priors).mean(0)
    return jnp.where(below < 0, 0.0, jnp.where(below > 1, 1.0, below))


def _log_means(function: Callable, rows: Any, sample: Sample, priors: PriorClass) -> Array:
    logs = _by_pieces(function, rows, sample, priors)
    mean = logs[0] if len(logs) == 1 else weigh(logs, jnp.array(1 / len(logs)), logs).log_integral
    return mean + math.log(2) if sample.folded else mean


def _by_pieces(
    function: Callable, rows: Any, sample: Sample, priors: PriorClass
) -> Float[Array, "pieces *shape K"]:
    """`function` of some rows and the split class, in blocks; by the pieces of each component.

    |Z| has twice the density that Z has on the positive side under the symmetrised prior.
    """
    pieces, index = (symmetrised(priors) if sample.folded else priors).split()
    shape = np.broadcast_shapes(*map(np.shape, jax.tree.leaves(rows)))
    if math.prod(shape) <= rows_per_block(pieces):
        values = jnp.broadcast_to(function(rows, pieces), (*shape, pieces.size))
    else:
        shared, own = eqx.partition(rows, lambda leaf: leaf.ndim == 0)
        own = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape).ravel(), own)
        values = map_rows(
            lambda block: function(eqx.combine(block, shared), pieces), own, rows_per_block(pieces)
        ).reshape(*shape, pieces.size)
    return by_component(jnp.where(is_compatible(sample, priors), values, np.nan), index)


def by_component(values: Array, index: np.ndarray) -> Float[Array, "pieces ... K"]:
    """Values for a split class, with the pieces of each component along a new first axis."""
    return values[None] if len(index) == 1 else jnp.moveaxis(values[..., index], -2, 0)
