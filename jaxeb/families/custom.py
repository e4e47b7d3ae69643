"""Observations with a likelihood of the user's own."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeb.core.arrays import Condition, finite, non_negative, positive, whole
from jaxeb.core.functions import pinned
from jaxeb.kernels import logspace
from jaxeb.kernels.quadrature import peak_landmarks, peak_quadrature
from jaxeb.kernels.series import Partial, series
from jaxeb.kernels.special import Tail
from jaxeb.kernels.staging.sizes import rounded_up
from jaxeb.kernels.staging.tracing import Numbers, concrete
from jaxeb.models.likelihood import Likelihood, likelihood_of
from jaxeb.models.scales import StableScale
from jaxeb.priors import PriorClass, UniformMixtures
from jaxeb.priors.distribution import Values
from jaxeb.samples.base import Sample

# Searches over z or μ stop here.
REACH = 1e12
_TERMS_CHECKED = 1 << 16
_MASS_TOLERANCE = 1e-6
# The error that a curvature bounds is itself at most 1, so this stands for no bound.
_ANY_CURVATURE = 1e100
# The first landmarks are this many standard deviations from the peak of a normal likelihood.
_SPREADS = 1.2
# The search for a landmark gives up a little beyond this.
_WIDEST = 5e6


class CustomSample(Sample):
    """z has the log density, or log probability, `log_likelihood(z, mu, noise)`.

    Args:
        z: the observations.
        log_likelihood: a JAX function of three numbers.
        noise: a known positive number for all units or for each, passed to the functions.
        cdf: `cdf(z, mu, noise)` = P(Z ≤ z). Without it the likelihood is summed or integrated
            over `support` wherever cells are needed, so it must include its constants.
        discrete: whether z is a count: 0, 1, 2, …
        support: the ends of the range of z. The functions are called only inside it.
        parameter_range: the ends of the range of μ.
        curvature: a bound on the second derivative of `cdf` in log noise, for every z and μ.
            Intervals need it only where the noise takes too many values to keep each apart.
        counts: how often each row was seen.
    """

    log_likelihood: Callable = eqx.field(static=True)
    cdf: Callable | None = eqx.field(static=True)
    discrete: bool = eqx.field(static=True)
    support: tuple[float, float] = eqx.field(static=True)
    parameter_range: tuple[float, float] = eqx.field(static=True)
    curvature: float | None = eqx.field(static=True)
    noise_name = "noise"
    parameter_name = "parameter"

    def __init__(
        self,
        z: Any,
        log_likelihood: Callable,
        noise: Any = 1.0,
        *,
        cdf: Callable | None = None,
        discrete: bool = False,
        support: tuple[float, float] = (-math.inf, math.inf),
        parameter_range: tuple[float, float] = (-math.inf, math.inf),
        curvature: float | None = None,
        counts: Any = None,
        covariates: Any = None,
        clusters: Any = None,
    ):
        log_likelihood = pinned(log_likelihood, "log_likelihood", "z", "mu", "noise")
        cdf = None if cdf is None else pinned(cdf, "cdf", "z", "mu", "noise")
        if curvature is not None and not curvature >= 0:
            raise ValueError(f"curvature must not be negative; got {curvature}.")
        lowest, highest = _ends(support, "support")
        self.log_likelihood, self.cdf, self.discrete = log_likelihood, cdf, bool(discrete)
        self.support = (max(lowest, 0.0) if discrete else lowest, highest)
        self.parameter_range, self.curvature = _ends(parameter_range, "parameter_range"), curvature
        super().__init__(z, noise, counts, covariates, clusters)

    def log_density(self, z: Array, mu: Array, noise: Array) -> Array:
        return _elementwise(self.log_likelihood, z, mu, noise)

    def distribution(self, z: Array, mu: Array, noise: Array) -> Array:
        """P(Z ≤ z), for a z inside the support. It is NaN where the integration fails."""
        if self.cdf is not None:
            return _elementwise(self.cdf, z, mu, noise)
        if self.discrete:
            return self._summed(z, mu, noise)
        below, above = self._integrated(z, mu, noise)
        total = below + above
        return below / jnp.where(jnp.abs(total - 1) < _MASS_TOLERANCE, total, jnp.nan)

    def inner_value(self) -> float:
        """A z at which the distribution function is defined."""
        return math.ceil(self.support[0]) if self.discrete else _inside(*self.support)

    def require_cdf(self) -> None:
        noise = concrete(self.noise)
        if self.cdf is not None or noise is None:
            return
        mu, noise = _inside(*self.parameter_range), np.nanmax(noise).astype(float)
        with jax.core.eval_context():
            total = concrete(_total_mass(self.bare(), mu, noise))
        if total is not None and not abs(total - 1) < _MASS_TOLERANCE:
            raise ValueError(
                f"The likelihood has a total mass of {total:.7g} over z, and not 1, at mu={mu:g} "
                f"and noise={noise:g}. Include its constants and set `discrete` and `support`; or, "
                "if it has several peaks, a pole or very long tails, give its cdf=."
            )

    def require_levels(self, exact: bool) -> None:
        if not exact and self.curvature is None:
            raise ValueError(
                "The noise takes too many values for a summary to keep each apart. Give the "
                "CustomSample a bound as curvature=, or round the noise to a few hundred values."
            )

    def cdf_curvature(self, lowest_noise: Numbers) -> float:
        return _ANY_CURVATURE if self.curvature is None else self.curvature

    def _summed(self, z: Array, mu: Array, noise: Array) -> Array:
        def step(m: Any, partial: Partial, z: Array, mu: Array, noise: Array) -> Partial:
            value = jnp.minimum(self.inner_value() + m, self.support[1])
            mass = jnp.exp(self.log_density(value, mu, noise))
            counted = self.inner_value() + m <= z
            # The term only tells the series whether to go on.
            total = partial.total + jnp.where(counted, mass, 0.0)
            return Partial(total, jnp.where(counted, jnp.ones_like(total), 0.0))

        return series(lambda *at: step(0.0, Partial(jnp.zeros(()), jnp.zeros(())), *at), step)(
            z, mu, noise
        )

    def _integrated(self, z: Array, mu: Array, noise: Array) -> Array:
        """The mass on each side of z."""
        z, mu, noise = jnp.broadcast_arrays(z, mu, noise)
        low, high = (jnp.full_like(z, end) for end in np.clip(self.support, -REACH, REACH))
        ends = jnp.stack([low, z]), jnp.stack([z, high])
        return jnp.exp(
            peak_quadrature(lambda x: self.log_density(x, mu, noise), *ends).log_integral
        )

    def _rules(self) -> list[Condition]:
        low, high = self.support
        wording = f"lie in the support [{low:g}, {high:g}]"
        inside = Condition("z", wording, lambda z: (low <= z) & (z <= high), (self.z,))
        rules = [finite("z", self.z), positive("noise", self.noise)]
        counted = [non_negative("z", self.z), whole("z", self.z)] if self.discrete else []
        return [*rules, *counted, inside]


@jax.jit
def _total_mass(family: CustomSample, mu: Array, noise: Array) -> Array:
    start = jnp.array(family.inner_value(), float)
    if not family.discrete:
        return family._integrated(start, mu, noise).sum()
    values = start + np.arange(min(_TERMS_CHECKED, family.support[1] - family.inner_value() + 1))
    return jnp.nansum(jnp.exp(family.log_density(values, mu, noise)))


def _elementwise(function: Callable, *arguments: Any) -> Array:
    return jnp.vectorize(lambda *numbers: jnp.asarray(function(*numbers), float))(*arguments)


def _inside(low: float, high: float) -> float:
    """A point of the range that is not special, as 0 and 1 can be."""
    step = 0.37 * (high - low if high - low < math.inf else 1.0)
    return low + step if low > -math.inf else min(high, 2 * step) - step


def _ends(ends: Any, name: str) -> tuple[float, float]:
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ValueError(f"{name} must be a lower and a higher number; got {ends}.")
    return float(ends[0]), float(ends[1])


@likelihood_of(CustomSample)
class CustomLikelihood(Likelihood):
    family: CustomSample
    log_concave: ClassVar[bool] = False
    # An upper tail is known only as 1 − cdf.
    faintest: ClassVar[float] = 1e-10

    @classmethod
    def of(cls, sample: Any) -> Self:
        return cls(sample.z, sample.noise, sample.bare())

    def log_density(self, mu: Values) -> Values:
        return self.family.log_density(self.z, mu, self.noise)

    def cdf(self, mu: Values) -> Values:
        return self.family.distribution(self.z, mu, self.noise)

    def tail(self, mu: Values) -> Tail:
        cdf = self.cdf(mu)
        mass = jnp.where(cdf < 0.5, cdf, 1 - cdf)
        return Tail(logspace.log(jnp.where(mass < 0, 0.0, mass)), cdf < 0.5)

    def certain(self) -> tuple[Array, Array]:
        low, high = self.family.support
        return self.z < low if self.family.discrete else self.z <= low, self.z >= high

    def uncertain_z(self) -> float:
        return self.family.inner_value()

    def landmarks(self) -> Values:
        return peak_landmarks(
            self.log_density, *np.clip(self.family.parameter_range, -REACH, REACH)
        )

    def fall(self) -> Values:
        if self.family.cdf is None:
            raise ValueError(
                "Without cdf=, a CustomSample has cell probabilities only under DiscretePriors. "
                "Give its distribution function, or use that class."
            )
        return self.landmarks()


def likelihood_peaks(
    sample: CustomSample, z: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's most likely μ, and a standard error for it."""
    # Rows are repeated up to a size that similar data share.
    rows = (np.resize(x, rounded_up(z.size, 1024)) for x in (z, noise))
    with jax.core.eval_context():
        found = _peaks(sample.bare(), *rows)
    mode, width = (np.asarray(x)[: z.size] for x in found)
    if not ((width > 0) & (width < _WIDEST)).all():
        raise ValueError(
            "A default class needs the likelihood of each row to peak in μ, and some do not. "
            "Give the CustomSample a finite parameter_range, or pass a class as `priors`."
        )
    return mode, width / _SPREADS


@jax.jit
def _peaks(family: CustomSample, z: Array, noise: Array) -> tuple[Array, Array]:
    ends = np.clip(family.parameter_range, -REACH, REACH)
    mode, left, right = peak_landmarks(lambda mu: family.log_density(z, mu, noise), *ends)[:3]
    return mode, jnp.maximum(mode - left, right - mode)


def own_scale(sample: CustomSample) -> StableScale:
    """μ itself. Its `estimate` and `spread` only serve to find the rows that stand out."""

    def smooth(centre: np.ndarray, width: np.ndarray) -> PriorClass:
        ends = centre + np.sqrt(3) * np.outer([-1, 1], width)
        return UniformMixtures(*np.clip(ends, *sample.parameter_range))

    return StableScale(lambda z, noise: z, np.asarray, np.asarray, np.asarray, smooth)
