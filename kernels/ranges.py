"""Certified ranges of ratios over a region, and of the smaller of two ratios."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .conic import reuse
from .conic.form import Solution
from .conic.problems import Ratio
from .conic.region import Region
from .conic.sensitivity import moving_maximum
from .conic.solver import select
from .conic.sweep import Search, certify, trivial_solutions

Components = Float[Array, "problems components"]

SIGNS = np.array([-1.0, 1.0])
_MOST_CUTS = 30
_AS_THREE = np.array([0, 0, 1])


class Ratios(NamedTuple):
    """Ratios Σ w·weights·values / Σ w·weights, whose values may each be off by `slack`.

    They are known to lie within `limits`. One that reaches its lower or upper edge says no more
    than that. Under `keys`, neighbours are alike.
    """

    values: Components
    weights: Components
    slack: Components | None = None
    limits: Float[Array, "problems 2"] | None = None
    edges: Float[Array, "problems 2"] | None = None
    keys: Float[Array, "problems 2"] | None = None

    def problems(self) -> Ratio:
        """The greatest of the negative, and the greatest."""
        both = self.values[:, None] * SIGNS[:, None]
        both = both if self.slack is None else both + self.slack[:, None]
        return Ratio(both, jnp.broadcast_to(self.weights[:, None], both.shape), self._caps())

    def released(self, ends: Float[Array, "problems 2"]) -> Float[Array, "problems 2"]:
        """The ends, with the limits in place of those that say no more."""
        if self.limits is None or self.edges is None:
            return ends
        first = jnp.minimum(self.limits * SIGNS, self.edges * SIGNS)
        rounding = 1e-12 * jnp.abs(jnp.nan_to_num(ends, posinf=0, neginf=0)).sum(1, keepdims=True)
        return jnp.where(ends * SIGNS + rounding >= first, self.limits, ends)

    def negated(self) -> "Ratios":
        limits, edges = jax.tree.map(lambda ends: -ends[:, ::-1], (self.limits, self.edges))
        return self._replace(values=-self.values, limits=limits, edges=edges)

    def is_unbounded(self) -> Array | bool:
        """For linear ratios, whether no data can bound an end."""
        return self.limits is not None and jnp.isinf(self.limits).any(1)

    def _caps(self) -> Float[Array, "problems 2"] | None:
        if self.limits is None or self.edges is None:
            return None
        edges = jnp.where(jnp.isinf(self.edges), jnp.inf, self.edges * SIGNS)
        return jnp.minimum(self.limits * SIGNS, edges)


class Range(NamedTuple):
    """Lower and upper ends, the priors that come nearest to them, and how near as a share."""

    ends: Float[Array, "problems 2"]
    gap: Float[Array, " problems"]
    extremes: Float[Array, "problems 2 components"]


def scaled_weights(region: Region, log_weights: Components) -> Components:
    """A ratio's weights with a mean of 1 at the centre, so that multipliers vary slowly."""
    weights = jnp.exp(log_weights - jax.lax.stop_gradient(log_weights).max(-1, keepdims=True))
    return weights / jax.lax.stop_gradient(weights @ region.centre[: weights.shape[-1], None])


def _as_range(region: Region, problems: Ratio, found: Solution) -> Range:
    x, multipliers = found.point.x[:, :, 0], found.point.multipliers[:, :, 0]
    matrix, components = region.rows.matrix, region.rows.components
    bounds = moving_maximum(found.bound, x, multipliers, matrix, problems.values, problems.weights)
    if problems.cap is not None:
        bounds = jnp.where(found.bound >= problems.cap, problems.cap, bounds)
    gap = jax.lax.stop_gradient(problems).gap(found.attained, found.bound)
    return Range(bounds * SIGNS, gap, x[..., :components])


def capped_range(region: Region, ratios: Ratios, search: Search) -> Range:
    """The range of the ratios, as far as their limits and edges."""
    problems = ratios.problems()
    found = search(Ratio.frame(region), problems)
    return _as_range(region, problems, found)


def ratio_range(region: Region, ratios: Ratios, search: Search) -> Range:
    found = capped_range(region, ratios, search)
    return found._replace(ends=ratios.released(found.ends))


def minimum_range(region: Region, pair: list[Ratios], search: Search) -> Range:
    """The range of the smaller of two bounded ratios with the same weights.

    Its least is the lesser of their two. Its greatest is the least, over mixes of the two, of the
    mix's greatest, and any mix gives a valid bound.
    """
    both = jax.tree.map(lambda *leaves: jnp.stack(leaves, 1), *(one.problems() for one in pair))
    frame, fixed, count = Ratio.frame(region), jax.lax.stop_gradient(both), len(both.values)
    mix, found = reuse.choice(
        lambda: _best_mix(jax.lax.stop_gradient(region), fixed, search),
        lambda other: (other[0], certify(frame, _three_sides(fixed, other[0]), other[1])),
    )
    second = found.bound[:, 1] > found.bound[:, 0]
    sides = jnp.stack([second, jnp.full(count, 2)], axis=1)
    problems, found = jax.tree.map(
        lambda leaf: leaf[jnp.arange(count)[:, None], sides], (_three_sides(both, mix), found)
    )
    found = found._replace(
        attained=found.attained.at[:, 1].set(_smaller(fixed, found.point.x[:, 1, 0]))
    )
    smaller = _as_range(region, problems, found)
    limits = jax.tree.map(jnp.minimum, pair[0].limits, pair[1].limits)
    edges = jax.tree.map(
        lambda a, b: jnp.minimum(a * SIGNS, b * SIGNS) * SIGNS, pair[0].edges, pair[1].edges
    )
    return smaller._replace(
        ends=pair[0]._replace(limits=limits, edges=edges).released(smaller.ends)
    )


