"""What one observed unit says of the prior, which no band on all the units can see.

If e(z, μ) has a mean of at most 1 given μ, then by Markov's inequality every unit has
E[e | its z] ≤ n / α, with probability 1 − α. For a unit that is one linear row on the prior: it
must have mass near that z. Here e = 2 / (p (2 − log p)²), for the two-sided p-value of z under μ.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxeb.kernels.envelopes import (
    constrained_maximum,
    is_growing,
    nearby_maximum,
    probed,
)
from jaxeb.kernels.logspace import odds_scaled
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.models import marginal
from jaxeb.models.likelihood import likelihood_at, likelihood_type
from jaxeb.models.neighbours import noise_class
from jaxeb.models.selection import log_seen
from jaxeb.priors.continuum import AllPriors, Stretches
from jaxeb.samples import Sample
from jaxeb.samples.placement import odds_factor, on_common_scale, standardised
from jaxeb.samples.rows import Rows
from jaxeb.summary import Summary
from jaxeb.targets.arguments import raw_estimate
from jaxeb.targets.base import Target
from jaxeb.targets.posterior import PosteriorTarget

_NEIGHBOURS = np.arange(-4, 4)
# A unit bounds μ to about this many of its standard errors, so noise that is off costs as many.
_REACH = 7.0
# Across a gap where a credit can peak, the target's log likelihood falls by less than this.
_STEEPEST = 10.0
_NEAR_UNIT, _AROUND_TARGET = 128, 48


class Anchors(NamedTuple):
    """Observed `rows` in order of their raw `estimates`, which are inf for uncounted ones.

    `by_noise` orders them by their class of noise first, and `keys` are sorted in that order.
    """

    rows: Sample
    estimates: Float[Numbers, " rows"]
    by_noise: Int[Numbers, " rows"]
    keys: Float[Numbers, " rows"]
    n: Numbers
    log_threshold: Numbers

    @classmethod
    def of(cls, summary: Summary, alpha: Numbers) -> "Anchors | None":
        if (rows := summary.observed) is None:
            return None
        xp, size, n = namespace(rows), rows.z.size, summary.n
        estimates = xp.where(
            xp.asarray(rows.counts) > 0, raw_estimate(on_common_scale(rows)), np.inf
        )
        order = xp.argsort(estimates)
        rows, estimates = jax.tree.map(lambda leaf: xp.asarray(leaf)[order], (rows, estimates))
        keys = noise_class(on_common_scale(rows).noise) * (size + 1) + np.arange(size)
        keys = xp.where(estimates < np.inf, keys, np.inf)
        by_noise, threshold = xp.argsort(keys), namespace(n, alpha).log(n / alpha)
        return jax.device_put(cls(rows, estimates, by_noise, keys[by_noise], n, threshold))

    def limits(self, target: PosteriorTarget, priors: AllPriors) -> Float[Array, " 2"]:
        """For one target: the negative of a lower bound, and an upper bound."""
        unit = self._nearest(on_common_scale(target.at))
        points = _points(unit, target.at, priors)
        values, log_weights = on_stretches(target, points, priors)
        own = points if (factor := odds_factor(unit)) is None else odds_scaled(points, factor)
        log_sizes, is_credit = self._row(unit, Stretches(own, priors, 1))
        # Between points a value can be its neighbours', and a credit can be theirs too.
        possible = log_weights > -jnp.inf
        values = jnp.where(possible, values, -jnp.inf)
        growing, values = is_growing(values), nearby_maximum(values, 1)
        least = -nearby_maximum(jnp.where(possible, -log_weights, -jnp.inf), 1)
        log_weights = jnp.where(
            is_credit & possible, jnp.maximum(least, log_weights - _STEEPEST), log_weights
        )
        is_void = ~possible & ~is_credit
        log_sizes = jnp.where(is_void, jnp.inf, log_sizes - jnp.where(is_void, 0, log_weights))
        bound = constrained_maximum(values, log_sizes, is_credit, growing)
        return jnp.where(unit.counts > 0, bound, jnp.inf)

    def _nearest(self, at: Sample) -> Rows:
        """The best of the units beside this z: among those of like noise, and among all."""
        size, estimate = len(self.keys), raw_estimate(at)
        estimate = jnp.abs(estimate) if self.rows.folded else estimate
        place = jnp.searchsorted(self.estimates, estimate)
        alike = jnp.searchsorted(self.keys, noise_class(at.noise) * (size + 1) + place)
        index = jnp.clip(jnp.stack([place, alike])[:, None] + _NEIGHBOURS, 0, size - 1)
        index = jnp.append(index[0], self.by_noise[index[1]])
        rows: Rows = jax.tree.map(lambda leaf: leaf[index], self.rows)
        some = on_common_scale(rows)
        places = jnp.stack(jnp.broadcast_arrays(raw_estimate(some), estimate), axis=1)
        peak, here = likelihood_at(some).log_density(jnp.clip(places, *some.parameter_range)).T
        cost = jnp.sqrt(2 * jnp.abs(peak - here)) + _REACH * jnp.abs(jnp.log(at.noise / some.noise))
        best = jnp.where(rows.counts > 0, jnp.nan_to_num(cost, nan=1e308), jnp.inf).argmin()
        return jax.tree.map(lambda a: a[best], rows)

    def _row(self, unit: Sample, points: Stretches) -> tuple[Array, Bool[Array, " points"]]:
        """The log size of f(z | μ) (n / α − e), and whether it is positive."""
        unit = unit.replace(counts=None, covariates=None)
        starts = jnp.stack([-jnp.inf, unit.z - unit.discrete])
        tails = marginal.log_between(unit, points, starts, jnp.stack([unit.z, jnp.inf]))
        log_p = jnp.log(2) + jnp.maximum(tails.min(0), jnp.log(likelihood_type(unit).faintest))
        if unit.selection() is not None:
            log_p -= log_seen(unit, points)
        log_p = jnp.clip(jnp.where(jnp.isnan(log_p), 0, log_p), -1e300, 0)
        excess = jnp.log(2) - log_p - 2 * jnp.log(2 - log_p) - self.log_threshold
        difference = jnp.maximum(excess, 0) + jnp.log(-jnp.expm1(-jnp.abs(excess)))
        log_density = marginal.log_density(unit.plain(), points)
        return log_density + difference, (excess < 0) & (log_density > -jnp.inf)


def on_stretches(
    target: Target, points: Array, priors: AllPriors
) -> tuple[Float[Array, "*shape 2 points"], Array]:
    """The negative of the target's least value around each point, its greatest, and log weights."""
    low, high = (target.ratio(Stretches(points, priors, side)) for side in (-1, 1))
    return jnp.stack([-low.values, high.values], axis=-2).astype(float), high.log_weights


