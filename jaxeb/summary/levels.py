"""Distribution functions averaged over the levels of noise, and the error of that grouping."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxeb.families import BinomialSample
from jaxeb.kernels.binomial_tables import cdf_table, summable, summed_cdf
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.models import is_compatible, marginal_cdf
from jaxeb.priors import DiscretePriors, PriorClass
from jaxeb.samples import Sample
from jaxeb.summary import t_laws
from jaxeb.summary.layout import STRATA, Layout
from jaxeb.summary.shifts import ShiftNodes, shifted_rate
from jaxeb.summary.tally import Tally

_LEVELS_AT_ONCE = 8
# Shifted levels are so many that blocks are skipped in runs.
_SHIFTED_RUN = 16
_MOST_TERMS = 128


class Levels(NamedTuple):
    """Each level as a few noise values, with the share of all units that each stands for."""

    template: Sample
    noise: Float[Array, "levels nodes"]
    share: Float[Array, "levels nodes"]
    needed: Bool[Array, "levels nodes"]
    variance: Float[Array, " levels"]
    lowest: Float[Array, " levels"]
    highest: Float[Array, " levels"]
    stratum: Int[Array, " levels"]
    rescale: Float[Array, " levels"]
    df: Float[Array, "levels nodes"] | None = None
    other_error: Float[Array, "levels 1"] | float = 0.0
    shifted: ShiftNodes | None = None

    def probabilities(
        self,
        cuts: Numbers,
        priors: PriorClass,
        tilt: Float[Array, "levels nodes components"] | None = None,
    ) -> Float[Array, "strata cells components"]:
        """The expected share of all units in each stratum and cell. `tilt` multiplies `share`."""
        return jnp.maximum(jnp.diff(self._up_to(cuts, priors, tilt), axis=1, prepend=0.0), 0.0)

    def _up_to(self, cuts: Numbers, priors: PriorClass, tilt: Array | None) -> Array:
        points = jnp.append(cuts, jnp.inf)
        thresholds = self._thresholds(points)

        def cdf(level: Any, node: Any) -> Array:
            at = self.template.replace(z=thresholds[level], noise=self.noise[level, node, None])
            at = at if self.df is None else t_laws.with_df(at, self.df[level, node, None])
            if self.shifted is None:
                values = (marginal_cdf if self._strata == 1 else _tabulated_cdf)(at, priors)
            else:
                tau = priors.components().mean()
                hits = tau * jnp.exp(self.shifted.shifts[level, node, None])
                chances = (x / (hits + (1 - tau)) for x in (hits, 1 - tau))
                values = cdf_table(thresholds[level], self.noise[level, node, None], *chances)
            values = jnp.where((points < jnp.inf)[:, None], values, 1.0)
            values = values if tilt is None else values * tilt[level, node, None]
            return self.share[level, node, None, None] * values

        if self._strata == 1:
            return cdf(0, slice(None)).sum(0, keepdims=True)

        @jax.checkpoint
        def add_block(total: Array, block: Array) -> tuple[Array, None]:
            level, node = jnp.divmod(block, self.noise.shape[1])
            return total.at[self.stratum[level]].add(cdf(level, node)), None

        @jax.checkpoint
        def add_run(total: Array, run: Array) -> tuple[Array, None]:
            def add(total: Array) -> Array:
                return jax.lax.scan(add_block, total, run)[0]

            return jax.lax.cond(self.needed.ravel()[run[0, 0]], add, lambda same: same, total), None

        # The nodes in use come first, so that a table of fixed size costs only what it holds.
        length = 1 if self.shifted is None else _SHIFTED_RUN
        runs = jnp.argsort(~self.needed.ravel()).reshape(-1, length, _LEVELS_AT_ONCE)
        return jax.lax.scan(add_run, jnp.zeros((STRATA, points.size, priors.size)), runs)[0]

    def errors(self, cuts: Numbers) -> Float[Array, "strata cuts"]:
        """For every prior, a bound on the error in a stratum's share up to each cut."""
        if self.shifted is None:
            return self.noise_errors(cuts)
        errors = jnp.where(cuts < jnp.inf, self.shifted.errors(self._thresholds(cuts)), 0.0)
        return self.noise_errors(cuts) + jax.ops.segment_sum(errors, self.stratum, STRATA)

    def noise_errors(self, cuts: Numbers) -> Float[Array, "strata cuts"]:
        """The part of `errors` that is not the shifts'."""
        widest = self.template.replace(z=self._thresholds(cuts), noise=self.highest[:, None])
        # Around a level's mean the first-order terms cancel, which leaves half the variance.
        bend = widest.cdf_curvature(self.lowest[:, None]) * self.variance[:, None] / 2
        errors = jnp.where(cuts < jnp.inf, jnp.minimum(bend + self.other_error, 1.0), 0.0)
        return jax.ops.segment_sum(self.share.sum(1)[:, None] * errors, self.stratum, self._strata)

    @property
    def _strata(self) -> int:
        return 1 if self.stratum.size == 1 else STRATA

    def _thresholds(self, cuts: Numbers) -> Float[Array, "levels cuts"]:
        """The largest z with z * rescale ≤ cut, rounded just as in the pass; 0 for padding."""
        points, rescale = jnp.where(cuts < jnp.inf, cuts, 0.0), self.rescale[:, None]
        if not self.template.discrete:
            return jnp.broadcast_to(points, (rescale.size, points.size))
        if self.shifted is not None:
            points = jnp.asarray(shifted_rate(points, self.shifted.cut_shifts[:, None]))
        guess = jnp.floor(points / rescale)
        return guess + ((guess + 1) * rescale <= points) - (guess * rescale > points)


