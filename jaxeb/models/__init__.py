"""How each family of observations combines with each kind of prior component."""

# Importing a family registers it.
from jaxeb.models import binomial, normal, poisson  # noqa: F401
from jaxeb.models.base import Likelihood, Pair, closed_form, likelihood_of
from jaxeb.models.marginal import is_compatible, log_marginal, marginal_cdf, require_compatible
from jaxeb.models.selection import log_selection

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
