"""How a likelihood combines with each kind of prior component."""

from jaxeb.models.base import ComponentPair, closed_form
from jaxeb.models.likelihood import Likelihood, likelihood_of
from jaxeb.models.marginal import is_compatible, require_compatible
from jaxeb.models.scales import StableScale, stable_scale
from jaxeb.models.selection import log_marginal, log_selection, marginal_cdf

__all__ = [
    "ComponentPair",
    "Likelihood",
    "StableScale",
    "closed_form",
    "is_compatible",
    "likelihood_of",
    "log_marginal",
    "log_selection",
    "marginal_cdf",
    "require_compatible",
    "stable_scale",
]
