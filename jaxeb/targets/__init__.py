"""The quantities that an analysis estimates: functionals of the prior."""

from jaxeb.targets.base import LinearTarget, PosteriorTarget, Ratio, Target
from jaxeb.targets.linear import MarginalDensity, PriorDensity, PriorExpectation, PriorProbability
from jaxeb.targets.nonlinear import LocalFalseSignRate, PosteriorQuantile, PosteriorVariance
from jaxeb.targets.posterior import (
    LocalFalseDiscoveryRate,
    PosteriorDensity,
    PosteriorExpectation,
    PosteriorMean,
    PosteriorMoment,
    PosteriorProbability,
)

__all__ = [
    "LinearTarget",
    "LocalFalseDiscoveryRate",
    "LocalFalseSignRate",
    "MarginalDensity",
    "PosteriorDensity",
    "PosteriorExpectation",
    "PosteriorMean",
    "PosteriorMoment",
    "PosteriorProbability",
    "PosteriorQuantile",
    "PosteriorTarget",
    "PosteriorVariance",
    "PriorDensity",
    "PriorExpectation",
    "PriorProbability",
    "Ratio",
    "Target",
]
