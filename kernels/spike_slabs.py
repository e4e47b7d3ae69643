"""Posteriors of a normal mean under a spike at 0 plus normal slabs, for many rows at once.

Components run along the first axis, so that every operation is vectorised over the rows. All
summaries have derivatives, so `where` stands for `abs` and `maximum`, whose kinks would not cancel.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float

from . import logspace
from .logspace import TINY
from .special import LOG_ROOT_TWO_PI, normal_cdf

Rows = Float[Array, " rows"]
Table = Float[Array, "slabs rows"]

_MOST_STEPS = 200
# Halley's method cubes the error, so the step that follows this one would be below 1e-8.
_LAST_STEP = 2e-3


class SpikeSlabs(NamedTuple):
    """Weights that sum to 1. Every scale is positive. A last axis of length 1 serves all rows."""

    spike: Rows
    weights: Table
    locations: Table
    scales: Table


class Scores(NamedTuple):
    """With a threshold c, `beyond` is P(|μ| > |c|), `above` P(μ > c) and `loss` E max(c − μ, 0)."""

    mean: Rows
    sd: Rows
    lower: Rows
    upper: Rows
    lfsr: Rows
    lfdr: Rows
    beyond: Rows
    above: Rows
    loss: Rows
    log_marginal: Rows


def scores(prior: SpikeSlabs, z: Rows, se: Rows, tail: ArrayLike, threshold: ArrayLike) -> Scores:
    """Summaries of each posterior. `tail` is the mass left out at each end of the interval."""
    missing, exact = jnp.isnan(z + se), se == 0
    (spike, weights, locations, scales), log_marginal = posterior(prior, z, se)
    mean = (weights * locations).sum(0)
    variance = spike * mean**2 + (weights * (scales**2 + (locations - mean) ** 2)).sum(0)

    def split_at(point: ArrayLike) -> tuple[Rows, Rows, Rows, Rows]:
        """The slabs' masses below and above a point, their density there, and their loss."""
        t = (point - locations) / scales
        far_side = normal_cdf(-(distance := jnp.where(t > 0, t, -t)))
        height = jnp.exp(-0.5 * t**2 - LOG_ROOT_TWO_PI)
        curved = jnp.maximum(height - distance * far_side, 0.0)
        return (
            (weights * jnp.where(t > 0, 1 - far_side, far_side)).sum(0),
            (weights * jnp.where(t > 0, far_side, 1 - far_side)).sum(0),
            (weights * height / scales).sum(0),
            (weights * scales * (jnp.where(t > 0, t, 0.0) + curved)).sum(0),
        )

    negative, positive, density, loss = split_at(0.0)

    def at_zero() -> tuple[Rows, Rows, Rows]:
        # The threshold is 0 here, and gives only the slopes to its right.
        above, below = (mass - threshold * density for mass in (positive, negative))
        return above + below, above, loss + threshold * (negative + spike)

    def at_threshold() -> tuple[Rows, Rows, Rows]:
        (below, above, _, lost), is_up = split_at(threshold), jnp.greater(threshold, 0)
        opposite = normal_cdf(jnp.where(is_up, -1, 1) * (threshold + locations) / scales)
        beyond = jnp.where(is_up, above, below) + (weights * opposite).sum(0)
        return beyond, above + spike * ~is_up, lost + spike * is_up * threshold

    def end(side: Array) -> Rows:
        law = SpikeSlabs(spike, weights, side * locations, scales)
        quantile = _quantile(law, jnp.where(side > 0, negative, positive), tail)
        return jnp.where(quantile == 0, 0.0, side * quantile)

    lower, upper = jax.lax.map(end, jnp.array([1.0, -1.0]))
    beyond, above, lost = jax.lax.cond(threshold == 0, at_zero, at_threshold)
    found = Scores(
        mean,
        logspace.sqrt(variance),
        lower,
        upper,
        jnp.clip(spike + jnp.minimum(negative, positive), TINY, 1.0),
        spike,
        jnp.minimum(beyond, 1.0),
        jnp.minimum(above, 1.0),
        lost,
        log_marginal,
    )
    zero, null = jnp.zeros_like(z), 1.0 * (z == 0)
    chances = 1.0 * (jnp.abs(z) > jnp.abs(threshold)), 1.0 * (z > threshold)
    known = Scores(z, zero, z, z, null, null, *chances, jnp.maximum(threshold - z, 0.0), zero)
    return jax.tree.map(
        lambda a, b: jnp.where(missing, jnp.nan, jnp.where(exact, a, b)), known, found
    )


