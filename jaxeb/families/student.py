"""Estimates that come with degrees of freedom."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.arrays import Condition, as_columns, as_floats, finite
from jaxeb.families.normal import NormalLikelihood, NormalNormal, location_scale
from jaxeb.families.reported import FromResults
from jaxeb.kernels.quadrature import in_front
from jaxeb.kernels.series import Partial, series
from jaxeb.kernels.special import (
    LOG_ROOT_TWO_PI,
    NORMAL_DF,
    Tail,
    stirling_error,
    student_log_density,
    student_tail,
)
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.models.base import ClosedPair, Tilted, closed_form
from jaxeb.models.likelihood import Likelihood, likelihood_of
from jaxeb.models.scales import stable_scale
from jaxeb.priors.distribution import Values
from jaxeb.priors.normal import Normal
from jaxeb.samples.base import Sample, standard_error

_DISTANCES = np.array([1.5, 5, 20, 80, 400, 2500, 20000])
_OFFSETS = np.concatenate([-_DISTANCES, [0], _DISTANCES])
# The sum over the log precision ends where its terms have fallen by this much, in log units.
_FALL = 25.0
_LOWEST_LOG_PRECISION = -230.0


class Part(NamedTuple):
    """With the chance `share`, a unit's noise is ratio · se · t(df + extra_df)."""

    share: Numbers
    ratio: Numbers
    extra_df: Numbers


class StudentSample(FromResults, Sample):
    """z ~ N(μ, σ²), where `se` is an estimate of σ on `df` degrees of freedom, as in a t-test.

    Fits and intervals first moderate the standard errors, by a prior for σ² that is fitted to them.
    One se for all units, as for t statistics, is taken as known. `df=inf` is the normal model.
    """

    df: Numbers
    parts: tuple[Part, ...]
    """Moderation makes the noise a mixture of t laws. Without parts it is se · t(df)."""
    discrete = False
    noise_name = "se"
    additive_noise = True
    command_name = "student"
    command_options = ("se", "df")

    def __init__(
        self,
        z: Any,
        se: Any,
        df: Any,
        *,
        counts: Any = None,
        covariates: Any = None,
        clusters: Any = None,
    ):
        z, se, df = as_columns(z, se, df)
        self.df, self.parts = as_floats(df, "df"), ()
        super().__init__(z, se, counts, covariates, clusters)

    @property
    def se(self) -> Numbers:
        return self.noise

    def settings(self) -> dict[str, Numbers]:
        return {"df": self.df}

    def cdf_curvature(self, lowest_noise: Numbers) -> float:
        # It rises with df, to the normal bound.
        return 0.326

    def _rules(self) -> list[Condition]:
        df = Condition("df", "be positive", lambda df: df > 0, (self.df,))
        return [finite("z", self.z), standard_error(self.se), df]


class KnownScaleStudentSample(StudentSample):
    """z = μ + se · T, where se is known and T has Student's law with `df` degrees of freedom."""

    # A summary holds moderated rows, so its Student family is always that of a known scale.
    saved_name = "StudentSample"
    saved_fields = ("df",)
    command_name = "known-scale"

    def __init__(
        self,
        z: Any,
        se: Any,
        df: Any,
        *,
        counts: Any = None,
        covariates: Any = None,
        clusters: Any = None,
    ):
        super().__init__(z, se, df, counts=counts, covariates=covariates, clusters=clusters)


def t_laws(
    rows: "StudentSample | StudentLikelihood",
) -> list[tuple[Numbers | float, Numbers, Numbers]]:
    """The share, scale and df of each t law in the noise of a Student sample or likelihood."""
    laws: list = [
        (part.share, part.ratio * rows.noise, rows.df + part.extra_df) for part in rows.parts
    ]
    return laws or [(1.0, rows.noise, rows.df)]


@likelihood_of(StudentSample)
class StudentLikelihood(Likelihood):
    df: Values
    parts: tuple[Part, ...] = ()
    log_concave: ClassVar[bool] = False

    @classmethod
    def of(cls, sample: Any) -> Self:
        return cls(sample.z, sample.noise, sample.df, sample.parts)

    def log_mixed(self, log_feature: Callable[..., Values]) -> Values:
        """The log of the mean of e^log_feature(scale, df) over the t laws of the noise."""
        logs = (jnp.log(share) + log_feature(scale, df) for share, scale, df in t_laws(self))
        return functools.reduce(jnp.logaddexp, logs)

    def log_density(self, mu: Values) -> Values:
        return self.log_mixed(
            lambda se, df: student_log_density(df, (self.z - mu) / se) - jnp.log(se)
        )

    def tail(self, mu: Values) -> Tail:
        log_mass = self.log_mixed(lambda se, df: student_tail(df, (self.z - mu) / se).log_mass)
        return Tail(log_mass, self.z < mu)

    def landmarks(self) -> Values:
        offsets = in_front(_OFFSETS, self.z.ndim)
        return jnp.concatenate([self.z + offsets * scale for _, scale, _ in t_laws(self)])


