"""The posterior variance, whose intervals come from those for the ratios E[(μ − m)² | z].

Each is at least the variance, and equals it where m is the posterior mean. So every m gives an
upper end, and the least lower end over all m is a lower end. A lower end less m² is concave in m,
which bounds it between the m that were tried.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxeb.kernels.conic.solver import select
from jaxeb.kernels.ranges import SIGNS, Components, Range, Ratios
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, is_traced, repeat
from jaxeb.priors import Prior, PriorClass
from jaxeb.priors.distribution import Distribution, Values
from jaxeb.targets.arguments import At, column, points
from jaxeb.targets.base import Ranges
from jaxeb.targets.evaluation import shares
from jaxeb.targets.posterior import PosteriorMean, PosteriorTarget
from jaxeb.targets.probing import (
    NARROWEST,
    Open,
    Pairs,
    Places,
    Probe,
    Rows,
    SearchedTarget,
    for_search,
    mean_under,
    probe,
)

_MOST_ROUNDS = 64
# It stands for an infinite mean, and has a finite square.
_FARTHEST = 1e100

Knots = Float[Array, "problems knots"]
Weights = Float[Array, "problems 2 components"]


class PosteriorVariance(SearchedTarget):
    """Var[μ | z]."""

    label = "Var[μ | z]"
    limits: ClassVar = (0.0, float("inf"))

    def __init__(self, at: At):
        self.at = points(at)

    def search(self, ranges: Ranges) -> tuple[Range, Places]:
        return _search(ranges, self)

    def readings(self, ranges: Ranges, x: Places) -> Places:
        """The lower end at two m, the upper end at two more, and the middle of the mean's ends."""
        own, count = for_search(ranges, ranges.settings.alpha / sum(ranges.settings.ends)), len(x)
        terms = own.terms(_SquaredDistance(self.repeated(4).at, x[:, :4].ravel()))
        if not ranges.simultaneous:
            both = terms, own.terms(PosteriorMean(self.at))
            terms = jax.tree.map(lambda *parts: jnp.concatenate(parts), *both)
        ends = own.ratio_range(terms).ends
        limits, means = ends[: 4 * count].reshape(count, 4, 2), ends[-count:]
        return jnp.column_stack([limits[:, :2, 0], limits[:, 2:, 1], _middle(means)])

    def moves(
        self, ends: Pairs, at: Places, slopes: Places, changes: Places, attains: bool
    ) -> Pairs:
        """An end is a least value over m, often at a kink. Its two sides mix to a slope of 0."""
        left, right = slopes[:, 0:4:2], slopes[:, 1:4:2]
        share = jnp.clip(jnp.nan_to_num(right / (right - left), nan=0.5), 0, 1)
        moved = share * changes[:, 0:4:2] + (1 - share) * changes[:, 1:4:2]
        if not attains:
            # The upper end's m is the mean's middle. The lower end's is taken to move with that.
            following = changes[:, :4] + jnp.nan_to_num(slopes[:, :4]) * changes[:, 4:]
            moved = following.reshape(-1, 2, 2).mean(2)
        return jnp.where((ends > 0) & (ends < jnp.inf), moved, 0)

    def _value(self, prior: Prior) -> Values:
        posterior, log_weights = self._posterior(prior.priors)
        return mean_and_variance(posterior, shares(prior.weights, log_weights))[1][:, 0]


def mean_and_variance(posterior: Distribution, weights: Values) -> tuple[Values, Values]:
    means = posterior.mean()
    mean = (weights * means).sum(-1, keepdims=True)
    return mean, (weights * (posterior.variance() + (means - mean) ** 2)).sum(-1, keepdims=True)


class _SquaredDistance(PosteriorTarget):
    m: Numbers
    label = "E[(μ − m)² | z]"

    def __init__(self, at: At, m: Numbers):
        self.at, self.m = at, m

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        return posterior.variance() + (posterior.mean() - column(self.m)) ** 2


class _Moments(NamedTuple):
    """Each component's first two posterior moments about a typical mean, which is m = 0 here."""

    first: Components
    second: Components
    weights: Components

    def of(self, priors: Array) -> tuple[Array, Array]:
        """The mean and the variance under priors with the axes (problems, priors)."""
        mean = mean_under(priors, self.weights, self.first)
        return mean, mean_under(priors, self.weights, self.second) - mean**2


class _State(NamedTuple):
    """The sorted knots m with their lower ends, what is known so far, and where to look next.

    The prior with the largest variance so far is a mix of the two `corners`.
    """

    rounds: Int[Array, ""]
    knots: Knots
    floors: Knots
    corners: Weights
    reached: Pairs
    solver_gap: Rows
    found: Range
    best_m: Pairs
    m: Rows
    is_open: Open


