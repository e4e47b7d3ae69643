"""The law of the units that are seen, and how selection tilts the weights of a prior.

The seen units of a prior with weights w are a mixture of the components' conditional laws, with
weights proportional to w · P(seen).
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxeb.kernels.quadrature import weigh
from jaxeb.kernels.staging.compiling import LIGHT_ENTRIES, quick_jit
from jaxeb.models import marginal
from jaxeb.models.likelihood import likelihood_type
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample

# A component that is never seen counts as this much rarer, in log units, than any other.
_NEVER = 30.0


def log_marginal(sample: Sample, priors: PriorClass) -> Float[Array, "*shape K"]:
    """The log density (or log probability) of each z under each component, given selection."""
    marginal.require_compatible(sample, priors)
    return _log_marginal(sample.replace(counts=None, clusters=None), priors)


def marginal_cdf(sample: Sample, priors: PriorClass) -> Float[Array, "*shape K"]:
    """P(Z ≤ z) under each component, given selection, for any real or infinite z.

    A component that is never seen has all its mass at infinity.
    """
    marginal.require_compatible(sample, priors)
    return _marginal_cdf(sample.replace(counts=None, clusters=None), priors)


def log_selection(data: Any, priors: PriorClass) -> Float[Array, " K"] | None:
    """The log probability that a unit of each component is seen; None if every unit is.

    `data` is a sample or a summary. The values are finite: a component that is never seen gets one
    so low that a weight too small to show in the data gives it any share of the prior.
    """
    if (data if isinstance(data, Sample) else data.template).selection() is None:
        return None
    return _floored(data.template.replace(noise=data.common_noise()), priors)


def is_seen(data: Any, priors: PriorClass) -> Bool[Array, " K"]:
    """Which components of a selected sample or summary can be seen at all."""
    return log_seen(data.template.replace(noise=data.common_noise()), priors) != -jnp.inf


def _is_large(sample: Sample, priors: PriorClass) -> bool:
    return math.prod(sample.shape) * priors.size > LIGHT_ENTRIES


@functools.partial(quick_jit, heavy=_is_large)
def log_seen(sample: Sample, priors: PriorClass) -> Float[Array, "... K"]:
    """log P(seen) at each noise of a selected sample."""
    total = _log_seen_up_to(sample, priors, jnp.array(jnp.inf))
    return jnp.where(total < jnp.log(likelihood_type(sample).faintest), -jnp.inf, total)


@functools.partial(quick_jit, heavy=_is_large)
def _floored(sample: Sample, priors: PriorClass) -> Array:
    return made_finite(log_seen(sample, priors))


def made_finite(logs: Float[Array, " K"]) -> Float[Array, " K"]:
    """Log probabilities of being seen, with a finite one in place of never."""
    never = logs == -jnp.inf
    return jnp.where(never, jax.lax.stop_gradient(jnp.where(never, 0, logs).min()) - _NEVER, logs)


@functools.partial(quick_jit, heavy=_is_large)
def _log_marginal(sample: Sample, priors: PriorClass) -> Array:
    return _given_seen(marginal.log_density(sample, priors), sample, priors)


@functools.partial(quick_jit, heavy=_is_large)
def _marginal_cdf(sample: Sample, priors: PriorClass) -> Array:
    if sample.selection() is None:
        return marginal.cdf(sample, priors)
    z = jnp.asarray(sample.z, float)
    below = _log_seen_up_to(sample, priors, jnp.floor(z) if sample.discrete else z)
    below = jnp.exp(_given_seen(below, sample, priors))
    return jnp.where((below > 1) | (z == jnp.inf)[..., None], 1.0, below)


def _given_seen(logs: Array, sample: Sample, priors: PriorClass) -> Array:
    if sample.selection() is None:
        return logs
    total = log_seen(sample, priors)
    never = total == -jnp.inf
    return jnp.where(never, -jnp.inf, logs - jnp.where(never, 0.0, total))


def _log_seen_up_to(sample: Sample, priors: PriorClass, z: Array) -> Array:
    """log P(seen, and Z ≤ z)."""
    selection = sample.selection()
    assert selection is not None
    lower, upper = jnp.asarray(selection.lower), jnp.asarray(selection.upper)
    sides = [sample.cuts_around(lower, upper)]
    if selection.absolute:
        lower = jnp.where(lower < 0, 0.0, lower)
        sides = [sample.cuts_around(lower, upper), sample.cuts_around(-upper, -lower)]
        # A count of 0 is on both sides.
        sides[1] = (sides[1][0], jnp.where(sides[1][1] > sides[0][0], sides[0][0], sides[1][1]))
    ndim = max(
        z.ndim,
        lower.ndim,
        upper.ndim,
        *map(jnp.ndim, jax.tree.leaves(sample.plain().replace(z=None))),
    )
    starts, stops = (
        jnp.stack([jnp.array(end, ndmin=ndim) for end in jnp.broadcast_arrays(*ends)])
        for ends in zip(*sides, strict=True)
    )
    logs = marginal.log_between(sample, priors, starts, jnp.where(z < stops, z, stops))
    return weigh(logs, jnp.ones(()), logs).log_integral
