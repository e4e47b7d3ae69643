"""What binomial data leave open however many units there are."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxeb import models
from jaxeb.alternatives.shared import MOST_TRIALS, family_name, scores_size
from jaxeb.analysis import confint
from jaxeb.core.checks import require
from jaxeb.core.settings import Settings
from jaxeb.families import BinomialSample
from jaxeb.kernels.ranges import Ratios
from jaxeb.kernels.sets import Band
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.localizations.base import Localization, padded_band
from jaxeb.methods.base import Ends, Engine, Evidence, Method
from jaxeb.methods.flocalization import LocalizedEngine
from jaxeb.methods.regions import localize
from jaxeb.mixture.model import MixtureModel
from jaxeb.priors import AllPriors, DiscretePriors, Prior, PriorClass
from jaxeb.results import ConfidenceInterval
from jaxeb.statuses import require_target
from jaxeb.summary import Cells, Summary
from jaxeb.targets import MarginalDensity, Target
from jaxeb.targets.posterior import PosteriorTarget

# The solvers need an interior, so probabilities count as the same within this share of p + _RARE.
_SAME = 1e-4
_RARE = 1e-3
# A set that is nearly a point has its gap measured against this width.
_NARROWEST = 1e-2
_UNRESTRICTED = np.linspace(0, 1, 501)


class IdentifiedSet(Method):
    """The range of a target over the priors with one marginal law of the binomial score.

    Args:
        prior: the prior that gives that law, at the data's largest number of trials. By default,
            the NPMLE.
    """

    prior: Prior | None = None
    allows_clusters: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.prior is not None and not isinstance(self.prior, Prior):
            raise ValueError(
                f"prior must be one prior, such as `fit.prior`; got {type(self.prior).__name__}."
            )

    def describe(self, summary: Summary) -> str:
        return "identified set" + (" of the NPMLE" if self.prior is None else "")

    def guarantee(self, summary: Summary) -> str:
        return "no guarantee, as it ignores sampling error"

    def prepare(self, evidence: Evidence, settings: Settings) -> Engine:
        _, summary, priors = evidence
        if isinstance(priors, AllPriors):
            # Its set is all but a point, beside which the slack between points would be large.
            priors = DiscretePriors(priors.support)
        if type(summary.template) is not BinomialSample:
            raise ValueError(
                f"IdentifiedSet needs a BinomialSample; got {family_name(summary.template)}."
            )
        trials = summary.tally.highest.max()
        require(trials <= MOST_TRIALS, trials, "trials", f"be at most {MOST_TRIALS} here")
        model = MixtureModel.of(summary, priors)
        cells: Any = model.cells
        prior = self.prior or model.prior(model.fit()[0].weights)
        models.require_compatible(summary.template, prior.priors)
        band = _band(prior, priors, trials, np.arange(float(scores_size(summary, 1))))
        region, status = localize(_Given(None, band), cells, settings.alpha, settings.rank)
        return _Engine(priors, settings, status, prior, None, None, region, trials)


class _Engine(LocalizedEngine):
    trials: Numbers

    def ends(self, targets: Target) -> Ends:
        found = super().ends(targets)
        width = jax.lax.stop_gradient(found.ends[:, 1] - found.ends[:, 0])
        return found._replace(gap=found.gap * jnp.clip(width / _NARROWEST, 0, 1))

    def terms(self, targets: Target) -> Ratios:
        terms = super().terms(targets)
        if isinstance(targets, PosteriorTarget) and type(targets.at) is BinomialSample:
            return _linearised(self, targets, terms)
        return terms


@quick_jit
def _linearised(engine: _Engine, targets: PosteriorTarget, terms: Ratios) -> Ratios:
    """Where the marginal fixes a ratio's denominator it is linear, and so far easier to certify."""
    marginal = MarginalDensity(targets.at)(engine.plug_in)[:, None]
    fixed = (targets.at.noise <= engine.trials)[:, None] & (marginal > _RARE / 100)
    own = jnp.where(fixed, targets(engine.plug_in)[:, None], 0)
    shares = jnp.exp(targets.ratio(engine.priors).log_weights) / jnp.where(fixed, marginal, 1)
    values = jnp.where(fixed, own + (terms.values - own) * shares, terms.values)
    return terms._replace(values=values, weights=jnp.where(fixed, 1.0, terms.weights))


@quick_jit
def _band(prior: Prior, priors: PriorClass, trials: Array, scores: Numbers) -> Band:
    at = BinomialSample(jnp.minimum(scores, trials), trials)
    matrix, own = (jnp.exp(models.log_marginal(at, each)) for each in (priors, prior.priors))
    marginal = own @ prior.weights / prior.weights.sum()
    radius = jnp.where(trials <= scores[-1], _SAME * (marginal + _RARE), jnp.nan)
    return padded_band(trials >= scores, matrix, marginal, radius)


class _Given(Localization):
    bins: None
    band: Band
    allows_clusters: ClassVar[bool] = True

    def describe(self) -> str:
        return "one marginal"

    def constraint(self, cells: Cells, alpha: ArrayLike) -> Band:
        return self.band


def identified_set(
    target: Target, prior: Prior, priors: PriorClass | None = None, *, trials: Any = None
) -> ConfidenceInterval:
    """The values of a target that no amount of binomial data from `prior` could rule out.

    Args:
        priors: the class to range over. By default, 501 points on [0, 1] and the prior's own class.
        trials: the trials of each unit of those data. By default, the most that the target has.
    """
    require_target(target)
    method = IdentifiedSet(prior)
    if trials is None:
        if not isinstance(at := getattr(target, "at", None), BinomialSample):
            raise ValueError("identified_set needs a target at a BinomialSample, or else `trials`.")
        trials = at.common_noise()
    if priors is None:
        priors = DiscretePriors(_UNRESTRICTED) | prior.priors
    return confint(target, BinomialSample(np.zeros(1), trials), priors, method)
