"""By how much the estimates of a set of units overstate their effects."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from jaxeb.families import FoldedNormalSample, NormalSample
from jaxeb.kernels.ranges import Range
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.models.limits import component_posteriors
from jaxeb.priors import Prior, PriorClass
from jaxeb.priors.distribution import Values
from jaxeb.targets.among import Among
from jaxeb.targets.arguments import column
from jaxeb.targets.base import Ranges, Target
from jaxeb.targets.posterior import PosteriorTarget
from jaxeb.targets.replication import estimates
from jaxeb.targets.units import Terms

# Past this, rounding hides the ratio of a density to a probability.
_LOG_FAINTEST = -1e8


class Exaggeration(PosteriorTarget):
    """E[|z|] / E[μ · sign z] in a set of units. It is inf unless that mean is positive."""

    label = "exaggeration"
    limits: ClassVar = (0.0, math.inf)

    def __init__(self, at: Among):
        if not isinstance(at, Among):
            raise ValueError(
                "Exaggeration is of a set of units, such as Among(data, 1.96). At one z, divide "
                "it by the PosteriorMean."
            )
        self.at = estimates(self, at, NormalSample, FoldedNormalSample)

    def as_ratio(self) -> Target:
        return _Retained(self.at)

    def interval(self, ranges: Ranges) -> Range:
        mirrored = ranges.retuned(ends=ranges.settings.ends[::-1])
        return _inverted(mirrored.ratio_range(ranges.terms(self.as_ratio())))

    def under_each(self, priors: PriorClass, weights: Array) -> Array:
        return _inverse(self.as_ratio().under_each(priors, weights))

    def _value(self, prior: Prior) -> Values:
        return _inverse(self.as_ratio()._value(prior))


class _Retained(PosteriorTarget):
    """The inverse, which is a mean of μ / E[z | μ] with each unit weighed by its |z|."""

    label = "E[μ · sign z] / E[|z|]"

    def __init__(self, at: Among):
        self.at = at

    def _terms(self, priors: PriorClass) -> Terms:
        """By Stein's identity, E[z − μ; a ≤ z ≤ b] = se² (f(a) − f(b))."""
        at, (posterior, log_mass) = self.at, self._posterior(priors)
        is_seen, ends = log_mass > _LOG_FAINTEST, at.ranges()

        def density(end: Array) -> Values:
            finite = jnp.isfinite(end)
            point = at.plain().replace(z=jnp.where(finite, end, 0.0))
            excess = component_posteriors(point, priors)[1] - jnp.where(is_seen, log_mass, 0.0)
            return jnp.exp(jnp.where(is_seen & column(finite), excess, -jnp.inf))

        se, sign, mean = column(at.noise), jnp.sign(column(at.z)), posterior.mean()
        z = jnp.clip(mean + se**2 * (density(ends[0]) - density(ends[1])), *map(column, ends))
        size = jnp.maximum(sign * z, 1e-6 * se)
        values = jnp.where(log_mass == -jnp.inf, 0.0, sign * mean / size)
        return Terms(values, log_mass + jnp.log(size))


def _inverse(share: Array) -> Array:
    return jnp.where(share <= 0, jnp.inf, 1 / jnp.where(share <= 0, 1.0, share))


@quick_jit
def _inverted(found: Range) -> Range:
    return Range(_inverse(found.ends)[:, ::-1], found.gap, found.extremes[:, ::-1])
