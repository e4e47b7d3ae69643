"""The quantities that an analysis estimates: functionals of the prior."""

from jaxeb.targets.among import Among
from jaxeb.targets.base import Target
from jaxeb.targets.comparisons import Difference, Relativity
from jaxeb.targets.components import ComponentMean
from jaxeb.targets.exaggeration import Exaggeration
from jaxeb.targets.linear import (
    LinearTarget,
    MarginalDensity,
    PriorDensity,
    PriorExpectation,
    PriorProbability,
    SelectionProbability,
)
from jaxeb.targets.posterior import (
    LocalFalseDiscoveryRate,
    PosteriorDensity,
    PosteriorExpectation,
    PosteriorMean,
    PosteriorMoment,
    PosteriorProbability,
    PosteriorTarget,
)
from jaxeb.targets.power import MeanPower, PowerShare
from jaxeb.targets.quantile import PosteriorQuantile
from jaxeb.targets.replication import (
    FalseSignRate,
    FutureCoverageProbability,
    PosteriorPower,
    ReplicationProbability,
    SignAgreementProbability,
)
from jaxeb.targets.signs import LocalFalseSignRate
from jaxeb.targets.units import Terms
from jaxeb.targets.variance import PosteriorVariance

__all__ = [
    "Among",
    "ComponentMean",
    "Difference",
    "Exaggeration",
    "FalseSignRate",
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
    "Relativity",
    "ReplicationProbability",
    "SelectionProbability",
    "SignAgreementProbability",
    "Target",
    "Terms",
]