def _search(ranges: Ranges, targets: PosteriorVariance) -> tuple[Range, Places]:
    """The search starts in the middle of the mean's interval.

    AMARI's upper end is taken only there, as the least of many tests has no level. Its two ends
    come from different tests, so they share the error rate.
    """
    settings, terms = ranges.settings, ranges.terms(PosteriorMean(targets.at))
    alpha = settings.alpha / sum(settings.ends)
    means = probe(ranges, terms, jnp.ones(len(terms.values), bool), alpha).ends
    origin, is_exact = _middle(means), terms.slack is None
    second = ranges.terms(_SquaredDistance(targets.at, origin)).values
    moments, start = _start(terms, second, means, ranges.region.centre)

    def step(state: _State) -> _State:
        if is_exact:
            asked = terms._replace(values=_about(moments, state.m))
        else:
            asked = ranges.terms(_SquaredDistance(targets.at, origin + state.m))
        found = probe(ranges, asked, state.is_open, alpha)
        return _updated(state, found, moments, settings.tol, ranges.simultaneous, is_exact)

    last = repeat(_goes_on, step, start, is_traced((ranges, targets, start)))
    return last.found, _around(last, origin, settings.tol)


@quick_jit
def _around(state: _State, origin: Rows, tol: Numbers) -> Places:
    """Either side of each end's m, as far as the search may have missed the best.

    It misses the upper end's by less, as it steps to the mean of the best prior.
    """
    lower, upper = state.found.ends.T
    step = jnp.sqrt(tol * jnp.nan_to_num(jnp.where(upper < jnp.inf, upper - lower, lower)))
    pairs = zip(state.best_m.T, (step, step * tol**0.25), strict=True)
    places = [origin + m + side * own for m, own in pairs for side in SIGNS]
    return jnp.stack([*places, origin], axis=1)


@quick_jit
def _middle(ends: Pairs) -> Rows:
    return jnp.nan_to_num(jnp.nanmean(jnp.where(jnp.isinf(ends), jnp.nan, ends), axis=1))


@quick_jit
def _start(
    terms: Ratios, second: Components, means: Pairs, centre: Array
) -> tuple[_Moments, _State]:
    origin = _middle(means)[:, None]
    moments = _Moments(terms.values - origin, second, terms.weights)
    count, size = second.shape
    corners = jnp.broadcast_to(centre[:size], (count, 2, size))
    # No mean lies outside the components' means. The spare knots wait at the right end.
    problems = terms.problems()
    reach = jnp.fmax(problems.capped(problems.values.max(-1)), means * SIGNS)
    least, most = jnp.split(jnp.minimum(reach - origin * SIGNS, _FARTHEST) * SIGNS, 2, axis=1)
    knots = jnp.where(jnp.arange(_MOST_ROUNDS + 2) == 0, least, most)
    zeros, unknown = jnp.zeros(count), jnp.full((count, 2), jnp.inf)
    return moments, _State(
        jnp.zeros((), int),
        knots,
        jnp.zeros_like(knots),
        corners,
        unknown * jnp.array([1.0, -1.0]),
        zeros,
        Range(unknown, zeros, corners),
        jnp.zeros((count, 2)),
        zeros,
        jnp.ones(count, bool),
    )


@quick_jit
def _goes_on(state: _State) -> Array:
    return (state.rounds < _MOST_ROUNDS) & state.is_open.any()


@quick_jit
def _about(moments: _Moments, m: Rows) -> Components:
    return moments.second - 2 * m[:, None] * moments.first + m[:, None] ** 2


