"""Posteriors of any family under any prior, from targets: the slow way."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeb import targets
from jaxeb.dependence import DependentPrior
from jaxeb.dependence.model import Moves
from jaxeb.kernels import logspace
from jaxeb.kernels.spike_slabs import Scores
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.models.base import pair_of
from jaxeb.models.likelihood import observation_of
from jaxeb.models.selection import log_seen
from jaxeb.priors import Prior, PriorClass
from jaxeb.priors.composite import Composite
from jaxeb.priors.discrete import PointMass
from jaxeb.priors.distribution import Distribution, Integrable, Values
from jaxeb.priors.normal import Normal
from jaxeb.samples import Sample
from jaxeb.shrinkage.mixture import Mixture
from jaxeb.targets.arguments import column, points
from jaxeb.targets.evaluation import shares
from jaxeb.targets.posterior import PosteriorTarget

_TINY = 1e-300


def scores(
    prior: Prior, rows: Sample, moves: Moves | None, tail: Array, threshold: Array
) -> Scores:
    if isinstance(prior, DependentPrior):
        return prior.map(lambda row, own: scores(own, row, None, tail, threshold), rows, moves)
    levels = jnp.stack([tail, 1 - tail]).reshape(2, *[1] * len(rows.shape))
    lower, upper = targets.PosteriorQuantile(rows, levels)(prior)
    size = jnp.where(threshold < 0, -threshold, threshold)
    tails = jnp.array([[size, threshold, -size], [1, 1, -1]]).reshape(2, 3, *levels.shape[1:])
    outside, above, opposite = _Past(rows, *tails)(prior)
    return Scores(
        mean=targets.PosteriorMean(rows)(prior),
        sd=logspace.sqrt(targets.PosteriorVariance(rows)(prior)),
        lower=lower,
        upper=upper,
        lfsr=targets.LocalFalseSignRate(rows)(prior),
        lfdr=targets.LocalFalseDiscoveryRate(rows)(prior),
        beyond=jnp.minimum(outside + opposite, 1.0),
        above=above,
        loss=_Loss(rows, threshold)(prior),
        log_marginal=_LogMarginal(rows)(prior),
    )


def draws(prior: Prior, rows: Sample, moves: Moves | None, key: Array, count: int) -> Array:
    if isinstance(prior.priors.components(), PointMass) and not rows.folded:
        places, logs = targets.PosteriorMean(rows).ratio(prior.priors)
        atoms = Normal(places, jnp.zeros(()))
        return Mixture(jnp.zeros(len(logs)), shares(prior.weights, logs), atoms).draws(key, count)
    levels = jax.random.uniform(key, (len(rows.z), count), minval=_TINY)
    if isinstance(prior, DependentPrior):
        return prior.map(lambda x, own: targets.PosteriorQuantile(*x)(own), (rows, levels), moves)
    return targets.PosteriorQuantile(rows, levels.T)(prior).T


def log_chance_seen(prior: Prior, rows: Sample, moves: Moves | None) -> Float[Array, " rows"]:
    if isinstance(prior, DependentPrior):
        return prior.map(lambda row, own: log_chance_seen(own, row, None), rows, moves)
    return _log_mean(prior.weights, log_seen(rows, prior.priors))


def shortfall(law: Any, threshold: Values) -> Values:
    """E max(threshold − μ, 0) under each law."""
    if isinstance(law, Composite):
        return law.each(lambda part: shortfall(part, threshold))
    is_atom, location = law.atoms()
    of_atoms = jnp.maximum(threshold - location, 0.0)
    if not isinstance(law, Integrable):
        return of_atoms
    if hasattr(law, "stein_kernel"):
        inner = law.stein_kernel(threshold) > 0
        x = jnp.where(inner, threshold, law.mean())
        curved = jnp.where(inner, law.stein_kernel(x) * jnp.exp(law.log_density(x)), 0.0)
        found = (threshold - law.mean()) * law.cdf(threshold) + curved
    else:
        below = law.rule((jnp.full_like(threshold, -jnp.inf), threshold))
        found = law.cdf(threshold) * below.mean_of(lambda mu: threshold - mu)
    return jnp.where(is_atom, of_atoms, jnp.maximum(found, 0.0))


class LogPredictive(PosteriorTarget):
    """The log density of a unit's second observation, given its first."""

    again: Sample
    label = "log p(z′ | z)"

    def __init__(self, at: Sample, again: Sample):
        self.at, self.again = points(at), again.replace(counts=None, covariates=None, clusters=None)

    def _value(self, prior: Prior) -> Values:
        posterior, logs = self._posterior(prior.priors)

        def log_joint(again: Sample) -> Values:
            found = pair_of(observation_of(again), posterior).log_marginal()
            return _log_mean(prior.weights, jnp.where(logs == -jnp.inf, logs, logs + found))

        joint = log_joint(self.again)
        if self.again.folded:
            joint = jnp.logaddexp(joint, log_joint(self.again.replace(z=-self.again.z)))
        return joint - _log_mean(prior.weights, logs)


class _Past(PosteriorTarget):
    """P(μ > end | z); or P(μ < end | z), where `side` is negative."""

    end: Numbers
    side: Numbers
    label = "P(μ past an end | z)"

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        end, is_up = column(self.end), column(self.side) > 0
        ends = jnp.where(is_up, end, -math.inf), jnp.where(is_up, math.inf, end)
        # A negative slack opens the ends.
        return jnp.exp(posterior.log_probability(*ends, -(priors.slack() + _TINY)))


class _Loss(PosteriorTarget):
    threshold: Numbers
    label = "E[max(threshold − μ, 0) | z]"

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        return shortfall(posterior, column(self.threshold))


class _LogMarginal(PosteriorTarget):
    """Before any folding or selection; and 0 where the standard error is 0 or infinite."""

    label = "log p(z)"

    def _value(self, prior: Prior) -> Values:
        return _log_mean(prior.weights, self._posterior(prior.priors)[1])


def _log_mean(weights: Numbers, logs: Values) -> Values:
    """Of e^logs along the last axis, with a derivative at a weight of 0 too."""
    top = jax.lax.stop_gradient(jnp.where(weights > 0, logs, -jnp.inf).max(-1))
    top = jnp.where(top == -jnp.inf, 0.0, top)
    masses = weights * jnp.exp(jnp.minimum(logs - top[..., None], 300.0))
    return top + jnp.log(masses.sum(-1) / weights.sum(-1))
