"""Pensky's intervals: a ratio of two estimates, each with a bound on its error."""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeb.alternatives.shared import MOST_TRIALS, critical, scores_size
from jaxeb.alternatives.unit_means import Moments, Scalar, UnitEngine, snapped, unit_rows
from jaxeb.core.checks import require
from jaxeb.core.settings import Settings
from jaxeb.core.status import Status
from jaxeb.families import BinomialSample, NormalSample, PoissonSample
from jaxeb.kernels.alternatives import moments
from jaxeb.kernels.alternatives.ratios import (
    Bounded,
    bounded_mean,
    frequency,
    pensky_ends,
    plain_ratio,
)
from jaxeb.kernels.ranges import SIGNS
from jaxeb.methods.base import Ends, Engine, Evidence, Method
from jaxeb.summary import Summary
from jaxeb.targets import Target

_HIGHEST_MOMENT = 8
_ORDERS = range(2, 33, 2)


class Pensky(Method):
    """θ ± 2|θ|(δ₁ + δ₂) for a posterior moment, from the relative errors of its two parts.

    An interval is unbounded where the denominator's error δ₁ reaches 1/2, or a cell is empty.

    Args:
        order: that of the kernel for normal data. A higher one has less bias and wider ripples.
    """

    order: int = eqx.field(default=12, static=True)
    allows_clusters: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if np.ndim(self.order) or self.order not in _ORDERS:
            raise ValueError(f"order must be an even number from 2 to 32; got {self.order!r}.")

    def describe(self, summary: Summary) -> str:
        return "Pensky"

    def guarantee(self, summary: Summary) -> str:
        if summary.template.whole_noise:
            return "pointwise, asymptotic, only for a polynomial density of degree ≤ trials"
        return "pointwise, asymptotic, for any prior"

    def prepare(self, evidence: Evidence, settings: Settings) -> Engine:
        rows = unit_rows(evidence, "Pensky", (NormalSample, PoissonSample, BinomialSample))
        common = evidence.priors, settings, jnp.array(int(Status.OK)), rows
        if isinstance(rows, BinomialSample):
            return _Binomial(*common, scores_size(evidence.summary, _HIGHEST_MOMENT))
        if isinstance(rows, NormalSample):
            return _Normal(*common, int(self.order) // 2)
        return _Poisson(*common)


class _Engine(UnitEngine):
    name: ClassVar[str] = "Pensky"

    @abc.abstractmethod
    def parts(
        self, z: Scalar, noise: Scalar, m: Scalar, most: int
    ) -> tuple[Bounded, Bounded, Scalar]:
        """The numerator, the denominator, and a factor on their ratio."""

    @property
    def critical(self) -> Scalar:
        return critical(self.settings, parts=2)

    def one(self, z: Scalar, noise: Scalar, m: Scalar, most: int) -> tuple[Array, Scalar]:
        top, bottom, factor = self.parts(z, noise, m, most)
        return factor * pensky_ends(top, bottom), factor * plain_ratio(top[0], bottom[0])


class _Poisson(_Engine):
    def parts(
        self, z: Scalar, noise: Scalar, m: Scalar, most: int
    ) -> tuple[Bounded, Bounded, Scalar]:
        top, bottom, n, factor = self.poisson_counts(z, noise, m)
        return frequency(top, n, self.critical), frequency(bottom, n, self.critical), factor


class _Normal(_Engine):
    """In units of the target's standard error, the numerator is (d/dz + z)^m f(z)."""

    terms: int = eqx.field(static=True)

    highest_moment: ClassVar[int] = _HIGHEST_MOMENT

    def one(self, z: Scalar, noise: Scalar, m: Scalar, most: int) -> tuple[Array, Scalar]:
        at_limit = (noise == 0) | (noise == jnp.inf)
        ends, estimate = super().one(z, jnp.where(at_limit, 1, noise), m, most)
        exact = z ** m.astype(int)
        ends = jnp.where(at_limit, exact + SIGNS * noise, ends)
        return ends, jnp.where(at_limit, jnp.where(noise == 0, exact, jnp.nan), estimate)

    def parts(
        self, z: Scalar, noise: Scalar, m: Scalar, most: int
    ) -> tuple[Bounded, Bounded, Scalar]:
        observed, errors, counts = self.columns
        relative = snapped(errors / noise)
        counts = (relative <= 1) * counts
        bandwidth = moments.normal_bandwidth(jax.lax.stop_gradient(counts.sum()), self.terms)
        x, relative = (z - observed) / noise, jnp.minimum(relative, 1)

        def part(weights: Array) -> Bounded:
            values = moments.normal_kernel(weights, x, relative, bandwidth, self.terms)
            peak = jnp.abs(values * (counts > 0)).max()
            mean, error = bounded_mean(values, counts, peak, self.critical)
            return Bounded(mean, error + moments.normal_bias(weights, bandwidth, self.terms))

        return part(moments.derivative_weights(z / noise, m, most)), part(jnp.ones(1)), noise**m


class _Binomial(_Engine):
    """The numerator is a multiple of the chance of z + m successes in N + m trials.

    Units with that many trials estimate it for any prior, and those with N by regression.
    """

    size: int = eqx.field(static=True)

    highest_moment: ClassVar[int] = _HIGHEST_MOMENT

    def ends(self, targets: Target) -> Ends:
        if isinstance(targets, Moments) and targets.at.whole_noise:
            most, rule = targets.at.noise.max(), f"be at most {MOST_TRIALS} for Pensky"
            require(most <= MOST_TRIALS, most, "The target's trials", rule)
        return super().ends(targets)

    def parts(
        self, z: Scalar, noise: Scalar, m: Scalar, most: int
    ) -> tuple[Bounded, Bounded, Scalar]:
        successes, trials, counts = self.columns
        same, enough = (trials == noise) * counts, (trials >= noise) * counts
        regressed = moments.regressed(z, jnp.minimum(noise, self.size - 1 - m), m, self.size)
        exact = moments.subsampled(z + m, noise + m, successes, trials)
        values = jnp.where(trials == noise, regressed[successes.astype(int)], exact)
        used = jnp.where(trials >= noise + m, counts, same)
        top = bounded_mean(values, used, jnp.maximum(jnp.abs(regressed).max(), 1), self.critical)
        top = top._replace(error=jnp.where(used.sum() > 0, top.error, jnp.inf))

        at_z = moments.subsampled(z, noise, successes, trials) @ enough
        factor = jnp.exp(moments.log_rising(z, m) - moments.log_rising(noise, m))
        fits = (noise + m < self.size) | (same.sum() == 0)
        return top, frequency(at_z, enough.sum(), self.critical), jnp.where(fits, factor, jnp.nan)