def _tabulated_cdf(at: Sample, priors: PriorClass) -> Float[Array, "levels cuts components"]:
    """`marginal_cdf`, by sums of probabilities where successes or failures are few."""
    if type(at) is not BinomialSample or not isinstance(priors, DiscretePriors):
        return marginal_cdf(at, priors)

    z, trials = jnp.asarray(at.z), jnp.asarray(at.noise)

    def summed() -> Array:
        p = priors.components().mean()[None]
        return summed_cdf(z, trials, p, 1 - p, _MOST_TERMS)

    few = summable(z, trials, _MOST_TERMS).all() & is_compatible(at, priors)
    return jax.lax.cond(few, summed, lambda: marginal_cdf(at, priors))


def typical_noise(template: Sample, tally: Tally) -> Float[Array, ""]:
    """The geometric mean of the noise, or the mean if it is whole."""
    n, total, _ = jnp.sum(tally.moments[:3], axis=1)
    return total / n if template.whole_noise else jnp.exp(total / n)


def noise_levels(template: Sample, layout: Layout, tally: Tally) -> Levels:
    """The levels of a tally, each at the mean of its units."""
    units, first, second = tally.moments[:3]
    occupied = tally.lowest <= tally.highest
    lowest = jax.lax.stop_gradient(jnp.where(occupied, tally.lowest, 1.0))
    highest = jax.lax.stop_gradient(jnp.where(occupied, tally.highest, 1.0))
    exact = (lowest == highest) | (units == 0)
    share = (units / units.sum())[:, None]
    units = jnp.where(units > 0, units, 1.0)
    mean = first / units
    variance = second / units - mean**2

    if template.whole_noise:
        # Interpolating between the whole numbers on either side is itself exact for two values.
        mean = jnp.where(exact, lowest, mean)
        floor = jnp.clip(jnp.floor(mean), lowest, jnp.maximum(highest - 1, lowest))
        above = mean - floor
        noise = jax.lax.stop_gradient(jnp.stack([floor, floor + 1], axis=1))
        share = share * jnp.stack([1 - above, above], axis=1)
        variance = variance - above * (1 - above)
    else:
        # An exact level keeps its value to the last bit, and takes its derivative from the mean.
        shift = jnp.where(tally.moments[0] > 0, mean - jax.lax.stop_gradient(mean), 0.0)
        noise = jnp.where(exact, lowest * jnp.exp(shift), jnp.exp(mean))[:, None]
        if template.selection() is not None and units.size > 1:
            # A unit at the edge of its own selection may be impossible at the level's mean noise.
            width = jnp.log(highest / lowest)
            above = jax.lax.stop_gradient((mean - jnp.log(lowest)) / jnp.where(exact, 1.0, width))
            above = jnp.where(exact, 0.0, above.clip(1e-3, 1 - 1e-3))
            noise = jnp.stack([lowest, highest], axis=1) * jnp.exp(shift)[:, None]
            share, variance = share * jnp.stack([1 - above, above], axis=1), width**2 / 4
    variance = jnp.where(exact, 0.0, jnp.maximum(variance, 0.0))
    needed = jnp.stack([occupied, lowest < highest], axis=1)[:, : noise.shape[1]]

    stratum, rescale = jnp.asarray(layout.stratum), jnp.asarray(layout.rescale)
    if units.size == 1:
        stratum, rescale = jnp.zeros(1, int), rescale[(layout.noise_edges < highest).sum(), None]
    levels = Levels(template, noise, share, needed, variance, lowest, highest, stratum, rescale)
    if layout.shifts is not None:
        return _with_shifts(levels, layout.shifts.centres, layout, tally)
    if len(tally.moments) == 3:
        return levels
    noise, df, within, needed, variance, error = t_laws.nodes(tally.moments[3:])
    return levels._replace(
        noise=noise,
        df=df,
        share=share * within,
        needed=needed,
        variance=variance,
        other_error=error[:, None],
    )


def _with_shifts(levels: Levels, centres: Numbers, layout: Layout, tally: Tally) -> Levels:
    nodes = ShiftNodes.of(layout.noise_edges, centres, tally.moments[3:], layout.by_rate)
    (units, first, second), (fewest, most) = tally.moments[:3], nodes.trials.T
    # Interpolation errs by half the curvature times the mean of (trials − fewest)(most − trials).
    spread = ((fewest + most) * first - second) / jnp.where(units > 0, units, 1) - fewest * most
    spread = jnp.where(levels.lowest >= most, 0.0, jnp.maximum(spread, 0.0))
    return levels._replace(
        noise=jnp.tile(nodes.trials, 2),
        share=nodes.share,
        needed=nodes.needed,
        variance=spread,
        lowest=fewest,
        highest=most,
        # Nothing is known of trials beyond the layout's last edge.
        other_error=1.0 * (levels.highest > most)[:, None],
        shifted=nodes,
    )
