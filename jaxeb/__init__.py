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
from jaxeb.families import (
    BinomialSample,
    CustomSample,
    FoldedNormalSample,
    KnownScaleStudentSample,
    NormalSample,
    PoissonSample,
    ScaledChiSquaredSample,
    StudentSample,
)
from jaxeb.kernels.conic.newton import Newton
from jaxeb.kernels.conic.projected import Projected
from jaxeb.kernels.staging.compiling import keep_programs_of
from jaxeb.lists import SignList, longest_list
from jaxeb.localizations import DKW, ChiSquared, DensityBand, Localization, Multiscale
from jaxeb.methods import AMARI, FLocalization, Method
from jaxeb.mixture.defaults import default_priors
from jaxeb.mixture.fit import Fit, npmle
from jaxeb.mixture.model import MixtureModel
from jaxeb.models import Likelihood, StableScale, closed_form, likelihood_of, stable_scale
from jaxeb.plots.dependence import plot_dependence
from jaxeb.plots.intervals import plot_intervals
from jaxeb.plots.marginal import plot_marginal
from jaxeb.plots.priors import plot_extremes, plot_prior
from jaxeb.plots.shrinkage import plot_shrinkage
from jaxeb.priors import (
    BetaMixtures,
    DiscretePriors,
    GammaMixtures,
    NormalLocationMixtures,
    NormalLocationScaleMixtures,
    NormalScaleMixtures,
    Prior,
    PriorClass,
    SymmetricPriors,
    UniformMixtures,
    UnionPriors,
)
from jaxeb.results import ConfidenceInterval, Modulus
from jaxeb.samples import CensoredSample, Sample, SelectedSample
from jaxeb.sensitivity import Sensitivity, sensitivity
from jaxeb.shrinkage import Shrinkage, shrink
from jaxeb.storage import load, save
from jaxeb.summary import Summary, summarize
from jaxeb.targets import (
    Among,
    ComponentMean,
    Difference,
    Exaggeration,
    FalseSignRate,
    FutureCoverageProbability,
    LinearTarget,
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
    PosteriorTarget,
    PosteriorVariance,
    PowerShare,
    PriorDensity,
    PriorExpectation,
    PriorProbability,
    Relativity,
    ReplicationProbability,
    SelectionProbability,
    SignAgreementProbability,
    Target,
)

__all__ = [
    "AMARI",
    "DKW",
    "Among",
    "Analysis",
    "BetaMixtures",
    "BinomialSample",
    "Bootstrap",
    "CensoredSample",
    "ChiSquared",
    "ComponentMean",
    "ConfidenceInterval",
    "CustomSample",
    "DensityBand",
    "Difference",
    "DiscretePriors",
    "DistanceFit",
    "Exaggeration",
    "FLocalization",
    "FalseSignRate",
    "Fit",
    "FoldedNormalSample",
    "Fourier",
    "FutureCoverageProbability",
    "GammaMixtures",
    "IdentifiedSet",
    "KnownScaleStudentSample",
    "Likelihood",
    "LinearTarget",
    "LocalFalseDiscoveryRate",
    "LocalFalseSignRate",
    "Localization",
    "LogSpline",
    "MarginalDensity",
    "MeanPower",
    "Method",
    "MixtureModel",
    "Modulus",
    "Multiscale",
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
    "PosteriorTarget",
    "PosteriorVariance",
    "PowerShare",
    "Prior",
    "PriorClass",
    "PriorDensity",
    "PriorExpectation",
    "PriorProbability",
    "Projected",
    "Relativity",
    "ReplicationProbability",
    "Robbins",
    "Sample",
    "ScaledChiSquaredSample",
    "SelectedSample",
    "SelectionProbability",
    "Sensitivity",
    "Shrinkage",
    "SignAgreementProbability",
    "SignList",
    "StableScale",
    "Status",
    "StudentSample",
    "Summary",
    "SymmetricPriors",
    "Target",
    "UniformMixtures",
    "UnionPriors",
    "closed_form",
    "confint",
    "default_priors",
    "examples",
    "identified_set",
    "likelihood_of",
    "load",
    "longest_list",
    "minimum_distance",
    "npmle",
    "plot_dependence",
    "plot_extremes",
    "plot_intervals",
    "plot_marginal",
    "plot_prior",
    "plot_shrinkage",
    "prepare",
    "save",
    "sensitivity",
    "shrink",
    "stable_scale",
    "summarize",
]

keep_programs_of(__name__)
