"""Distribution functions averaged over the levels of noise, and the error of that grouping."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeb.models import marginal_cdf
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample
from jaxeb.samples.arrays import Numbers
from jaxeb.summary.layout import Layout
from jaxeb.summary.tally import Tally

_LEVELS_AT_ONCE = 8


class _Levels(NamedTuple):
    """Each level as one or two noise values, with the share of all units that each stands for."""

    noise: Float[Array, "levels nodes"]
    share: Float[Array, "levels nodes"]
    variance: Float[Array, " levels"]
    lowest: Float[Array, " levels"]
    highest: Float[Array, " levels"]


def cumulative_shares(
    template: Sample, layout: Layout, tally: Tally, cuts: Numbers, priors: PriorClass
) -> tuple[Float[Array, "strata cells components"], Float[Array, "strata cuts"]]:
    """The expected share of units in each stratum up to each cut and +inf, and its error bound."""
    levels = _describe(template, tally)
    strata = tally.counts.shape[0]
    stratum, rescale = jnp.asarray(layout.stratum), jnp.asarray(layout.rescale)
    if strata == 1:
        level = jnp.searchsorted(layout.noise_edges, levels.highest, method="compare_all")
        stratum, rescale = jnp.zeros(1, int), rescale[level]
    points = jnp.append(cuts, jnp.inf)
    finite = points < jnp.inf
    thresholds = jnp.broadcast_to(jnp.where(finite, points, 0.0), (rescale.size, points.size))
    if template.discrete:
        thresholds = _largest_count(thresholds, rescale[:, None])

    def cdf(thresholds: Array, noise: Array, share: Array) -> Array:
        at = template.replace(z=thresholds[:, None, :], noise=noise[:, :, None])
        values = jnp.where(finite[:, None], marginal_cdf(at, priors), 1.0)
        return (share[:, :, None, None] * values).sum(1)

    # Around a level's mean the first-order terms cancel, which leaves half the variance.
    widest = template.replace(z=thresholds, noise=levels.highest[:, None])
    bend = widest.cdf_curvature(levels.lowest[:, None]) * levels.variance[:, None] / 2
    errors = levels.share.sum(1, keepdims=True) * jnp.where(finite, jnp.minimum(bend, 1.0), 0.0)
    errors = jax.ops.segment_sum(errors[:, :-1], stratum, strata)
    if strata == 1:
        return cdf(thresholds, levels.noise, levels.share), errors

    occupied = tally.lowest <= tally.highest

    @jax.checkpoint
    def add_block(total: Array, block: Array) -> tuple[Array, None]:
        def add(total: Array) -> Array:
            values = cdf(thresholds[block], levels.noise[block], levels.share[block])
            return total.at[stratum[block]].add(values)

        return jax.lax.cond(occupied[block[0]], add, lambda total: total, total), None

    blocks = jnp.argsort(~occupied).reshape(-1, _LEVELS_AT_ONCE)
    start = jnp.zeros((strata, points.size, priors.size))
    return jax.lax.scan(add_block, start, blocks)[0], errors


def typical_noise(template: Sample, tally: Tally) -> Float[Array, ""]:
    """The geometric mean of the noise, or the mean if it is whole."""
    n, total, _ = jnp.sum(tally.moments, axis=1)
    return total / n if template.whole_noise else jnp.exp(total / n)


def _describe(template: Sample, tally: Tally) -> _Levels:
    units, first, second = tally.moments
    occupied = tally.lowest <= tally.highest
    lowest = jax.lax.stop_gradient(jnp.where(occupied, tally.lowest, 1.0))
    highest = jax.lax.stop_gradient(jnp.where(occupied, tally.highest, 1.0))
    exact = (lowest == highest) | (units == 0)
    share = (units / units.sum())[:, None]
    units = jnp.where(units > 0, units, 1.0)
    mean = first / units
    variance = second / units - mean**2

    if template.whole_noise:
        # Interpolating between the whole numbers on either side is itself exact for two values.
        mean = jnp.where(exact, lowest, mean)
        floor = jnp.clip(jnp.floor(mean), lowest, jnp.maximum(highest - 1, lowest))
        above = mean - floor
        noise = jax.lax.stop_gradient(jnp.stack([floor, floor + 1], axis=1))
        share = share * jnp.stack([1 - above, above], axis=1)
        variance = variance - above * (1 - above)
    else:
        # An exact level keeps its value to the last bit, and takes its derivative from the mean.
        shift = jnp.where(tally.moments[0] > 0, mean - jax.lax.stop_gradient(mean), 0.0)
        noise = jnp.where(exact, lowest * jnp.exp(shift), jnp.exp(mean))[:, None]
    variance = jnp.where(exact, 0.0, jnp.maximum(variance, 0.0))
    return _Levels(noise, share, variance, lowest, highest)


def _largest_count(cuts: Array, rescale: Array) -> Array:
    """The largest whole z with z * rescale ≤ cut, rounded just as the pass over the data did."""
    guess = jnp.floor(cuts / rescale)
    return guess + ((guess + 1) * rescale <= cuts) - (guess * rescale > cuts)