@quick_jit
def _updated(
    state: _State, seen: Probe, moments: _Moments, tol: Numbers, attains: bool, is_exact: bool
) -> _State:
    """Unless `is_exact` the ratios have slack, so no prior's own variance reaches the upper end."""
    first, rows = state.rounds == 0, jnp.arange(len(state.m))
    knots, floors = _with_knot(state.knots, state.floors, state.m, seen.ends[:, 0])
    lower, weakest = _envelope(knots, floors)
    upper = state.found.ends[:, 1]
    upper = jnp.where(attains | first, jnp.minimum(upper, seen.ends[:, 1]), upper)

    # Pairs of the old corners and the new prior. The best of three points' hull is on its edge.
    new = jnp.stack([seen.extremes[:, 1]] * 2, axis=1)
    mixes = _widest_mix(moments, state.corners, new)
    mean, variance = moments.of(mixes)
    best = jnp.argmax(jnp.nan_to_num(variance, nan=-jnp.inf), axis=1)
    corners = jnp.stack([state.corners[rows, best], new[:, 0]], axis=1)

    own = jnp.fmin(moments.of(seen.extremes)[1][:, 0], seen.reached[:, 0])
    reached = jnp.where(
        attains,
        jnp.stack([own, variance[rows, best]], axis=1),
        jnp.stack([seen.ends[:, 0], upper], axis=1),
    )
    reached = reached.at[:, 0].max(0)
    better = jnp.stack(
        [reached[:, 0] < state.reached[:, 0], reached[:, 1] > state.reached[:, 1]], 1
    )
    candidates = jnp.stack([seen.extremes[:, 0], jnp.where(attains, mixes[rows, best], new[:, 0])])
    reached, extremes = select(
        better, (reached, candidates.swapaxes(0, 1)), (state.reached, state.found.extremes)
    )
    solver_gap = jnp.where(
        better.any(1) | jnp.isnan(seen.gap),
        jnp.maximum(state.solver_gap, seen.gap),
        state.solver_gap,
    )

    floor = is_exact * NARROWEST * jnp.ptp(moments.second, axis=1) + 1e-9 * jnp.abs(upper) + 1e-300
    width = jnp.maximum(jnp.where(is_exact, reached[:, 1], upper) - reached[:, 0], floor)
    excess = jnp.where(is_exact, upper - reached[:, 1], state.found.ends[:, 1] - upper)
    gaps = jnp.maximum(jnp.stack([reached[:, 0] - lower, excess]) / width, 0)
    gaps = jnp.where(upper == jnp.inf, 0, gaps)
    # The upper end cannot improve once a round at its m has found no better prior.
    raises = attains & (gaps[1] > tol) & better[:, 1]
    gaps = gaps.at[1].set(jnp.where(is_exact | raises, gaps[1], 0))
    m = jnp.where(raises, mean[rows, best], weakest)
    is_open = raises | ((gaps[0] > tol) & (m != state.m))
    rejected = (first & seen.rejected) | jnp.isnan(seen.ends).any(1) | (lower > upper + floor)
    ends = jnp.where(rejected[:, None], jnp.nan, jnp.stack([jnp.minimum(lower, upper), upper], 1))
    gap = jnp.where(rejected, solver_gap, jnp.maximum(gaps.max(0), solver_gap))

    own_mean = moments.of(seen.extremes)[0][:, 0]
    at = jnp.stack([jnp.where(attains & is_exact, own_mean, state.m), state.m], axis=1)
    updated = _State(
        state.rounds + 1,
        knots,
        floors,
        select(better[:, 1], corners, state.corners),
        reached,
        solver_gap,
        Range(ends, gap, extremes),
        jnp.where(jnp.stack([better[:, 0], upper < state.found.ends[:, 1]], 1), at, state.best_m),
        m,
        is_open & ~rejected & ~jnp.isnan(gap),
    )
    return _State(updated.rounds, *select(state.is_open, updated[1:], state[1:]))


def _with_knot(knots: Knots, floors: Knots, m: Rows, floor: Rows) -> tuple[Knots, Knots]:
    """The new knot takes a spare one's place. Knots at one m share the latest floor."""
    knots = knots.at[:, -1].set(m)
    floors = jnp.where(knots == m[:, None], jnp.maximum(floor, 0)[:, None], floors)
    order = jnp.argsort(knots, axis=1)
    return jnp.take_along_axis(knots, order, 1), jnp.take_along_axis(floors, order, 1)


def _envelope(knots: Knots, floors: Knots) -> tuple[Rows, Rows]:
    """The least of the bound between knots, chord − (m − a)(b − m), and the m that has it."""
    span, rise = jnp.diff(knots, axis=1), jnp.diff(floors, axis=1)
    share = jnp.clip(0.5 - rise / jnp.where(span > 0, 2 * span**2, jnp.inf), 0, 1)
    bounds = (1 - share) * floors[:, :-1] + share * floors[:, 1:] - share * (1 - share) * span**2
    places = (1 - share) * knots[:, :-1] + share * knots[:, 1:]
    places = jnp.where(span > 0, places, knots[:, 1:])
    least = jnp.argmin(bounds, axis=1, keepdims=True)
    return jnp.maximum(bounds.min(1), 0), jnp.take_along_axis(places, least, 1)[:, 0]


def _widest_mix(moments: _Moments, first: Weights, second: Weights) -> Weights:
    """The priors of the largest posterior variance between each of `first` and of `second`."""
    (mean, variance), (other_mean, other_variance) = moments.of(first), moments.of(second)
    apart = jnp.maximum((mean - other_mean) ** 2, 1e-300)
    share = jnp.clip(0.5 + (variance - other_variance) / (2 * apart), 0, 1)[..., None]
    mass, other_mass = (
        jnp.sum(priors * moments.weights[:, None], -1, keepdims=True) for priors in (first, second)
    )
    mixes = share * other_mass * first + (1 - share) * mass * second
    return mixes / mixes.sum(-1, keepdims=True)
