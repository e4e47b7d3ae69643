"""Searches that ask a method for one ratio after another, with the solver it has compiled."""

import abc
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxeb.kernels.conic.solver import select
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.ranges import SIGNS, Components, Range, Ratios
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import is_traced, repeat
from jaxeb.priors import PriorClass
from jaxeb.targets.base import PosteriorTarget, Ranges, Target, under_each_in_turn
from jaxeb.targets.posterior import PosteriorMean

Rows = Float[Array, " problems"]
Open = Bool[Array, " problems"]
Pairs = Float[Array, "problems 2"]

# The share of the tolerance that a solve may use, where its gap adds to the search's.
_SOLVER_SHARE = 1 / 32
# At this error rate AMARI's interval is all but the pilot's range.
CAUTIOUS = 1e-100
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
    """A target that is no ratio, whose ends come from a search and have no derivative."""

    shares_solutions: ClassVar[bool] = False

    @abc.abstractmethod
    def search(self, ranges: Ranges) -> Range: ...

    def interval(self, ranges: Ranges) -> Range:
        if is_traced((ranges, self)):
            message = f"Cannot differentiate the interval for a {type(self).__name__}."
            ranges, self = jax.lax.stop_gradient(refuse_derivative((ranges, self), message))
        return self.search(ranges)

    def as_ratio(self) -> Target:
        return PosteriorMean(self.at).flatten()

    def under_each(self, priors: PriorClass, weights: Array) -> Array:
        return under_each_in_turn(self, priors, weights)


def probe(ranges: Ranges, terms: Ratios, wanted: Open, alpha: ArrayLike) -> Probe:
    """The ranges of the `wanted` ratios. Only a pointwise method has a use for `alpha`."""
    traced, settings = is_traced((ranges, terms, wanted)), ranges.settings
    xp = jnp if traced else np
    tol = xp.asarray(settings.tol * (_SOLVER_SHARE if ranges.simultaneous else 1.0))

    def attempt(state: tuple[Array, Probe]) -> tuple[Array, Probe]:
        count, known = state
        own = ranges.retuned(tol=tol, alpha=xp.where(count == 0, alpha, CAUTIOUS))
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