def log_precision_nodes(distance: Any, df: Any) -> tuple[Values, Values, Values]:
    """Start, stop and step: from a precision that explains `distance` standard errors, past 1."""
    xp = namespace(distance, df)
    df = xp.minimum(df, NORMAL_DF)
    fall = 2 * _FALL / df
    left = xp.log1p(distance**2 / df) + fall + xp.minimum(xp.sqrt(2 * fall), 1.0)
    step = (5 + 0.7 * (df + 1)) ** -0.5
    right = xp.log1p(fall + xp.sqrt(2 * fall)) + step
    return xp.maximum(-left, _LOWEST_LOG_PRECISION), right, step


def log_precision_density(u: Values, df: Values) -> Values:
    return _log_precision_shape(u, df) + _log_precision_peak(df)


def _log_precision_shape(u: Values, df: Values) -> Values:
    near = 1 + u / 3 * (1 + u / 4 * (1 + u / 5 * (1 + u / 6)))
    drop = jnp.where(jnp.abs(u) < 0.005, u * u / 2 * near, jnp.expm1(u) - u)
    return -jnp.minimum(df, NORMAL_DF) / 2 * drop


def _log_precision_peak(df: Values) -> Values:
    shape = jnp.minimum(df, NORMAL_DF) / 2
    return jnp.log(shape) / 2 - LOG_ROOT_TWO_PI - stirling_error(shape)


@closed_form(StudentLikelihood, Normal)
class StudentNormal(ClosedPair):
    """Student noise is normal noise of a random, gamma precision: this averages normal pairs."""

    def log_marginal(self) -> Values:
        return self.log_mean(lambda pair: pair.log_marginal())

    def marginal_tail(self) -> Tail:
        def log_tail(pair: NormalNormal) -> Values:
            return pair.marginal_tail().log_mass

        return Tail(self.log_mean(log_tail), self.likelihood.z < self.prior.location)

    def posterior(self) -> "StudentPosterior":
        return StudentPosterior(self.likelihood, self.prior)

    def log_mean(self, log_feature: Callable[..., Values], *points: Values) -> Values:
        """log E exp log_feature(pair, *points), by the trapezoid rule in the log precision."""

        def add(m: Any, total: Any, start: Any, stop: Any, step: Any, df: Any, *rest: Any):
            z, se, location, scale, *points = rest
            u = jnp.minimum(start + m * step, stop)
            pair = NormalNormal(NormalLikelihood(z, se * jnp.exp(-u / 2)), Normal(location, scale))
            term = _log_precision_shape(u, df) + log_feature(pair, *points)
            # A floor keeps the total finite, which the series needs in order to go on.
            total = jnp.logaddexp(total, jnp.where((u < stop) & (term > -1e14), term, -1e14))
            return Partial(total, jnp.where(u < stop, jnp.ones_like(total), 0.0))

        def of_law(se: Values, df: Values) -> Values:
            start, stop, step = jax.lax.stop_gradient(log_precision_nodes(distance / se, df))
            total = series(
                lambda *p: add(0.0, -1e14, *p), lambda m, so_far, *p: add(m, so_far.total, *p)
            )(start, stop, step, df, z, se, self.prior.location, self.prior.scale, *points)
            return total + _log_precision_peak(df) + jnp.log(step)

        z = self.likelihood.z
        distance = jnp.abs(z - self.prior.location)
        for point in points:
            distance = jnp.maximum(distance, jnp.where(jnp.isinf(point), 0.0, jnp.abs(z - point)))
        total = self.likelihood.log_mixed(of_law)
        return jnp.where(total < -1e13, -jnp.inf, total)


class StudentPosterior(Tilted):
    """Its probabilities, which a quantile needs many of, are averages over normal posteriors."""

    def log_between(self, lower: Values, upper: Values) -> Values:
        return self._log_expected(lambda law, a, b: law.log_between(a, b), lower, upper)

    def cdf(self, x: Values) -> Values:
        def log_cdf(law: Normal, x: Values) -> Values:
            return jnp.log(law.cdf(x) + 1e-300)

        return jnp.exp(self._log_expected(log_cdf, x))

    def _log_expected(self, log_feature: Callable[..., Values], *points: Values) -> Values:
        def log_joint(pair: NormalNormal, *points: Values) -> Values:
            return pair.log_marginal() + log_feature(pair.posterior(), *points)

        model = StudentNormal(self.likelihood, self.prior)
        return model.log_mean(log_joint, *points) - model.log_marginal()


stable_scale.register(StudentSample, location_scale)
