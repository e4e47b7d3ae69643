"""From a ratio on a grid of μ to bounds that hold for every μ, between the points and beyond them.

Arrays with an axis of two sides hold the negative of a lower bound, then an upper bound.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

Sides = Float[Array, "*batch 2 points"]
Logs = Float[Array, "*batch points"]

PROBES = 16
_PROBE_STEPS = 4.0 ** np.arange(1, PROBES + 1)
# A point whose weight is below this share of the largest is out of sight.
_LOG_SIGHT = np.log(1e-16)
# Out of sight, an unbounded value is put this many visible ranges past the visible ones.
_OVERSHOOT = 4.0
# So is a value this many spans of the likeliest ones past them, which would blunt the solvers.
_LOG_LIKELY, _FARTHEST = -5.0, 10.0
# Mixing a gap's ends misses by about the change in value across it, times an eighth of the change
# in log weight. The slack is some three times that, until at this change it is all of the change
# in value over two points.
_COARSE = 6.0
_RISE = 0.01
# Values are raised by up to this share, where that keeps an end from being lost.
_LIFT = 0.1
_BISECTIONS = 40
_GRID, _ENDS, _INWARD = slice(PROBES, -PROBES), np.array([0, -1]), np.array([1, -1])


class Envelope(NamedTuple):
    """Finite `values` and `log_weights` on the grid, whose ratio bounds the true one.

    That holds while the ratio is short of `edges`. Past them it may be as large as `suprema`.
    """

    values: Sides
    log_weights: Logs
    edges: Float[Array, "*batch 2"]
    suprema: Float[Array, "*batch 2"]


def probed(points: Float[Array, " points"], lowest: float, highest: float) -> Array:
    """Sorted points with `PROBES` more at each end, which go far toward the ends of μ's range."""
    width = jnp.ptp(points) / 16

    def beyond(end: Array, limit: float) -> Array:
        if np.isinf(limit):
            return end + np.sign(limit) * width * _PROBE_STEPS
        return limit + (end - limit) / _PROBE_STEPS

    return jnp.concatenate([beyond(points[0], lowest)[::-1], points, beyond(points[-1], highest)])


def nearby_maximum(values: Array, reach: int) -> Array:
    padded = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(reach, reach)], "edge")
    size = values.shape[-1]
    for start in {*range(2 * reach + 1)} - {reach}:
        values = jnp.maximum(values, padded[..., start : start + size])
    return values


def coarseness(log_likelihood: Logs) -> Logs:
    """From 0 where the grid resolves the likelihood, to 1 where a point may be far from its μ."""
    steps = jnp.abs(jnp.diff(jnp.maximum(log_likelihood, -1e300), axis=-1))
    steps = jnp.concatenate([steps[..., :1], steps, steps[..., -1:]], axis=-1)
    steps = jnp.maximum(steps[..., :-1], steps[..., 1:])
    return jnp.minimum(steps / _COARSE, 1)


def is_growing(values: Sides) -> Bool[Array, "*batch 2 2"]:
    """For each side and each end of the probes, whether the values rise there without limit."""
    last, before, earlier = (values[..., _ENDS + steps * _INWARD] for steps in range(3))
    inner = jnp.abs(values[..., _GRID])
    size = jnp.abs(last) + jnp.where(inner < jnp.inf, inner, 0).max(-1, keepdims=True)
    # One rise alone may be a probability's threshold.
    rises = (last - before > 1e-6 * size) & (before > earlier) & (earlier > -jnp.inf)
    return (last == jnp.inf) | rises