def _mixed(both: Ratio, mix: Float[Array, " problems"]) -> Ratio:
    """The two sides with this share of the first ratio's values. `both` has the two on axis 1."""
    values = both.values[:, 1] + mix[:, None, None] * (both.values[:, 0] - both.values[:, 1])
    if both.cap is None:
        return Ratio(values, both.weights[:, 0])
    lower = jnp.where(mix == 1, both.cap[:, 0, 0], jnp.where(mix == 0, both.cap[:, 1, 0], jnp.inf))
    return Ratio(values, both.weights[:, 0], jnp.stack([lower, both.cap[..., 1].min(1)], axis=1))


def _three_sides(both: Ratio, mix: Float[Array, " problems"]) -> Ratio:
    """The least of each ratio, and the greatest of their mix."""
    return jax.tree.map(
        lambda own, mixed: jnp.concatenate([own[:, :, 0], mixed[:, 1:]], axis=1),
        both,
        _mixed(both, mix),
    )


def _both_at(both: Ratio, x: Array) -> Float[Array, "problems 2"]:
    mass = x[:, : both.weights.shape[-1]] * both.weights[:, 0, 0]
    return jnp.sum(both.values[:, :, 1] * mass[:, None], -1) / jnp.sum(mass, -1, keepdims=True)


def _smaller(both: Ratio, x: Array) -> Float[Array, " problems"]:
    ratios = _both_at(both, x)
    return jnp.min(ratios if both.cap is None else jnp.minimum(ratios, both.cap[..., 1]), axis=-1)


def _best_mix(region: Region, both: Ratio, search: Search) -> tuple[Array, Solution]:
    """Cutting planes, between a prior with the first ratio ahead and one with the second."""
    frame, count, weights = Ratio.frame(region), len(both.values), both.weights[:, 0, 0]

    def crossing(corners: Array) -> tuple[Array, Array]:
        """The best prior between the two, and the mix that values them alike."""
        first, second = (_both_at(both, corners[:, i]) for i in (0, 1))
        lead, lag = first[:, 0] - first[:, 1], second[:, 1] - second[:, 0]
        share = jnp.where(lead <= 0, 1, jnp.where(lag <= 0, 0, lag / (lead + lag)))
        mass = jnp.sum(corners[..., : weights.shape[1]] * weights[:, None], axis=-1)
        x = jnp.sum((jnp.stack([share, 1 - share], 1) / mass)[..., None] * corners, axis=1)
        mix = (second[:, 1] - first[:, 1]) / jnp.where(lead + lag > 0, lead + lag, 1)
        return x / region.total(x), jnp.clip(mix, 0, 1)

    def cut(carry: Any) -> Any:
        step, best_mix, best, corners, is_open = carry
        mix = jnp.where(step < 2, 1 - step, crossing(corners)[1])
        problems = _mixed(both, mix)
        # A problem with constant values costs no solve.
        problems = dataclasses.replace(problems, values=problems.values * is_open[:, None, None])
        found = search._replace(tol=search.tol / 2)(frame, problems)
        top = found.point.x[:, 1, 0]
        ratios = _both_at(both, top)
        corner = jnp.where(step < 2, step, ratios[:, 0] < ratios[:, 1])
        replaced = is_open[:, None] & (corner[:, None] == jnp.arange(2))
        corners = select(replaced, jnp.stack([top, top], axis=1), corners)

        # The first two solves give each ratio's least. The upper end is the best of all.
        upper = (step == 0) | (is_open & (found.bound[:, 1] < best.bound[:, 2]))
        taken = jnp.stack(jnp.broadcast_arrays(step == 0, step == 1, upper), axis=1)
        best = select(taken, jax.tree.map(lambda leaf: leaf[:, _AS_THREE], found), best)
        x = crossing(corners)[0]
        best = best._replace(
            point=best.point._replace(x=best.point.x.at[:, 2, 0].set(x)),
            attained=best.attained.at[:, 2].set(_smaller(both, x)),
        )
        best_mix = jnp.where(upper, mix, best_mix)
        ends = (jnp.stack([a[:, :2].max(1), a[:, 2]], 1) for a in (best.attained, best.bound))
        gap = _mixed(both, best_mix).gap(*ends)
        return step + 1, best_mix, best, corners, (step == 0) | (gap > search.tol)

    nothing = trivial_solutions(frame, _three_sides(both, jnp.zeros(count)))
    corners = jnp.broadcast_to(region.centre, (count, 2, region.centre.size))
    _, mix, best, _, _ = jax.lax.while_loop(
        lambda carry: (carry[0] < _MOST_CUTS) & carry[4].any(),
        cut,
        (0, jnp.zeros(count), nothing, corners, jnp.ones(count, bool)),
    )
    return mix, best
