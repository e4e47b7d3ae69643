"""A posterior quantile, whose intervals invert those for P(μ ≤ x | z).

The quantile is above any x whose upper end is below q, and at most any x whose lower end is not.
Each end keeps a bracket around such an x, and reports the bracket's outer side.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float, Int

from jaxeb.core.arrays import Condition, as_floats
from jaxeb.kernels.conic.solver import select
from jaxeb.kernels.ranges import Range, Ratios
from jaxeb.kernels.roots import crossing
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, is_traced, repeat
from jaxeb.priors import AllPriors, Prior, PriorClass
from jaxeb.priors.base import ROUNDING
from jaxeb.priors.distribution import Distribution, Values
from jaxeb.targets.arguments import At, column, points, probability, raw_estimate
from jaxeb.targets.base import Ranges
from jaxeb.targets.evaluation import shares
from jaxeb.targets.posterior import PosteriorProbability
from jaxeb.targets.probing import (
    NARROWEST,
    Open,
    Pairs,
    Places,
    Probe,
    Rows,
    SearchedTarget,
    for_search,
    probe,
)
from jaxeb.targets.variance import mean_and_variance

_MOST_ROUNDS = 120
# A probability of 0 or 1 would pin the next x to the bracket's other side.
_LARGEST_MISS = 4.0
_IS_LOWER = np.array([True, False])


class PosteriorQuantile(SearchedTarget):
    """The smallest x with P(μ ≤ x | z) ≥ q."""

    q: Numbers
    label = "posterior quantile"
    jumps_on_atoms: ClassVar[bool] = True
    moves_with_mu: ClassVar[bool] = True

    def __init__(self, at: At, q: Any):
        self.at, self.q = points(at), as_floats(q, "q")

    def _rules(self) -> list[Condition]:
        return [probability("q", self.q)]

    def search(self, ranges: Ranges) -> tuple[Range, Places]:
        found = _search(ranges, self)
        return found, jnp.tile(jnp.nan_to_num(found.ends, posinf=0, neginf=0), 2)

    def readings(self, ranges: Ranges, x: Places) -> Places:
        """For each end, the limit of P(μ ≤ x | z) that is q there; then any point mass at it."""
        support, settings = _start(self, ranges.priors, ranges.region.centre)[0], ranges.settings
        own = for_search(ranges, _shared(settings.alpha, support, all(settings.ends)))
        rows = self.repeated(2)
        limits = -own.ratio_range(_negated(own.terms(_below(rows, x[:, :2].ravel())), rows.q)).ends
        distances = jnp.abs(support.atoms[:, None] - x[:, 2:, None])
        atoms = jnp.take_along_axis(support.atoms, distances.argmin(-1), 1)
        atoms = jnp.where(distances.min(-1) <= 2 * support.resolution, atoms, jnp.inf)
        return jnp.hstack([limits.reshape(-1, 4)[:, ::3], atoms])

    def moves(
        self, ends: Pairs, at: Places, slopes: Places, changes: Places, attains: bool
    ) -> Pairs:
        is_smooth = jnp.isfinite(ends) & (slopes[:, :2] > 0)
        smooth = jnp.where(is_smooth, -changes[:, :2], 0) / jnp.where(is_smooth, slopes[:, :2], 1)
        return jnp.where(at[:, 2:] < jnp.inf, changes[:, 2:], smooth)

    def _value(self, prior: Prior) -> Values:
        posterior, log_weights = self._posterior(prior.priors)
        weights, q = shares(prior.weights, log_weights), column(self.q)
        lower, upper = _bracket(*jax.lax.stop_gradient((posterior, weights, q)))

        is_atom, location = posterior.atoms()
        caught = jnp.where(is_atom & (lower < location) & (location <= upper), weights, 0.0)
        caught = jax.lax.stop_gradient(caught)
        on_atom = caught.sum(-1) > 0
        atom = jnp.where(caught == caught.max(-1, keepdims=True), location, -jnp.inf).max(-1)

        # One Newton step of length 0 carries the implicit derivative.
        density = weights * jnp.where(is_atom, 0.0, jnp.exp(posterior.log_density(upper)))
        slope = jax.lax.stop_gradient(density.sum(-1))
        miss = (weights * posterior.cdf(upper)).sum(-1) - q[:, 0]
        step = (miss - jax.lax.stop_gradient(miss)) / jnp.where(slope > 0, slope, jnp.inf)
        return jnp.where(on_atom, atom, upper[:, 0] - step)


def _bracket(posterior: Distribution, weights: Values, q: Values) -> tuple[Values, Values]:
    """Two close points around the quantile, starting from Chebyshev's inequality."""
    mean, variance = mean_and_variance(posterior, weights)
    reach = jnp.sqrt(variance / jnp.minimum(q, 1 - q)) + 1e-12 * jnp.abs(mean) + 1e-280

    def excess(x: Values) -> Values:
        return (weights * posterior.cdf(x)).sum(-1, keepdims=True) - q

    return crossing(excess, mean - reach, mean + reach)


