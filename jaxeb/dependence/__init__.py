"""How the prior depends on a unit's noise and covariates."""

from jaxeb.dependence.model import Dependence
from jaxeb.dependence.prior import DependentPrior

__all__ = ["Dependence", "DependentPrior"]
