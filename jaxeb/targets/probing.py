"""Searches that ask a method for one ratio after another, with the solver it has compiled."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxeb.kernels.conic.solver import select
from jaxeb.kernels.ranges import SIGNS, Components, Range, Ratios
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import is_traced, namespace, repeat
from jaxeb.priors import PriorClass
from jaxeb.targets.base import Ranges, Target
from jaxeb.targets.evaluation import under_each_in_turn
from jaxeb.targets.posterior import PosteriorMean, PosteriorTarget

Rows = Float[Array, " problems"]
Open = Bool[Array, " problems"]
Pairs = Float[Array, "problems 2"]
Places = Float[Array, "problems places"]

# The share of the tolerance that a solve may use, where its gap adds to the search's.
_SOLVER_SHARE = 1 / 32
# At this error rate AMARI's interval is all but the pilot's range.
_CAUTIOUS = 1e-100
# A range narrower than this share of its components' values counts as that wide.
NARROWEST = 1e-6


class Probe(NamedTuple):
    """A ratio's ends, and how far a perfect solve is known to reach towards each.

    `gap` is the part of the solve's gap that `reached` leaves out. A `rejected` ratio had no
    accepted value, and has the ends of a far higher level.
    """

    ends: Pairs
    reached: Pairs
    gap: Rows
    extremes: Float[Array, "problems 2 components"]
    rejected: Open


class SearchedTarget(PosteriorTarget):
    """A target that is no ratio. Its ends come from a search over the argument x of some ratios.

    Their derivatives come from one more solve, at the places where the search ended.
    """

    shares_solutions: ClassVar[bool] = False

    @abc.abstractmethod
    def search(self, ranges: Ranges) -> tuple[Range, Places]: ...

    @abc.abstractmethod
    def readings(self, ranges: Ranges, x: Places) -> Places:
        """Numbers that set the ends, each of which moves with at most its own x."""

    @abc.abstractmethod
    def moves(
        self, ends: Pairs, at: Places, slopes: Places, changes: Places, attains: bool
    ) -> Pairs:
        """The ends' changes, given the readings `at` the places, their slopes and their changes."""

    def interval(self, ranges: Ranges) -> Range:
        return _searched((ranges, self)) if is_traced((ranges, self)) else self.search(ranges)[0]

    def repeated(self, count: int) -> Self:
        """A flat target with each row that many times."""
        return jax.tree.map(lambda leaf: jnp.repeat(leaf, count, axis=0), self)

    def as_ratio(self) -> Target:
        return PosteriorMean(self.at).flatten()

    def under_each(self, priors: PriorClass, weights: Array) -> Array:
        return under_each_in_turn(self, priors, weights)


@eqx.filter_custom_jvp
def _searched(inputs: tuple[Ranges, SearchedTarget]) -> Range:
    return inputs[1].search(inputs[0])[0]


@_searched.def_jvp
def _(primals: Any, tangents: Any) -> tuple[Range, Range]:
    ((ranges, target),), (tangent,) = primals, tangents
    found, x = target.search(ranges)
    is_moving = jax.tree.map(lambda leaf: leaf is not None, tangent, is_leaf=lambda t: t is None)
    moving, fixed = eqx.partition((ranges, target), is_moving, is_leaf=lambda t: t is None)

    def readings(moving: Any, x: Places) -> Places:
        ranges, target = eqx.combine(moving, fixed)
        return target.readings(ranges, x)

    at, linear = jax.linearize(readings, moving, x)
    slopes = linear(jax.tree.map(jnp.zeros_like, moving), jnp.ones_like(x))
    changes = linear(tangent, jnp.zeros_like(x))
    ends = target.moves(found.ends, at, slopes, changes, ranges.simultaneous)
    return found, Range(ends, *map(jnp.zeros_like, found[1:]))


def for_search(ranges: Ranges, alpha: ArrayLike) -> Ranges:
    xp = namespace(ranges.settings.tol, alpha)
    tol = xp.asarray(ranges.settings.tol * (_SOLVER_SHARE if ranges.simultaneous else 1.0))
    return ranges.retuned(tol=tol, alpha=alpha)


def probe(ranges: Ranges, terms: Ratios, wanted: Open, alpha: ArrayLike) -> Probe:
    """The ranges of the `wanted` ratios. Only a pointwise method has a use for `alpha`."""
    traced = is_traced((ranges, terms, wanted))
    xp = jnp if traced else np

    def attempt(state: tuple[Array, Probe]) -> tuple[Array, Probe]:
        count, known = state
        own = for_search(ranges, xp.where(count == 0, alpha, _CAUTIOUS))
        found = own.ratio_range(_only(terms, known.rejected))
        return count + 1, _read(known, found, terms, count == 0, ranges.simultaneous)

    def goes_on(state: tuple[Array, Probe]) -> Array:
        return (state[0] < 2) & xp.any(xp.asarray(state[1].rejected))

    return repeat(goes_on, attempt, (xp.zeros((), int), _blank(terms.values, wanted)), traced)[1]


def mean_under(mixture: Array, weights: Components, values: Components) -> Array:
    """Σ w·weights·values / Σ w·weights, for priors w with the axes (problems, priors)."""
    mass = mixture * weights[:, None]
    return jnp.sum(mass * values[:, None], -1) / jnp.sum(mass, -1)


@quick_jit
def _only(terms: Ratios, wanted: Open) -> Ratios:
    """A problem with constant values costs no solve."""
    kept = jax.tree.map(
        lambda leaf: jnp.where(wanted[:, None], leaf, 0.0), (terms.values, terms.slack)
    )
    return terms._replace(values=kept[0], slack=kept[1])


@quick_jit
def _blank(values: Components, wanted: Open) -> Probe:
    zeros = jnp.zeros((len(values), 2, values.shape[1]))
    return Probe(zeros[..., 0], zeros[..., 0], zeros[:, 0, 0], zeros, wanted)


@quick_jit
def _read(known: Probe, found: Range, terms: Ratios, first: Array, attains: bool) -> Probe:
    problems = terms.problems()
    mass = found.extremes * problems.weights
    attained = problems.capped(jnp.sum(mass * problems.values, -1) / jnp.sum(mass, -1))
    attained = terms.released(attained * SIGNS)
    reached = jnp.where(attains & ~jnp.isnan(attained), attained, found.ends)
    gap = jnp.where(attains & jnp.isfinite(found.gap), 0.0, found.gap)
    rejected = ~first | (jnp.isnan(found.ends).any(1) & ~jnp.isnan(gap))
    return select(known.rejected, Probe(found.ends, reached, gap, found.extremes, rejected), known)
