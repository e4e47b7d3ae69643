"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from jaxeb.plots.intervals import plot_intervals
from jaxeb.plots.marginal import plot_marginal
from jaxeb.plots.priors import plot_extremes, plot_prior
from jaxeb.plots.shrinkage import plot_shrinkage

__all__ = ["plot_extremes", "plot_intervals", "plot_marginal", "plot_prior", "plot_shrinkage"]