class _Support(NamedTuple):
    """The posteriors' point masses, padded with inf. Points closer than `resolution` are one."""

    atoms: Float[Array, "problems pieces"]
    resolution: Float[Array, "problems 1"]
    span: Rows

    def has_atom(self, x: Pairs) -> Bool[Array, "problems 2"]:
        return jnp.any(self.atoms[:, None] == x[..., None], axis=-1)

    def snapped(self, left: Pairs, right: Pairs) -> Pairs:
        """The least quantile in (left, right]."""
        return jnp.where(
            self.has_atom(right) & (right - left <= 1.5 * self.resolution), right, left
        )


class _State(NamedTuple):
    """A bracket for each end, with how far each of its sides misses q, on the probit scale.

    A perfect solve would put an end between the bracket's outer side and `inner`. The sign of
    `lean` is the side that last moved, and its size is the weight of the other side's miss.
    """

    rounds: Int[Array, ""]
    left: Pairs
    right: Pairs
    left_miss: Pairs
    right_miss: Pairs
    lean: Pairs
    inner: Pairs
    given_up: Bool[Array, "problems 2"]
    solver_gaps: Pairs
    found: Range
    x: Rows
    aimed_at: Bool[Array, "problems 2"]
    is_open: Open


def _search(ranges: Ranges, targets: PosteriorQuantile) -> Range:
    settings = ranges.settings
    support, start = _start(targets, ranges.priors, ranges.region.centre)
    # A quantile on a point mass can be missed by the test at it, or by the test just below it.
    alpha = _shared(settings.alpha, support, all(settings.ends))

    def step(state: _State) -> _State:
        terms = ranges.terms(_below(targets, state.x))
        found = probe(ranges, _negated(terms, targets.q), state.is_open, alpha)
        return _updated(state, found, support, targets.q, settings.tol)

    last = repeat(_goes_on, step, start, is_traced((ranges, targets, start)))
    priors = ranges.priors
    noise = np.ones(targets.shape) if targets.sets else targets.at.noise
    return _opened(start, last, priors, noise) if isinstance(priors, AllPriors) else last.found


@quick_jit
def _opened(first: _State, last: _State, priors: AllPriors, noise: Numbers) -> Range:
    """Among all priors the first bracket is only a guess, so an end that stays on it is open."""
    outer = [jnp.where(_IS_LOWER, state.left, state.right) for state in (first, last)]
    stays = (outer[0] == outer[1]) & ~jnp.isnan(last.found.ends) & (noise[:, None] > 0)
    ends = jnp.where(stays, jnp.array([priors.lowest, priors.highest]), last.found.ends)
    return last.found._replace(ends=ends)


