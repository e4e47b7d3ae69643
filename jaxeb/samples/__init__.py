"""Observations and their noise model."""

from jaxeb.samples.base import Sample
from jaxeb.samples.binomial import BinomialSample
from jaxeb.samples.censored import CensoredSample
from jaxeb.samples.chi_squared import ScaledChiSquaredSample
from jaxeb.samples.custom import CustomSample
from jaxeb.samples.folded import FoldedNormalSample
from jaxeb.samples.normal import NormalSample
from jaxeb.samples.poisson import PoissonSample
from jaxeb.samples.selected import SelectedSample
from jaxeb.samples.student import KnownScaleStudentSample, StudentSample

__all__ = [
    "BinomialSample",
    "CensoredSample",
    "CustomSample",
    "FoldedNormalSample",
    "KnownScaleStudentSample",
    "NormalSample",
    "PoissonSample",
    "Sample",
    "ScaledChiSquaredSample",
    "SelectedSample",
    "StudentSample",
]
