"""Maximum-likelihood mixture weights when each unit had its own chance of being seen.

A seen unit's likelihood is (likelihood · w) / (chances · w), which is not concave in w. But the
second logarithm lies below its tangent, and with the tangent in its place this is a plain mixture
fit. So the fit is repeated, which never lowers the likelihood (Turnbull 1976; Vardi 1985).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float

from .npmle import DEFAULT_TOL, mixture_weights

Weights = Float[Array, " K"]

_MOST_ROUNDS = 60
_TINY = 1e-280
# The gap is n times the logarithm of a ratio of means, which rounding blurs by this much.
ROUNDING = 1e-11


class SeenUnits(NamedTuple):
    """Seen outcomes, and the groups of units that have the same chances. Rows may be rescaled."""

    likelihood: Float[Array, "outcomes K"]
    counts: Float[Array, " outcomes"]
    chances: Float[Array, "groups K"]
    sizes: Float[Array, " groups"]

    def pulls(self, weights: Weights) -> tuple[Weights, Weights]:
        """The slopes in the weights of the two halves of the mean log-likelihood."""
        first, second = (
            (units / jnp.where(units > 0, table @ weights, 1.0)) @ table / units.sum()
            for table, units in (self[:2], self[2:])
        )
        return first, second

    def log_likelihood(self, weights: Weights) -> Float[Array, ""]:
        first, second = (
            units @ jnp.log(jnp.where(units > 0, table @ weights, 1.0))
            for table, units in (self[:2], self[2:])
        )
        return first - second


def truncated_weights(data: SeenUnits) -> tuple[Weights, Float[Array, ""]]:
    """The weights up to a factor, with first derivatives; and the gain that one more fit can make.

    That gain is a gap only near these weights, since the likelihood may have other peaks.
    """
    weights, gap, inverse = _solve(lax.stop_gradient(data))
    slope = weights * jnp.subtract(*data.pulls(weights))
    # One Newton step of length 0 carries the derivative of the maximum.
    return weights * (1 + inverse @ (slope - lax.stop_gradient(slope))), gap


class _Round(NamedTuple):
    weights: Weights
    log_tangent: Weights
    log_likelihood: Float[Array, ""]
    gap: Float[Array, ""]


@sequential_vmap
def _solve(data: SeenUnits) -> tuple[Weights, Array, Float[Array, "K K"]]:
    n = data.counts.sum()
    allowed = jnp.maximum(DEFAULT_TOL, ROUNDING * n) / 2

    def refit(log_tangent: Weights, _: None = None) -> tuple[Weights, _Round]:
        tangent = jnp.exp(jnp.clip(log_tangent, -300, 300))
        weights = mixture_weights(data.likelihood / tangent, data.counts, allowed / 4).weights
        weights /= tangent
        gain, loss = data.pulls(weights)
        gap = n * jnp.log(jnp.max(gain / (loss + _TINY)))
        found = _Round(weights, jnp.log(loss + _TINY), data.log_likelihood(weights), gap)
        return found.log_tangent, found

    def step(state: tuple[_Round, Array]) -> tuple[_Round, Array]:
        """Varadhan and Roland's (2008) extrapolation from two fits, if it does no worse."""
        start = state[0].log_tangent

        def fit(carry: tuple[Weights, Weights], index: Array) -> tuple[tuple, _Round]:
            first, second = carry[0] - start, carry[1] - 2 * carry[0] + start
            share = jnp.exp(start) * state[0].weights + 1e-6
            length = jnp.sqrt(share @ first**2 / (share @ second**2 + _TINY)).clip(1, 1e3)
            far = start + 2 * length * first + length**2 * second
            tangent, found = refit(jnp.where(index < 2, carry[1], far))
            return (carry[1], tangent), found

        rounds = lax.scan(fit, (start, start), jnp.arange(3))[1]
        best = 1 + (rounds.log_likelihood[2] >= rounds.log_likelihood[1] - 1e-13 * n)
        return jax.tree.map(lambda leaf: leaf[best], rounds), state[1] + 1

    flat = jnp.ones(data.likelihood.shape[1]) / data.likelihood.shape[1]
    first = _Round(flat, jnp.log(data.pulls(flat)[1] + _TINY), jnp.zeros(()), jnp.array(jnp.inf))
    end, _ = lax.while_loop(
        lambda state: (state[0].gap > allowed) & (state[1] < _MOST_ROUNDS),
        step,
        (first, jnp.array(0)),
    )
    return end.weights, jnp.maximum(end.gap, 0), _inverse_hessian(data, end.weights)


def _inverse_hessian(data: SeenUnits, weights: Weights) -> Float[Array, "K K"]:
    """For relative changes of the weights on the support, of which the common one is pinned."""
    halves = []
    for table, units in data[:2], data[2:]:
        shares = table * weights / jnp.where(units > 0, table @ weights, 1.0)[:, None]
        halves.append((shares.T * units) @ shares / units.sum())
    share = halves[1].sum(1)
    on_support = (share > 1e-9) & (share > 1e-9)[:, None]
    hessian = halves[0] - halves[1] + jnp.outer(share, share) + jnp.diag(1e-12 * share)
    inverse = jnp.linalg.inv(jnp.where(on_support, hessian, jnp.eye(len(share))))
    return jnp.where(on_support & jnp.isfinite(inverse), inverse, 0.0)
