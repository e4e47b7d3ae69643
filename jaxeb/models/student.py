"""The Student t likelihood, and its pairing with normal components."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxeb.kernels.quadrature import in_front
from jaxeb.kernels.series import Partial, series
from jaxeb.kernels.special import Tail, student_log_density, student_tail
from jaxeb.models.base import ClosedPair, Tilted, closed_form
from jaxeb.models.likelihood import Likelihood, likelihood_of
from jaxeb.models.normal import NormalLikelihood, NormalNormal
from jaxeb.priors.distribution import Values
from jaxeb.priors.normal import Normal
from jaxeb.samples import StudentSample
from jaxeb.samples.arrays import namespace

_DISTANCES = np.array([1.5, 5, 20, 80, 400, 2500, 20000])
_OFFSETS = np.concatenate([-_DISTANCES, [0], _DISTANCES])
# The sum over the log precision ends where its terms have fallen by this much, in log units.
_FALL = 25.0
_LOWEST_LOG_PRECISION = -230.0


@likelihood_of(StudentSample)
class StudentLikelihood(Likelihood):
    df: Values
    log_concave: ClassVar[bool] = False

    def log_density(self, mu: Values) -> Values:
        return student_log_density(self.df, (self.z - mu) / self.noise) - jnp.log(self.noise)

    def tail(self, mu: Values) -> Tail:
        return student_tail(self.df, (self.z - mu) / self.noise)

    def landmarks(self) -> Values:
        return self.z + in_front(_OFFSETS, self.z.ndim) * self.noise


def log_precision_nodes(distance: Any, df: Any) -> tuple[Values, Values, Values]:
    """Start, stop and step: from a precision that explains `distance` standard errors, past 1."""
    xp, fall = namespace(distance, df), 2 * _FALL / df
    left = xp.log1p(distance**2 / df) + fall + xp.minimum(xp.sqrt(2 * fall), 1.0)
    step = (5 + 0.7 * (df + 1)) ** -0.5
    right = xp.log1p(fall + xp.sqrt(2 * fall)) + step
    return xp.maximum(-left, _LOWEST_LOG_PRECISION), right, step


def log_precision_density(u: Values, df: Values) -> Values:
    return _log_precision_shape(u, df) + _log_precision_peak(df)


def _log_precision_shape(u: Values, df: Values) -> Values:
    return df / 2 * (u - jnp.expm1(u))


def _log_precision_peak(df: Values) -> Values:
    return df / 2 * (jnp.log(df / 2) - 1) - gammaln(df / 2)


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

        z, se, df = self.likelihood.z, self.likelihood.noise, self.likelihood.df
        start, stop, step = jax.lax.stop_gradient(self._nodes(points))
        total = series(
            lambda *p: add(0.0, -1e14, *p), lambda m, so_far, *p: add(m, so_far.total, *p)
        )(start, stop, step, df, z, se, self.prior.location, self.prior.scale, *points)
        return jnp.where(total < -1e13, -jnp.inf, total + _log_precision_peak(df) + jnp.log(step))

    def _nodes(self, points: tuple[Values, ...]) -> tuple[Values, Values, Values]:
        z, se, df = self.likelihood.z, self.likelihood.noise, self.likelihood.df
        distance = jnp.abs(z - self.prior.location)
        for point in points:
            distance = jnp.maximum(distance, jnp.where(jnp.isinf(point), 0.0, jnp.abs(z - point)))
        return log_precision_nodes(distance / se, df)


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
