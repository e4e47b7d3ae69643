"""Nonparametric empirical Bayes with certified confidence intervals."""

from jaxeb import examples
from jaxeb.fit import Fit, npmle
from jaxeb.localizations import DKW, ChiSquared, DensityBand
from jaxeb.priors import (
    BetaMixtures,
    DiscretePriors,
    GammaMixtures,
    NormalLocationMixtures,
    NormalScaleMixtures,
    Prior,
    UniformMixtures,
    default_priors,
)
from jaxeb.samples import BinomialSample, NormalSample, PoissonSample
from jaxeb.shrinkage import Shrinkage, shrink
from jaxeb.status import Status
from jaxeb.summary import Summary, summarize
from jaxeb.targets import (
    LocalFalseDiscoveryRate,
    LocalFalseSignRate,
    MarginalDensity,
    PosteriorDensity,
    PosteriorExpectation,
    PosteriorMean,
    PosteriorMoment,
    PosteriorProbability,
    PosteriorQuantile,
    PosteriorVariance,
    PriorDensity,
    PriorExpectation,
    PriorProbability,
)

__all__ = [
    "DKW",
    "BetaMixtures",
    "BinomialSample",
    "ChiSquared",
    "DensityBand",
    "DiscretePriors",
    "Fit",
    "GammaMixtures",
    "LocalFalseDiscoveryRate",
    "LocalFalseSignRate",
    "MarginalDensity",
    "NormalLocationMixtures",
    "NormalSample",
    "NormalScaleMixtures",
    "PoissonSample",
    "PosteriorDensity",
    "PosteriorExpectation",
    "PosteriorMean",
    "PosteriorMoment",
    "PosteriorProbability",
    "PosteriorQuantile",
    "PosteriorVariance",
    "Prior",
    "PriorDensity",
    "PriorExpectation",
    "PriorProbability",
    "Shrinkage",
    "Status",
    "Summary",
    "UniformMixtures",
    "default_priors",
    "examples",
    "npmle",
    "shrink",
    "summarize",
]
