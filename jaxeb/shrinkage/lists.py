"""What is said of a unit as one of a list: the list's error rate, and a place at its top."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb.kernels.staging.compiling import LIGHT_ENTRIES, quick_jit
from jaxeb.kernels.staging.tracing import Numbers, namespace

Column = Float[Numbers, " rows"]


def running_means(rates: Column, counts: Column | None) -> Column:
    """The mean rate of all units whose own is no larger. Equal rates get equal values."""
    if not isinstance(rates, np.ndarray):
        return _running_means(rates, counts)
    # Their bits have the same order, and one NaN would make a sort of floats far slower.
    order = np.argsort(np.abs(rates).view(np.uint64))
    rates = rates[order]
    if counts is None:
        means = np.cumsum(rates)
        means /= np.arange(1, rates.size + 1, dtype=np.min_scalar_type(rates.size))
    else:
        seen = np.cumsum(weights := counts[order])
        means = np.divide(np.cumsum(weights * rates), seen, out=rates.copy(), where=seen > 0)
    tied = np.flatnonzero(rates[:-1] == rates[1:])
    means[tied] = means[np.searchsorted(rates, rates[tied], "right") - 1]
    np.put(rates, order, means)
    return rates


@functools.partial(quick_jit, heavy=lambda rates, _: rates.size > LIGHT_ENTRIES)
def _running_means(rates: Array, counts: Column | None) -> Array:
    # The bits of such numbers are in their order, with NaN last, and have a far faster sort.
    bits = jax.lax.bitcast_convert_type(jnp.abs(jax.lax.stop_gradient(rates)), jnp.uint64)
    places = jnp.arange(rates.size, dtype=jnp.uint32)
    bits, order = jax.lax.sort_key_val(bits, places, is_stable=False)
    ordered = jnp.nan_to_num(rates[order])
    weights = jnp.ones(rates.size) if counts is None else jnp.asarray(counts, float)[order]
    seen = places + 1.0 if counts is None else weights.cumsum()
    means = jnp.where(
        seen > 0, (weights * ordered).cumsum() / jnp.where(seen > 0, seen, 1), ordered
    )
    is_last = jnp.append(bits[:-1] != bits[1:], True)
    last = jax.lax.cummin(jnp.where(is_last, places, places[-1]), reverse=True)
    found = jnp.zeros_like(rates).at[order].set(means[last], unique_indices=True)
    return jnp.where(jnp.isnan(rates), rates, found)


def times_in_top(draws: Float[Numbers, "rows draws"], k: int) -> Column:
    """In how many of the draws each row is among the k largest. Ties share the last places."""
    xp = namespace(draws)
    draws = xp.where(xp.isnan(draws), -np.inf, draws)
    bar = xp.partition(draws, len(draws) - k, axis=0)[-k]
    above, tied = draws > bar, draws == bar
    return above.sum(1) + tied @ ((k - above.sum(0)) / tied.sum(0))
