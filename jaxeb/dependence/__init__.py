"""How the prior depends on a unit's noise and covariates."""

from jaxeb.dependence.fit import fit_dependence
from jaxeb.dependence.model import Dependence

__all__ = ["Dependence", "fit_dependence"]
