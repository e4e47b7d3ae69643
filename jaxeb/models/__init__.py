"""How each family of observations combines with each kind of prior component."""

# Importing a family registers it.
from jaxeb.models import binomial, chi_squared, custom, normal, poisson, student  # noqa: F401
from jaxeb.models.base import Pair, closed_form
from jaxeb.models.likelihood import Likelihood, likelihood_of
from jaxeb.models.marginal import is_compatible, require_compatible
from jaxeb.models.selection import log_marginal, log_selection, marginal_cdf

__all__ = [
    "Likelihood",
    "Pair",
    "closed_form",
    "is_compatible",
    "likelihood_of",
    "log_marginal",
    "log_selection",
    "marginal_cdf",
    "require_compatible",
]
