"""From the weights that fit the data to a prior, where the data hide a part of it."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.models.marginal import by_component
from jaxeb.models.selection import is_seen, log_selection
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples import Sample

# A fitted weight below this is a solver's round-off, which undoing a selection could blow up.
_ROUND_OFF = 1e-9

Weights = Float[Array, " K"]


def fitted_prior(data: Any, priors: PriorClass, weights: Numbers) -> Prior:
    """The prior under which the seen units of a sample or summary have these mixture weights.

    A component that is never seen gets no weight. Folded data give mirror images equal shares.
    """
    if (selection := log_selection(data, priors)) is not None:
        weights = _before_selection(weights, selection, is_seen(data, priors))
    if (data if isinstance(data, Sample) else data.template).folded:
        weights = _with_random_sign(weights, priors)
    return priors.with_weights(weights)


@quick_jit
def _before_selection(weights: Numbers, selection: Weights, seen: Array) -> Weights:
    kept = seen & ~(weights < _ROUND_OFF)
    rarest = jax.lax.stop_gradient(jnp.where(kept, selection, 0.0).min())
    # The floor keeps the components that explain the data from underflowing.
    weights = jnp.where(kept, weights * jnp.exp(jnp.clip(rarest - selection, -600.0, 1.0)), 0.0)
    return weights / weights.sum()


@quick_jit
def _with_random_sign(weights: Numbers, priors: PriorClass) -> Weights:
    pieces, index = priors.split()
    laws = pieces.components()
    alike = jnp.array(True)
    for feature in (jnp.abs(laws.mean()), jnp.sqrt(laws.variance())):
        own = by_component(jnp.broadcast_to(feature, pieces.size), index).mean(0)
        alike &= jnp.abs(own[:, None] - own) <= priors.slack()
    return alike @ (weights / alike.sum(0))
