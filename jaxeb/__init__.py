"""Nonparametric empirical Bayes with certified confidence intervals."""

from jaxeb import examples
from jaxeb.alternatives import (
    Bootstrap,
    DistanceFit,
    Fourier,
    IdentifiedSet,
    LogSpline,
    Pensky,
    Robbins,
    identified_set,
    minimum_distance,
)
from jaxeb.analysis import Analysis, confint, prepare
from jaxeb.core.status import Status
from jaxeb.kernels.conic.newton import Newton
from jaxeb.kernels.conic.projected import Projected
from jaxeb.kernels.staging.compiling import keep_programs_of
from jaxeb.localizations import DKW, ChiSquared, DensityBand
from jaxeb.methods import AMARI, FLocalization
from jaxeb.mixture.defaults import default_priors
from jaxeb.mixture.fit import Fit, npmle
from jaxeb.plots import plot_extremes, plot_intervals, plot_marginal, plot_prior, plot_shrinkage
from jaxeb.priors import (
    BetaMixtures,
    DiscretePriors,
    GammaMixtures,
    NormalLocationMixtures,
    NormalLocationScaleMixtures,
    NormalScaleMixtures,
    Prior,
    SymmetricPriors,
    UniformMixtures,
    UnionPriors,
)
from jaxeb.results import ConfidenceInterval, Modulus
from jaxeb.samples import (
    BinomialSample,
    CensoredSample,
    CustomSample,
    FoldedNormalSample,
    KnownScaleStudentSample,
    NormalSample,
    PoissonSample,
    ScaledChiSquaredSample,
    SelectedSample,
    StudentSample,
)
from jaxeb.sensitivity import Sensitivity, sensitivity
from jaxeb.shrinkage import Shrinkage, shrink
from jaxeb.storage import load, save
from jaxeb.summary import Summary, summarize
from jaxeb.targets import (
    FutureCoverageProbability,
    LocalFalseDiscoveryRate,
    LocalFalseSignRate,
    MarginalDensity,
    MeanPower,
    PosteriorDensity,
    PosteriorExpectation,
    PosteriorMean,
    PosteriorMoment,
    PosteriorPower,
    PosteriorProbability,
    PosteriorQuantile,
    PosteriorVariance,
    PowerShare,
    PriorDensity,
    PriorExpectation,
    PriorProbability,
    ReplicationProbability,
    SelectionProbability,
    SignAgreementProbability,
)

__all__ = [
    "AMARI",
    "DKW",
    "Analysis",
    "BetaMixtures",
    "BinomialSample",
    "Bootstrap",
    "CensoredSample",
    "ChiSquared",
    "ConfidenceInterval",
    "CustomSample",
    "DensityBand",
    "DiscretePriors",
    "DistanceFit",
    "FLocalization",
    "Fit",
    "FoldedNormalSample",
    "Fourier",
    "FutureCoverageProbability",
    "GammaMixtures",
    "IdentifiedSet",
    "KnownScaleStudentSample",
    "LocalFalseDiscoveryRate",
    "LocalFalseSignRate",
    "LogSpline",
    "MarginalDensity",
    "MeanPower",
    "Modulus",
    "Newton",
    "NormalLocationMixtures",
    "NormalLocationScaleMixtures",
    "NormalSample",
    "NormalScaleMixtures",
    "Pensky",
    "PoissonSample",
    "PosteriorDensity",
    "PosteriorExpectation",
    "PosteriorMean",
    "PosteriorMoment",
    "PosteriorPower",
    "PosteriorProbability",
    "PosteriorQuantile",
    "PosteriorVariance",
    "PowerShare",
    "Prior",
    "PriorDensity",
    "PriorExpectation",
    "PriorProbability",
    "Projected",
    "ReplicationProbability",
    "Robbins",
    "ScaledChiSquaredSample",
    "SelectedSample",
    "SelectionProbability",
    "Sensitivity",
    "Shrinkage",
    "SignAgreementProbability",
    "Status",
    "StudentSample",
    "Summary",
    "SymmetricPriors",
    "UniformMixtures",
    "UnionPriors",
    "confint",
    "default_priors",
    "examples",
    "identified_set",
    "load",
    "minimum_distance",
    "npmle",
    "plot_extremes",
    "plot_intervals",
    "plot_marginal",
    "plot_prior",
    "plot_shrinkage",
    "prepare",
    "save",
    "sensitivity",
    "shrink",
    "summarize",
]

keep_programs_of(__name__)
