"""Narrow ranges of z and of noise, within which one row can stand for its neighbours."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.models.scales import coordinates
from jaxeb.samples import Sample
from jaxeb.samples.placement import on_common_scale

# In standard errors, and in log noise.
_STEP, _LOG_STEP = 0.125, 0.03


def noise_class(noise: Numbers) -> Numbers:
    xp = namespace(noise)
    return xp.round(xp.log(noise) / _LOG_STEP)


def range_keys(rows: Sample, coarsening: float = 1.0) -> Float[Numbers, " rows"]:
    """A key's whole part names the row's range, and the rest is its place there."""
    common, xp = on_common_scale(rows), namespace(rows)
    level = noise_class(common.noise) // coarsening
    value, spread = coordinates(common, xp.exp(_LOG_STEP * coarsening * level))
    place = value / (_STEP * coarsening * spread)
    return xp.floor(place) * 4095 + level % 4096 + place


def numbered(keys: Float[Numbers, " rows"], counts: Array, size: int) -> Int[Array, " rows"]:
    """Each row's number among at most `size` ranges, evenly picked; or `size` if it has none."""
    ranges = jnp.where((counts > 0) & jnp.isfinite(keys), jnp.floor(keys), np.inf)
    ordered = jnp.sort(ranges, stable=False)
    seen = jnp.cumsum((ordered > jnp.append(-np.inf, ordered[:-1])) & (ordered < np.inf))
    ranks = 1 + jnp.arange(size) * jnp.maximum(seen[-1], size) // size
    kept = jnp.append(ordered, np.inf)[jnp.searchsorted(seen, ranks)]
    number = jnp.searchsorted(kept, ranges)
    return jnp.where((kept[number] == ranges) & (ranges < np.inf), number, size)
