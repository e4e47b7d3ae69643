"""Binomial units whose log odds are each shifted from those of τ.

A level holds a narrow range of trials and of the shift. Each of its units is shared between the
two ends of the range of trials, as in linear interpolation. At each end, the shifts are replaced
by the two that match three moments (Gauss's rule).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxeb.kernels.binomial_tables import log_odds_bends, table_error
from jaxeb.kernels.logspace import odds_scaled
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.summary.cuts import piecewise_constant, take

LEVELS, TRIALS_QUANTILES = 8192, 1024
MOMENTS = 10
# Half a standard error to a level is enough: this many to a unit of log odds, per root of trials.
_FINEST = 3.0
# Below this variance of the shift, its third moment is lost in rounding.
_NARROW = 1e-12


class ShiftLevels(NamedTuple):
    """Levels that share a noise edge are told apart by `keys`. `centres` are typical shifts."""

    keys: Float[Numbers, " levels-1"]
    centres: Float[Numbers, " levels"]

    def level(self, edges: Numbers, trials: Numbers, shifts: Numbers) -> Numbers:
        xp = namespace(self, edges, trials, shifts)
        return xp.searchsorted(self.keys, _key(xp.searchsorted(edges, trials), shifts))


def _key(first: Numbers, shifts: Numbers) -> Numbers:
    """Between the number of the first level of some trials and the next, in order of shift."""
    return first + 0.5 + shifts / (2 + 2 * namespace(shifts).abs(shifts))


def shifted_rate(rate: Numbers, shifts: Numbers) -> Numbers:
    """An increasing map of all numbers, which adds to the log odds of those between 0 and 1."""
    xp = namespace(rate, shifts)
    inside = xp.clip(rate, 0, 1)
    return odds_scaled(inside, xp.exp(shifts)) + (rate - inside)


@piecewise_constant
def split_levels(
    edges: Numbers, trials: Numbers, shifts: Numbers
) -> tuple[Numbers, ShiftLevels, Numbers]:
    """Levels of trials, cut by shift. The last result is twice the middle rank of each's rows."""
    xp = namespace(edges, trials, shifts)
    tops, ordered = xp.append(edges, np.inf), xp.sort(shifts)
    rows = xp.diff(xp.searchsorted(xp.sort(trials), tops, side="right"), prepend=0)
    size = xp.minimum(tops, trials.max())
    # The error of a level falls as the fourth power of its width in standard errors.
    need = (rows * size**2) ** 0.2
    enough = 1 + _FINEST * xp.sqrt(size) * (ordered[-1] - ordered[0])
    parts = 1 + xp.minimum((LEVELS - tops.size) * need / need.sum(), enough).astype(int)

    level, ends = np.arange(LEVELS), xp.cumsum(parts)
    own = xp.minimum(xp.searchsorted(ends, level, side="right"), tops.size - 1)
    first, length = (ends - parts)[own], xp.cumsum(xp.diff(ordered, append=ordered[-1:]) ** (2 / 3))

    def shift_at(step: float) -> Numbers:
        index = xp.searchsorted(length, (level - first + step) / parts[own] * length[-1])
        return ordered[xp.minimum(xp.stack([index, index + 1]), ordered.size - 1)].mean(0)

    keys = xp.where(level + 1 < ends[own], _key(first, shift_at(1.0)), level + 1.0)
    seen = _key(xp.searchsorted(tops[own], trials), shifts)
    order = xp.argsort(seen)
    upto = xp.searchsorted(seen[order], keys, side="right")
    before = xp.append(xp.zeros(1, int), upto[:-1])
    centres = xp.where(upto > before, take(shifts[order], (before + upto) // 2), shift_at(0.5))
    return tops[own][:-1], ShiftLevels(keys[:-1], centres), before + upto


def trial_ends(edges: Numbers) -> tuple[Numbers, Numbers]:
    """The fewest and the most trials of each level. The last level has no most."""
    xp = namespace(edges)
    tops = xp.append(edges, np.inf)
    fewest = xp.floor(xp.append(0.0, edges)[xp.searchsorted(edges, tops)]) + 1
    return fewest, xp.where(tops < np.inf, xp.maximum(xp.floor(tops), fewest), fewest)


def shift_terms(edges: Numbers, level: Numbers, trials: Numbers, offsets: Numbers) -> list[Numbers]:
    """What each row adds to the moments: its share at each end, times powers of its offset."""
    xp = namespace(edges, level, trials, offsets)
    fewest, most = (xp.asarray(end)[level] for end in trial_ends(edges))
    above = xp.minimum((trials - fewest) / xp.maximum(most - fewest, 1), 1)
    square = offsets * offsets
    powers = 1.0, offsets, square, square * offsets, square * square
    return [share * power for share in (1 - above, above) for power in powers]


class ShiftNodes(NamedTuple):
    """Nodes for each of the two ends of a level, and what the rule there leaves out.

    The error at an end is at most `second` times the second derivative in the shift, and at most
    `fourth` times the fourth if the end has two nodes. `cut_shifts` take the cuts to each level.
    """

    trials: Float[Array, "levels 2"]
    shifts: Float[Array, "levels 4"]
    share: Float[Array, "levels 4"]
    needed: Bool[Array, "levels 4"]
    second: Float[Array, "levels 2"]
    fourth: Float[Array, "levels 2"]
    cut_shifts: Float[Array, " levels"]

    @classmethod
    def of(
        cls, edges: Numbers, centres: Numbers, moments: Numbers, by_rate: Numbers
    ) -> "ShiftNodes":
        """From the sums of `shift_terms` in each level. `share` is of all units."""
        units, *sums = jnp.transpose(moments.reshape(2, MOMENTS // 2, -1), (1, 2, 0))
        used = units > 0
        mean, m2, m3, m4 = (each / jnp.where(used, units, 1) for each in sums)
        variance = jnp.maximum(m2 - mean**2, 0.0)
        third = m3 - 3 * mean * m2 + 2 * mean**3
        fourth = m4 - 4 * mean * m3 + 6 * mean**2 * m2 - 3 * mean**4

        two = variance > _NARROW
        safe = jnp.where(two, variance, 1.0)
        middle = jnp.where(two, third / safe / 2, 0.0)
        half = jnp.sqrt(middle**2 + safe)
        lower, share = jnp.where(two, (half + middle) / (2 * half), 1.0), units / units.sum()
        offsets = jnp.hstack([mean + jnp.where(two, middle + side * half, 0.0) for side in (-1, 1)])
        return cls(
            trials=jnp.stack(trial_ends(edges), axis=1),
            shifts=offsets + centres[:, None],
            share=jnp.hstack([share * lower, share * (1 - lower)]),
            needed=jnp.hstack([used, two]),
            second=variance,
            fourth=jnp.maximum(fourth - variance**2 - third**2 / safe, 0.0) / 24,
            cut_shifts=jnp.where(by_rate, centres, 0.0),
        )

    def errors(self, thresholds: Float[Array, "levels cuts"]) -> Float[Array, "levels cuts"]:
        """For every τ, a bound on the error in the share of all units, given their trials."""
        total = jnp.zeros(thresholds.shape)
        for end in (0, 1):
            trials, second, fourth, two = (
                x[:, end, None] for x in (self.trials, self.second, self.fourth, self.needed[:, 2:])
            )
            bends = log_odds_bends(thresholds, trials)
            error = jnp.minimum(second * bends[0], jnp.where(two, fourth * bends[1], 1.0))
            error = jnp.minimum(error, 1.0) + table_error(thresholds, trials)
            total += self.share[:, end::2].sum(1, keepdims=True) * error
        return total
