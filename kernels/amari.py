"""Bias-aware intervals from minimax affine estimators, and their inversion for ratios."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float

from .affine import Readings
from .conic import reuse
from .conic.form import Frame, Solution, certified_maximum
from .conic.problems import Minimax, PairProblem
from .conic.region import Region
from .conic.sensitivity import moving_influence, moving_maximum
from .conic.solver import select
from .conic.sweep import Search, trivial_solutions
from .critical import half_width, variance_price
from .ranges import SIGNS, Range, Ratios, capped_range

Sides = Float[Array, "problems sides"]

# Limits this near to 0, beside the functional's size, are 0 to rounding.
_ROUNDING = 1e-12
# The rounds before the last only place its knots, so their gaps may be this much larger, up to a
# limit. That moves an end by some thousandths of the width.
_ROUGH, _ROUGHEST = 200.0, 0.05
_FEWEST_POINTS = 1.7


class Fold(NamedTuple):
    """A pilot set and a design, with the readings of the data that they are used on."""

    region: Region
    design: Float[Array, "rank components"]
    readings: Readings


class Rule(eqx.Module):
    """The interval's level, which ends it has, and whether to tune the estimator for length."""

    alpha: Float[Array | np.ndarray, "*batch"]
    ends: tuple[bool, bool] = eqx.field(static=True)
    shortest: bool = eqx.field(static=True)

    @property
    def rounds(self) -> int:
        return 3 if self.shortest else 2

    def next_price(self, bias: Array, se: Array) -> Array:
        if not self.shortest:
            return jnp.ones_like(bias)
        return variance_price(bias, se, self.alpha, all(self.ends))

    def limits(self, estimate: Array, bias: Array, se: Array, lean: Array) -> tuple[Array, Array]:
        """An end that is not asked for is put where it cannot exclude 0."""
        errors = leaning_errors(se, lean, -ndtri(self.alpha / 2))
        below, above = half_width(bias, errors, self.alpha, all(self.ends))
        lower, upper = estimate - below, estimate + above
        return lower if self.ends[0] else -below, upper if self.ends[1] else above


def leaning_errors(se: Array, lean: Array, critical: Array) -> Float[Array, "2 ..."]:
    """The standard errors for the limit below an estimate, and for the one above.

    Thin cells make the estimator skew, and its `se` too small just when it falls short. So, as in
    Wilson's interval, the side that it leans to takes the variance nearer to its limit: two thirds
    of the way there, which is the leading term of an Edgeworth expansion.
    """
    growth = critical / 3 * jnp.maximum(jnp.stack([-lean, lean]), 0)
    return growth + jnp.hypot(growth, se)


class Affine(NamedTuple):
    """The estimator offset + mean Q, centred so that its bias is at most `max_bias` either way."""

    influence: Float[Array, "problems sides rank"]
    offset: Sides
    max_bias: Sides
    estimate: Sides
    se: Sides
    gap: Float[Array, " problems"]
    solution: Solution


def worst_biases(
    frame: Frame, problems: PairProblem, found: Solution
) -> tuple[Float[Array, "problems sides rank"], Float[Array, "problems sides 2"]]:
    """A solve's influence, and how far the functional can be above and below its mean."""
    influence, (x, multipliers, _) = moving_influence(frame, problems, found), found.point
    bias, matrix = problems.bias(frame, influence), frame.region.rows.matrix
    worst = certified_maximum(jax.lax.stop_gradient(bias), found.allowance)
    return influence, moving_maximum(worst, x, multipliers, matrix, bias, jnp.ones(1))


def minimax(fold: Fold, problems: Minimax, search: Search, start: Solution | None = None) -> Affine:
    """The estimators of least bias² + price · variance, with a certified bias."""
    frame = Minimax.frame(fold.region, fold.design)
    found = search(frame, problems, start)
    influence, worst = worst_biases(frame, problems, found)
    offset = (worst[..., 0] - worst[..., 1]) / 2
    return Affine(
        influence,
        offset,
        max_bias=jnp.maximum(worst.mean(-1), 0) + fold.readings.grouping_bias(influence),
        estimate=offset + influence @ fold.readings.means,
        se=fold.readings.se(influence),
        gap=jax.lax.stop_gradient(problems).gap(found.attained, found.bound),
        solution=found,
    )


def linear_estimator(fold: Fold, ratios: Ratios, rule: Rule, search: Search) -> Affine:
    """The estimator behind the interval for a linear target."""
    functional, slack = jax.tree.map(lambda leaf: leaf[:, None], (ratios.values, ratios.slack))

    def tune(price: Array, _: None) -> tuple[Array, Affine]:
        found = minimax(fold, Minimax(functional, price, slack=slack), search)
        return rule.next_price(found.max_bias, found.se), found

    _, rounds = jax.lax.scan(tune, jnp.ones((len(functional), 1)), length=rule.rounds)
    return jax.tree.map(lambda leaf: leaf[-1], rounds)


class _Knots(NamedTuple):
    """Values c of a ratio, and limits for the functional (values − c)·weights at each."""

    c: Float[Array, "problems knots"]
    lower: Float[Array, "problems knots"]
    upper: Float[Array, "problems knots"]