def posterior(prior: SpikeSlabs, z: Rows, se: Rows) -> tuple[SpikeSlabs, Rows]:
    """Each row's posterior and log marginal; the prior and 0 if it is missing or se is 0 or inf."""
    missing = jnp.isnan(z + se)
    z, se = jnp.where(missing, 0.0, z), jnp.where(missing | (se == 0), jnp.inf, se)
    weights = jnp.vstack([prior.weights, prior.spike])
    locations, scales = (jnp.pad(x, [(0, 1), (0, 0)]) for x in (prior.locations, prior.scales))
    # In units of se, nothing overflows and an infinite se leaves the prior as it is.
    inverse = 1 / se
    kept = 1 / (1 + (scales * inverse) ** 2)
    exponent = jnp.where(weights > 0, -0.5 * kept * ((z - locations) * inverse) ** 2, -jnp.inf)
    top, root = jax.lax.stop_gradient(exponent).max(0), jnp.sqrt(kept)
    masses = weights * root * jnp.exp(exponent - top)
    total = masses.sum(0)
    means = locations + (scales * inverse) ** 2 * kept * (z - locations)
    law = SpikeSlabs(masses[-1] / total, masses[:-1] / total, means[:-1], (scales * root)[:-1])
    log_marginal = top + jnp.log(total * jnp.where(inverse == 0, 1.0, inverse)) - LOG_ROOT_TWO_PI
    return law, jnp.where(inverse == 0, 0.0, log_marginal)


def _quantile(law: SpikeSlabs, negative: Rows, q: ArrayLike) -> Rows:
    """The smallest x with P(μ ≤ x) ≥ q, given P(μ < 0)."""
    on_spike = (negative < q) & (q <= negative + law.spike)
    below = jnp.where(negative < q, q - law.spike, q)

    def miss(x: Rows) -> Rows:
        return (law.weights * normal_cdf((x - law.locations) / law.scales)).sum(0) - below

    def solve(*_: object) -> Rows:
        mass = jnp.where(on_spike, 1.0, law.weights.sum(0))
        goal = ndtri(jnp.where(on_spike, 0.5, below / mass))
        root = _probit_root(law._replace(weights=law.weights / mass), goal, negative < q, on_spike)
        return jnp.where(on_spike, 0.0, root)

    def divided(slope: Callable[[Rows], Rows], change: Rows) -> Rows:
        density = slope(jnp.ones_like(change))
        return change / jnp.where(on_spike | (density == 0), jnp.inf, density)

    return jax.lax.custom_root(miss, jnp.zeros_like(negative), solve, divided)


def _probit_root(slabs: SpikeSlabs, goal: Rows, is_positive: Array, skip: Array) -> Rows:
    """Solve Φ⁻¹(F(x)) = goal, which is nearly linear in x, by Halley steps inside a bracket."""
    _, weights, locations, scales = slabs
    own, inverse = locations + scales * goal, 1 / scales
    mean = (weights * locations).sum(0)
    sd = jnp.sqrt((weights * (scales**2 + (locations - mean) ** 2)).sum(0))
    smallest_step = _LAST_STEP / (weights * inverse).sum(0)

    def step(state: tuple) -> tuple:
        x, low, high, done, count = state
        t = (x - locations) * inverse
        densities = weights * inverse * jnp.exp(-0.5 * t**2)
        probit = ndtri(jnp.minimum((weights * normal_cdf(t)).sum(0), 1.0))
        density, miss = densities.sum(0), probit - goal
        slope = density * jnp.exp(0.5 * probit**2)
        bend = probit * slope - (densities * t * inverse).sum(0) / density
        move = -miss / (slope * jnp.clip(1 - 0.5 * bend * miss / slope, 0.5, 2.0))
        low, high = jnp.where(miss < 0, x, low), jnp.where(miss < 0, high, x)
        close = (jnp.abs(move) <= smallest_step) & (jnp.abs(miss) <= _LAST_STEP)
        # Regular bisections end any cycle between the modes of a posterior.
        trusted = close | ((low < x + move) & (x + move < high) & (count % 8 < 7))
        following = jnp.where(trusted, x + move, 0.5 * (low + high))
        return jnp.where(done, x, following), low, high, done | close | (following == x), count + 1

    # Narrow slabs make a step at 0, across which the search would swing.
    zero = jnp.clip(0.0, low := own.min(0), high := own.max(0))
    low, high = jnp.where(is_positive, zero, low), jnp.where(is_positive, high, zero)
    start = jnp.clip(mean + sd * goal, low, high), low, high, skip, 0
    return jax.lax.while_loop(lambda s: ~s[3].all() & (s[4] < _MOST_STEPS), step, start)[0]
