"""Classes of priors: all mixtures of a fixed set of components."""

from jaxeb.priors.base import Prior, PriorClass, UnionPriors
from jaxeb.priors.beta import BetaMixtures
from jaxeb.priors.combined import SymmetricPriors
from jaxeb.priors.continuum import AllPriors
from jaxeb.priors.discrete import DiscretePriors
from jaxeb.priors.gamma import GammaMixtures
from jaxeb.priors.normal import (
    NormalLocationMixtures,
    NormalLocationScaleMixtures,
    NormalScaleMixtures,
)
from jaxeb.priors.uniform import UniformMixtures

__all__ = [
    "AllPriors",
    "BetaMixtures",
    "DiscretePriors",
    "GammaMixtures",
    "NormalLocationMixtures",
    "NormalLocationScaleMixtures",
    "NormalScaleMixtures",
    "Prior",
    "PriorClass",
    "SymmetricPriors",
    "UniformMixtures",
    "UnionPriors",
]
