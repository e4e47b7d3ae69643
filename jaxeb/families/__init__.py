"""The noise models, a file for each. Importing a family registers it."""

from jaxeb.families.binomial import BinomialSample
from jaxeb.families.chi_squared import ScaledChiSquaredSample
from jaxeb.families.custom import CustomSample
from jaxeb.families.folded import FoldedNormalSample
from jaxeb.families.normal import NormalSample
from jaxeb.families.poisson import PoissonSample
from jaxeb.families.student import KnownScaleStudentSample, StudentSample

__all__ = [
    "BinomialSample",
    "CustomSample",
    "FoldedNormalSample",
    "KnownScaleStudentSample",
    "NormalSample",
    "PoissonSample",
    "ScaledChiSquaredSample",
    "StudentSample",
]
