"""Certified ranges of ratios over a region, and of the smaller of two ratios."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .conic.form import Solution
from .conic.problems import Ratio
from .conic.region import Region
from .conic.sensitivity import moving_maximum
from .conic.solver import select
from .conic.sweep import Search, trivial_solutions

Components = Float[Array, "problems components"]

SIGNS = np.array([-1.0, 1.0])
_MOST_CUTS = 30
_AS_THREE = np.array([0, 0, 1])


class Range(NamedTuple):
    """Lower and upper ends, the priors that come nearest to them, and how near as a share.

    The `witness` of a range, or a blend of several, can be the `guess` for a like one.
    """

    ends: Float[Array, "problems 2"]
    gap: Float[Array, " problems"]
    extremes: Float[Array, "problems 2 components"]
    witness: PyTree


def scaled_weights(region: Region, log_weights: Components) -> Components:
    """A ratio's weights with a mean of 1 at the centre, so that multipliers vary slowly."""
    weights = jnp.exp(log_weights - jax.lax.stop_gradient(log_weights).max(-1, keepdims=True))
    return weights / jax.lax.stop_gradient(weights @ region.centre[: weights.shape[-1], None])


def _problems(values: Components, weights: Components) -> Ratio:
    both = values[:, None] * SIGNS[:, None]
    return Ratio(both, jnp.broadcast_to(weights[:, None], both.shape))


def _as_range(region: Region, problems: Ratio, found: Solution, witness: PyTree) -> Range:
    x, multipliers = found.point.x[:, :, 0], found.point.multipliers[:, :, 0]
    matrix, components = region.rows.matrix, region.rows.components
    bounds = moving_maximum(found.bound, x, multipliers, matrix, problems.values, problems.weights)
    gap = jax.lax.stop_gradient(problems).gap(found.attained, found.bound)
    return Range(bounds * SIGNS, gap, x[..., :components], witness)


def ratio_range(
    region: Region, values: Components, weights: Components, search: Search, guess: Any = None
) -> Range:
    """The range of Σ w·weights·values / Σ w·weights."""
    problems = _problems(values, weights)
    found = search(Ratio.frame(region), problems, guess)
    return _as_range(region, problems, found, found)


def minimum_range(
    region: Region,
    pair: Float[Array, "problems 2 components"],
    weights: Components,
    search: Search,
    guess: Any = None,
) -> Range:
    """The range of the smaller of two ratios with the same weights.

    Its least is the lesser of their two. Its greatest is the least, over mixes of the two, of the
    mix's greatest, and any mix gives a valid bound.
    """
    frame, fixed = Ratio.frame(region), jax.lax.stop_gradient((pair, weights))
    if guess is None:
        mix, found = _best_mix(jax.lax.stop_gradient(region), *fixed, search)
    else:
        mix, found = guess[0], search(frame, _three_sides(pair, weights, guess[0]), guess[1])
    witness, second = (mix, found), found.bound[:, 1] > found.bound[:, 0]
    sides = jnp.stack([second, jnp.full(len(pair), 2)], axis=1)
    problems, found = jax.tree.map(
        lambda leaf: leaf[jnp.arange(len(pair))[:, None], sides],
        (_three_sides(pair, weights, mix), found),
    )
    smaller = jnp.min(_both_at(*fixed, found.point.x[:, 1, 0]), axis=-1)
    found = found._replace(attained=found.attained.at[:, 1].set(smaller))
    return _as_range(region, problems, found, witness)


def _mixed(pair: Array, mix: Float[Array, " problems"]) -> Components:
    """The values with this share of the first ratio's."""
    return pair[:, 1] + mix[:, None] * (pair[:, 0] - pair[:, 1])


def _three_sides(pair: Array, weights: Components, mix: Float[Array, " problems"]) -> Ratio:
    """The least of each ratio, and the greatest of their mix."""
    values = jnp.concatenate([-pair, _mixed(pair, mix)[:, None]], axis=1)
    return Ratio(values, jnp.broadcast_to(weights[:, None], values.shape))


def _both_at(pair: Array, weights: Components, x: Array) -> Float[Array, "problems 2"]:
    mass = x[:, : weights.shape[1]] * weights
    return jnp.sum(pair * mass[:, None], axis=-1) / jnp.sum(mass, axis=-1, keepdims=True)


def _best_mix(
    region: Region, pair: Array, weights: Components, search: Search
) -> tuple[Array, Solution]:
    """Cutting planes, between a prior with the first ratio ahead and one with the second."""
    frame, count = Ratio.frame(region), len(pair)

    def crossing(corners: Array) -> tuple[Array, Array]:
        """The best prior between the two, and the mix that values them alike."""
        first, second = (_both_at(pair, weights, corners[:, i]) for i in (0, 1))
        lead, lag = first[:, 0] - first[:, 1], second[:, 1] - second[:, 0]
        share = jnp.where(lead <= 0, 1, jnp.where(lag <= 0, 0, lag / (lead + lag)))
        mass = jnp.sum(corners[..., : weights.shape[1]] * weights[:, None], axis=-1)
        x = jnp.sum((jnp.stack([share, 1 - share], 1) / mass)[..., None] * corners, axis=1)
        mix = (second[:, 1] - first[:, 1]) / jnp.where(lead + lag > 0, lead + lag, 1)
        return x / region.total(x), jnp.clip(mix, 0, 1)

    def cut(carry: Any) -> Any:
        step, best_mix, best, corners, is_open = carry
        mix = jnp.where(step < 2, 1 - step, crossing(corners)[1])
        # A problem with constant values costs no solve.
        problems = _problems(_mixed(pair, mix) * is_open[:, None], weights)
        found = search._replace(tol=search.tol / 2)(frame, problems)
        top = found.point.x[:, 1, 0]
        ratios = _both_at(pair, weights, top)
        corner = jnp.where(step < 2, step, ratios[:, 0] < ratios[:, 1])
        replaced = is_open[:, None] & (corner[:, None] == jnp.arange(2))
        corners = select(replaced, jnp.stack([top, top], axis=1), corners)

        # The first two solves give each ratio's least. The upper end is the best of all.
        upper = (step == 0) | (is_open & (found.bound[:, 1] < best.bound[:, 2]))
        taken = jnp.stack(jnp.broadcast_arrays(step == 0, step == 1, upper), axis=1)
        best = select(taken, jax.tree.map(lambda leaf: leaf[:, _AS_THREE], found), best)
        x = crossing(corners)[0]
        smaller = jnp.min(_both_at(pair, weights, x), axis=-1)
        best = best._replace(
            point=best.point._replace(x=best.point.x.at[:, 2, 0].set(x)),
            attained=best.attained.at[:, 2].set(smaller),
        )
        best_mix = jnp.where(upper, mix, best_mix)
        ends = (jnp.stack([a[:, :2].max(1), a[:, 2]], 1) for a in (best.attained, best.bound))
        gap = _problems(_mixed(pair, best_mix), weights).gap(*ends)
        return step + 1, best_mix, best, corners, (step == 0) | (gap > search.tol)

    nothing = trivial_solutions(frame, _three_sides(pair, weights, jnp.zeros(count)))
    corners = jnp.broadcast_to(region.centre, (count, 2, region.centre.size))
    _, mix, best, _, _ = jax.lax.while_loop(
        lambda carry: (carry[0] < _MOST_CUTS) & carry[4].any(),
        cut,
        (0, jnp.zeros(count), nothing, corners, jnp.ones(count, bool)),
    )
    return mix, best
