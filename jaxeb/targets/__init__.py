"""The quantities that an analysis estimates: functionals of the prior."""

from jaxeb.targets.base import LinearTarget, PosteriorTarget, Ratio, Target
from jaxeb.targets.linear import (
    MarginalDensity,
    PriorDensity,
    PriorExpectation,
    PriorProbability,
    SelectionProbability,
)
from jaxeb.targets.nonlinear import LocalFalseSignRate, PosteriorQuantile, PosteriorVariance
from jaxeb.targets.posterior import (
    LocalFalseDiscoveryRate,
    PosteriorDensity,
    PosteriorExpectation,
    PosteriorMean,
    PosteriorMoment,
    PosteriorProbability,
)
from jaxeb.targets.power import MeanPower, PowerShare
from jaxeb.targets.replication import (
    FutureCoverageProbability,
    PosteriorPower,
    ReplicationProbability,
    SignAgreementProbability,
)

__all__ = [
    "FutureCoverageProbability",
    "LinearTarget",
    "LocalFalseDiscoveryRate",
    "LocalFalseSignRate",
    "MarginalDensity",
    "MeanPower",
    "PosteriorDensity",
    "PosteriorExpectation",
    "PosteriorMean",
    "PosteriorMoment",
    "PosteriorPower",
    "PosteriorProbability",
    "PosteriorQuantile",
    "PosteriorTarget",
    "PosteriorVariance",
    "PowerShare",
    "PriorDensity",
    "PriorExpectation",
    "PriorProbability",
    "Ratio",
    "ReplicationProbability",
    "SelectionProbability",
    "SignAgreementProbability",
    "Target",
]