@quick_jit
def _start(
    targets: PosteriorQuantile, priors: PriorClass, centre: Array
) -> tuple[_Support, _State]:
    """Every prior's quantile is among the components', which Cantelli's inequality bounds."""
    oriented, q = targets._oriented(priors), targets.q[:, None]
    posterior, log_weights = targets._posterior(oriented.split()[0])
    possible = jnp.broadcast_to(log_weights > -jnp.inf, (len(q), log_weights.shape[-1]))
    (is_atom, location), mean, variance = posterior.atoms(), posterior.mean(), posterior.variance()
    lowest, highest = oriented.extent()
    low = jnp.maximum(mean - 1.01 * jnp.sqrt(variance * (1 - q) / q), jnp.min(lowest))
    high = jnp.minimum(mean + 1.01 * jnp.sqrt(variance * q / (1 - q)), jnp.max(highest))
    low = jnp.where(possible, jnp.where(is_atom, location, low), jnp.inf).min(1, keepdims=True)
    high = jnp.where(possible, jnp.where(is_atom, location, high), -jnp.inf).max(1, keepdims=True)
    # Where no component is possible, the first solve finds that the target is not defined.
    low, high = (jnp.where(jnp.isfinite(end), end, 0.0) for end in (low, high))

    if isinstance(priors, AllPriors):
        # Mass near the data keeps a posterior from going further the other way.
        own = (low + high) / 2 if targets.sets else raw_estimate(targets.at)[:, None]
        mirrors = 2 * own - jnp.hstack([high, low])
        mirrors = jnp.clip(mirrors, priors.lowest, priors.highest)
        low, high = jnp.minimum(low, mirrors[:, :1]), jnp.maximum(high, mirrors[:, 1:])
        low, high = (
            jnp.maximum(2 * low - high, priors.lowest),
            jnp.minimum(2 * high - low, priors.highest),
        )

    atoms = jnp.where(possible & is_atom, location, jnp.inf)
    largest = jnp.max(jnp.where(atoms < jnp.inf, jnp.abs(atoms), 0), axis=1, keepdims=True)
    resolution = 3 * jnp.maximum(oriented.slack(), ROUNDING * largest) + 1e-280
    low -= resolution * jnp.any(atoms == low, axis=1, keepdims=True)
    left, right = jnp.tile(low, 2), jnp.tile(high, 2)
    extremes = jnp.broadcast_to(centre[: priors.size], (len(q), 2, priors.size))
    zeros = jnp.zeros_like(left)
    support = _Support(atoms, resolution, (high - low)[:, 0])
    state = _State(
        jnp.zeros((), int),
        left,
        right,
        zeros - jnp.inf,
        zeros + jnp.inf,
        zeros,
        jnp.hstack([high, low]),
        zeros > 0,
        zeros,
        Range(jnp.hstack([low, high]), zeros[:, 0], extremes),
        zeros[:, 0],
        zeros > 0,
        jnp.ones(len(q), bool),
    )
    return support, _aimed(state, support, zeros == 0, zeros)


@quick_jit
def _shared(alpha: Numbers, support: _Support, two_sided: bool) -> Numbers:
    return alpha / (1 + (two_sided & jnp.any(support.atoms < jnp.inf)))


@quick_jit
def _goes_on(state: _State) -> Array:
    return (state.rounds < _MOST_ROUNDS) & state.is_open.any()


@quick_jit
def _below(targets: PosteriorQuantile, x: Rows) -> PosteriorProbability:
    return PosteriorProbability(targets.at, upper=x).flatten()


@quick_jit
def _negated(terms: Ratios, q: Numbers) -> Ratios:
    """Minus the probability, whose lower end sets the quantile's. Rows of one q are neighbours."""
    return terms.negated()._replace(keys=jnp.asarray(terms.keys).at[:, 0].add(q))