def envelope(
    points: Float[Array, " points"], values: Sides, log_weights: Logs, coarse: Logs
) -> Envelope:
    """For `probed` points. `coarse` is for the grid alone, and so is the result."""
    fixed, logs = jax.lax.stop_gradient((values, log_weights))
    top = logs[..., _GRID].max(-1, keepdims=True)
    logs = (logs - top)[..., None, :]
    # Overflow far outside the grid is no reason to refuse a target.
    is_probe = np.ones(len(points), bool)
    is_probe[_GRID] = False
    fixed = jnp.where((is_probe & jnp.isnan(fixed)) | (logs == -jnp.inf), -jnp.inf, fixed)
    growing = is_growing(fixed)
    suprema = jnp.where(growing.any(-1), jnp.inf, fixed.max(-1))
    bounded = suprema[..., None] < jnp.inf

    finite = jnp.where(jnp.isinf(fixed), -jnp.inf, values)[..., _GRID]
    own = jnp.where(finite == -jnp.inf, finite.max(-1, keepdims=True), finite)
    own += coarse[..., None, :] * (jnp.maximum(nearby_maximum(finite, 2), own) - own)
    held = jax.lax.stop_gradient(own)

    def reach(among: Array, spans: float) -> tuple[Array, Array]:
        most = jnp.where(among, held, -jnp.inf).max(-1, keepdims=True)
        return most, most + spans * jnp.maximum(most.sum(-2, keepdims=True), 0)

    is_near = bounded | (held <= reach(logs[..., _GRID] > _LOG_LIKELY, _FARTHEST)[1])
    visible = (logs[..., _GRID] > _LOG_SIGHT) & is_near.all(-2, keepdims=True)
    edges, overshoot = reach(visible, _OVERSHOOT)
    stand_in = jnp.where(bounded, jnp.maximum(suprema[..., None], edges), overshoot)
    # A point out of sight gets the weight that its value would need at the stand-in's.
    excess = jnp.where(held > stand_in, (held - edges) / (stand_in - edges + 1e-300), 1.0)
    raised = jnp.maximum(logs[..., _GRID] + jnp.log(excess), _LOG_SIGHT).max(-2) + top

    # Each outermost point takes the worst of the probes beyond it.
    beyond = jnp.where(growing, stand_in, jnp.minimum(_each_end(fixed), stand_in))
    own = own.at[..., _ENDS].max(beyond)

    bounds = jnp.where(visible, own, stand_in)
    seen = jnp.where(visible[..., 0, :], log_weights[..., _GRID], raised)

    # Under a wide likelihood, weight × value peaks among the probes, which can miss it by a third.
    rising, lasting = _outweighing(points, fixed, logs, growing)
    pulls = logs + jnp.log(2 * jnp.maximum(fixed - edges, 0))
    at_ends = jax.lax.stop_gradient(seen[..., None, _ENDS]) - top[..., None]
    needed = edges + jnp.exp(jnp.minimum(_each_end(pulls) - at_ends, 200.0))
    bounds = bounds.at[..., _ENDS].max(jnp.where(growing & ~lasting & ~rising, needed, -jnp.inf))

    # Mass of any weight cannot raise a ratio all of whose values are at least its own.
    least, outermost = held.min(-1, keepdims=True), jnp.maximum(beyond, held[..., _ENDS])
    matters = outermost > least + _LIFT * jnp.abs(least)
    lifted = jnp.where(rising & ~growing & ~matters, outermost, -jnp.inf)
    lifted = lifted.max(-1, keepdims=True)
    bounds = jnp.where(bounds < lifted, lifted, bounds)
    has_pole = (fixed[..., _GRID] == jnp.inf) & (logs[..., _GRID] > _LOG_SIGHT)
    escapes = (lasting | rising & (growing | matters)).any(-1) | has_pole.any(-1)
    edges = jnp.where(bounded, jnp.inf, edges)[..., 0]
    return Envelope(bounds, seen, jnp.where(escapes, -jnp.inf, edges), suprema)


def _each_end(values: Sides) -> Float[Array, "*batch 2 2"]:
    """The largest at the probes of each end."""
    values = jnp.where(jnp.isnan(values), -jnp.inf, values)
    return jnp.stack([values[..., :PROBES].max(-1), values[..., -PROBES:].max(-1)], axis=-1)


def _outweighing(points: Array, values: Sides, logs: Array, growing: Array) -> tuple[Array, Array]:
    """At which ends the weight still rises, and at which weight × value never stops rising."""
    outermost = _ENDS + PROBES * _INWARD
    at_end, moments = logs[..., outermost], logs + jnp.log(jnp.abs(values))
    rising = (at_end > logs[..., outermost + _INWARD] + _RISE) & (at_end > _LOG_SIGHT)
    lasting = growing & ~(moments[..., _ENDS] <= moments[..., _ENDS + _INWARD] + _RISE)
    is_open = points[outermost] != points[_ENDS]
    return is_open & rising, is_open & lasting & (logs[..., _ENDS] > 10 * _LOG_SIGHT)


def constrained_maximum(
    values: Float[Array, "2 points"],
    log_sizes: Float[Array, " points"],
    is_credit: Array,
    growing: Array,
) -> Float[Array, " 2"]:
    """The largest mean of `values` under any law whose credits outweigh its debits.

    Each point is a credit or a debit, of size e^log_sizes. Every price of a debit gives a bound.
    The points are `probed`: where a law needs the outermost, `growing` values have no bound.
    """
    fixed, logs = jax.lax.stop_gradient((values, log_sizes))
    largest = jnp.where(is_credit, logs, -jnp.inf).max()
    sizes = jnp.where(is_credit, 1, -1) * jnp.exp(jnp.minimum(logs - largest, 500.0))
    unit = jnp.ptp(jnp.where(is_credit, fixed, fixed[:, jnp.argmax(sizes), None])) + 1e-100

    def best(log_price: Array) -> Float[Array, "kinds 2 points"]:
        priced = fixed + unit * jnp.exp(log_price)[:, None] * sizes
        return jnp.where(jnp.stack([is_credit, ~is_credit])[:, None], priced, -jnp.inf)

    def halve(step: Array, log_price: Array) -> Array:
        credit, debit = best(log_price).max(-1)
        return log_price + jnp.where(debit > credit, 32.0, -32.0) * 0.5**step

    priced = best(jax.lax.fori_loop(0, _BISECTIONS, halve, jnp.zeros(2)))
    bound = jnp.where(jnp.isfinite(largest), priced.max((0, 2)), jnp.inf)
    pair = priced.argmax(-1)
    is_last = jnp.stack([pair < 3, pair >= len(logs) - 3], axis=-1).any(0)
    bound = jnp.where((is_last & growing).any(-1), jnp.inf, bound)

    # The best law has two points, and its mean carries the derivative.
    (credit, debit), (log_credit, log_debit) = values[np.arange(2), pair], log_sizes[pair]
    mixes = (debit > credit) & jnp.isfinite(debit - credit + log_credit - log_debit)
    share = jax.nn.sigmoid(jnp.where(mixes, log_credit - log_debit, 0))
    mean = credit + share * jnp.where(mixes, debit - credit, 0)
    mean = jnp.where(jnp.isfinite(mean), mean, 0)
    return jnp.where(jnp.isnan(bound), jnp.inf, bound) + (mean - jax.lax.stop_gradient(mean))