def _last_held(
    c: Array, limit: Array
) -> tuple[Float[Array, " problems"], Bool[Array, " problems"]]:
    """The last c at which the line through four points is at least 0, and whether there is one."""
    holds = limit >= 0
    holds = holds.at[:, 3].set(holds[:, 2] & holds[:, 3])
    holds = jnp.cumsum(holds[:, ::-1], axis=1)[:, ::-1] > 0
    falls = holds[:, :-1] & ~holds[:, 1:]
    share = limit[:, :-1] / jnp.where(falls, -jnp.diff(limit, axis=1), 1)
    steps = jnp.diff(c, axis=1) * jnp.where(falls, share, holds[:, 1:])
    return c[:, 0] + steps.sum(1), holds[:, 0]


def _accepted(outer: _Knots, inner: _Knots) -> tuple[Float[Array, "problems 2"], Array]:
    """The ends of the c whose limits hold 0, and whether there are any.

    Estimators blend between knots, where the chord of the half-width bounds the blend's. Outward of
    an inner knot whose limit has crossed 0, that knot's estimator goes on rejecting. Inward it must
    not: where the denominator is all but unknown, each c would then face several tests.
    """
    c, lower, upper = jax.tree.map(lambda a, b: jnp.hstack([a[:, :1], b, a[:, 1:]]), outer, inner)
    (low, has_low), (high, has_high) = _last_held(c[:, ::-1], -lower[:, ::-1]), _last_held(c, upper)
    return jnp.stack([low, high], axis=1), has_low & has_high & (low <= high)


def ratio_interval(folds: tuple[Fold, ...], ratios: Ratios, rule: Rule, search: Search) -> Range:
    """Anderson–Rubin inversion within the pilot range. The ends are NaN if no value is accepted.

    The first round estimates at the pilot's ends, and each later one at the last round's ends.
    """
    values, weights = ratios.values, ratios.weights
    pilots = [capped_range(fold.region, ratios, search) for fold in folds]
    pilot = jnp.max(jnp.stack([p.ends for p in pilots]) * -SIGNS, axis=0) * -SIGNS

    if ratios.slack is not None:
        # Where a point or two carry all the weight, the slack leaves an estimator nothing to gain.
        is_coarse = weights.sum(1) < _FEWEST_POINTS * weights.max(1)
        weights = jnp.where(is_coarse[:, None], 0, weights)
    slack = None if ratios.slack is None else jnp.stack([ratios.slack * weights] * 2, axis=1)

    roughness = jnp.clip(_ROUGHEST / search.tol, 1, _ROUGH)

    def improve(carry: Any, index: Array) -> Any:
        outer, c, price, last = carry
        rough = search._replace(roughness=jnp.where(index < rule.rounds - 1, roughness, 1.0))
        c = jnp.stack([c.min(1), c.max(1)], axis=1)
        problems = Minimax((values[:, None] - c[..., None]) * weights[:, None], price, slack=slack)
        found = [minimax(fold, problems, rough, own) for fold, own in zip(folds, last, strict=True)]
        estimate, bias = jnp.array([(one.estimate, one.max_bias) for one in found]).mean(0)
        se = jnp.sqrt(sum(one.se**2 for one in found) + 1e-300) / len(folds)
        leans = (f.readings.lean(one.influence) for f, one in zip(folds, found, strict=True))
        lean = reuse.choice(lambda: jnp.stack([*leans]).sum(0) / len(folds) ** 2)
        rounding = _ROUNDING * jax.lax.stop_gradient(jnp.max(jnp.abs(values * weights), 1)[:, None])
        inner = _Knots(c, *rule.limits(estimate, bias + rounding, se, lean))
        outer = select(index == 0, inner, outer)
        # Each fold's estimator has a larger share of the variance than of the bias.
        price = rule.next_price(bias, se) / len(folds)
        gap = jnp.max(jnp.stack([one.gap for one in found]), axis=0)
        last = jax.lax.stop_gradient([one.solution for one in found])
        ends, accepted = _accepted(outer, inner)
        return (outer, ends, price, last), (gap, accepted)

    price = jnp.ones_like(pilot) / len(folds)
    blank = Minimax(jnp.zeros((*pilot.shape, values.shape[1])), price, slack=slack)
    unsolved = [trivial_solutions(Minimax.frame(f.region, f.design), blank) for f in folds]
    start = (_Knots(pilot, pilot, pilot), pilot, price, jax.lax.stop_gradient(unsolved))
    (outer, ends, _, last), (gaps, accepted) = reuse.scan(improve, start, jnp.arange(rule.rounds))

    rejected = ~accepted[-1] | (pilot[:, 0] > pilot[:, 1])
    # Where the pilot range sets an end, its gap counts; elsewhere the estimator's does.
    by_pilot = jnp.stack([outer.lower[:, 0] <= 0, outer.upper[:, 1] >= 0], axis=1)
    pilot_gap = jnp.max(jnp.stack([p.gap for p in pilots]), axis=0)
    gap = jnp.maximum(
        jnp.where(by_pilot.any(1), pilot_gap, 0), jnp.where(by_pilot.all(1), 0, gaps[-1])
    )
    hardest = last[0].point.x[:, jnp.arange(2), jnp.arange(2)[::-1], : values.shape[1]]
    ends = jnp.where(rejected[:, None], jnp.nan, ratios.released(ends))
    return Range(ends, gap, hardest)