@quick_jit
def _updated(state: _State, seen: Probe, support: _Support, q: Numbers, tol: Numbers) -> _State:
    ends, reached = -seen.ends, -seen.reached
    x, q = jnp.stack([state.x] * 2, axis=1), q[:, None]
    inside, below = (state.left < x) & (x < state.right), ends < q
    moved = jnp.where(inside, jnp.where(below, -1.0, 1.0), 0.0)
    miss = jnp.clip(ndtri(jnp.clip(ends, 0, 1)) - ndtri(q), -_LARGEST_MISS, _LARGEST_MISS)
    left, left_miss = select(moved < 0, (x, miss), (state.left, state.left_miss))
    right, right_miss = select(moved > 0, (x, miss), (state.right, state.right_miss))
    # Anderson and Björck's rule: a side that stays twice running counts for less.
    progress = 1 - miss / jnp.where(below, state.left_miss, state.right_miss)
    lean = jnp.where(moved * state.lean > 0, state.lean * jnp.fmax(progress, 0.25), moved)

    proves = jnp.where(
        _IS_LOWER,
        (reached >= q) & (left < x) & (x < state.inner),
        (reached < q) & (state.inner < x) & (x < right),
    )
    inner = jnp.where(proves, x, state.inner)
    extremes = select(proves, seen.extremes, state.found.extremes)
    is_outer = moved == jnp.where(_IS_LOWER, -1, 1)
    solver_gaps = jnp.where(is_outer, seen.gap[:, None], state.solver_gaps)

    least = support.snapped(jnp.where(_IS_LOWER, left, inner), right)
    most = jnp.where(_IS_LOWER, inner, right)
    floor = NARROWEST * support.span + 1e-300
    width = jnp.maximum(least[:, 1] - most[:, 0], floor)[:, None]
    gaps = (most - least) / width

    updated = state._replace(
        left=left,
        right=right,
        left_miss=left_miss,
        right_miss=right_miss,
        lean=jnp.where(inside & state.aimed_at, lean, state.lean),
        inner=inner,
        solver_gaps=solver_gaps,
    )
    likely_width = jnp.maximum(width, left[:, 1:] - right[:, :1])
    updated = _aimed(updated, support, (gaps > tol) & ~state.given_up, tol * likely_width)
    failed = jnp.isnan(seen.ends).any(1) | jnp.isnan(seen.gap)
    found = Range(
        jnp.where(failed[:, None], jnp.nan, jnp.where(_IS_LOWER, least, most)),
        jnp.where(failed, seen.gap, jnp.maximum(gaps, solver_gaps).max(1)),
        extremes,
    )
    updated = updated._replace(found=found, is_open=updated.is_open & ~failed)
    return _State(state.rounds + 1, *select(state.is_open, updated[1:], state[1:]))


def _aimed(state: _State, support: _Support, is_open: Array, tolerance: Numbers) -> _State:
    """The state with its next x, for each open end in turn."""
    left, right, size = state.left, state.right, state.right - state.left
    short = -state.left_miss * jnp.where(state.lean > 0, state.lean, 1)
    total = short + state.right_miss * jnp.where(state.lean < 0, -state.lean, 1)
    share = jnp.where((total > 0) & (total < jnp.inf), short / total, 0.5)
    x = jnp.clip(left + share * size, left + tolerance / 4, right - tolerance / 4)

    # The ends jump at point masses, so those come first, and then the place just below one.
    atoms = support.atoms[:, None]
    between = (left[..., None] < atoms) & (atoms < right[..., None])
    nearest = jnp.argmin(jnp.where(between, jnp.abs(atoms - x[..., None]), jnp.inf), axis=-1)
    x = jnp.where(support.has_atom(right), right - support.resolution, x)
    x = jnp.where(between.any(-1), jnp.take_along_axis(support.atoms, nearest, 1), x)

    # A bracket can close on an x where the solve's own gap hides the sign. One further in may not.
    closed = (size <= tolerance / 2) | (support.snapped(left, right) == right)
    x = jnp.where(
        closed, jnp.where(_IS_LOWER, left + 0.95 * tolerance, right - 0.95 * tolerance), x
    )

    upper = is_open[:, 1] & (~is_open[:, 0] | (state.rounds % 2 == 0))
    aimed_at = upper[:, None] != _IS_LOWER
    return state._replace(
        x=jnp.where(upper, x[:, 1], x[:, 0]),
        aimed_at=aimed_at,
        given_up=state.given_up | (closed & is_open & aimed_at),
        is_open=is_open.any(1),
    )