def landmarks(unit: Sample, count: int | None = None) -> Float[Array, " points"]:
    """Sorted μ that outline one unit's likelihood, or `count` that fill in that outline."""
    factor, unit = odds_factor(unit), standardised(unit).plain()
    if unit.whole_noise:
        unit = unit.replace(z=jnp.minimum(unit.z, unit.noise - 1))
    marks = jnp.sort(likelihood_at(unit).landmarks().ravel())
    marks = marks if factor is None else odds_scaled(marks, 1 / factor)
    if count is None:
        return marks
    return jnp.interp(np.linspace(0, len(marks) - 1, count + 1), np.arange(len(marks)), marks)


def _points(unit: Sample, at: Sample, priors: AllPriors) -> Float[Array, " points"]:
    """Fine around the unit, and out to the unit's mirror image about the target."""
    near = landmarks(unit, _NEAR_UNIT)
    own, centre = (raw_estimate(on_common_scale(each)) for each in (unit, at))
    reach = jnp.abs(own - centre) + own - near[0]
    around = centre + reach * np.linspace(-1.5, 1.5, _AROUND_TARGET)
    points = jnp.concatenate([near, around, landmarks(at)])
    points = jnp.append(points, -points) if unit.folded else points
    points = jnp.clip(jnp.nan_to_num(points), priors.lowest, priors.highest)
    return probed(jnp.sort(points, stable=False), priors.lowest, priors.highest)
