"""The local false sign rate, which is the smaller of two ratios."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from jaxeb.core.checks import warn
from jaxeb.kernels.logspace import TINY
from jaxeb.kernels.ranges import Range
from jaxeb.priors import Prior, PriorClass
from jaxeb.priors.distribution import Values
from jaxeb.targets.arguments import At, points
from jaxeb.targets.base import Ranges, Target
from jaxeb.targets.evaluation import shares
from jaxeb.targets.posterior import PosteriorProbability, PosteriorTarget


class LocalFalseSignRate(PosteriorTarget):
    """min(P(μ ≥ 0 | z), P(μ ≤ 0 | z)). A positive rate never underflows to 0."""

    label = "local false sign rate"
    limits: ClassVar = (0.0, 1.0)

    def __init__(self, at: At):
        self.at = points(at)
        if any(among.absolute and not among.folded for among in self.sets):
            warn(
                "Among units of both signs, the LocalFalseSignRate is that of one guess for them "
                "all. The share of wrong signs in a list is its FalseSignRate."
            )

    def sides(self) -> tuple[PosteriorProbability, PosteriorProbability]:
        """P(μ ≥ 0 | z) and P(μ ≤ 0 | z)."""
        return PosteriorProbability(self.at, lower=0.0), PosteriorProbability(self.at, upper=0.0)

    def interval(self, ranges: Ranges) -> Range:
        return ranges.minimum_range([*map(ranges.terms, self.sides())])

    def as_ratio(self) -> Target:
        return self.sides()[0].flatten()

    def under_each(self, priors: PriorClass, weights: Array) -> Array:
        return jnp.minimum(*(side.under_each(priors, weights) for side in self.sides()))

    def _value(self, prior: Prior) -> Values:
        posterior, log_weights = self._posterior(prior.priors)
        weights, possible = shares(prior.weights, log_weights), log_weights > -jnp.inf
        zero, infinity = jnp.zeros(()), jnp.array(jnp.inf)

        def side(lower: Values, upper: Values) -> Values:
            log_sides = posterior.log_probability(lower, upper, prior.priors.slack())
            positive = (possible & (prior.weights > 0) & (log_sides > -jnp.inf)).any(-1)
            value = (weights * jnp.exp(log_sides)).sum(-1)
            return jnp.where(positive & (value < TINY), TINY, value)

        return jnp.minimum(side(zero, infinity), side(-infinity, zero))
