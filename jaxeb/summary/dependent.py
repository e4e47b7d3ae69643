"""A summary that serves the default class too, where the prior may depend on the units."""

import equinox as eqx

from jaxeb.core.arrays import unchecked
from jaxeb.dependence.population import DependentPriors, Population
from jaxeb.kernels.staging.tracing import is_traced
from jaxeb.priors import PriorClass
from jaxeb.summary.summary import Summary


class DependentSummary(Summary):
    """With a fitted dependence, and a summary of the units as observations of τ.

    `standardised` is None where the fit found no dependence, so that they are the same.
    """

    population: Population
    standardised: Summary | None

    def __init__(self, plain: Summary, population: Population, standardised: Summary | None):
        for name in Summary.__dataclass_fields__:
            setattr(self, name, getattr(plain, name))
        self.population, self.standardised = population, standardised

    @property
    def plain(self) -> Summary:
        return unchecked(Summary, {x: getattr(self, x) for x in Summary.__dataclass_fields__})

    def under(self, priors: PriorClass) -> Summary:
        return (isinstance(priors, DependentPriors) and self.standardised) or self.plain

    def __add__(self, other: Summary) -> Summary:
        total = super().__add__(other)
        if not isinstance(other, DependentSummary):
            return total
        if not is_traced((self.population, other.population)) and not eqx.tree_equal(
            self.population, other.population
        ):
            raise ValueError(
                "Cannot add summaries of different fits: use summarize(data, like=first)."
            )
        both = self.standardised and other.standardised and self.standardised + other.standardised
        return DependentSummary(total, self.population, both)


def suited(priors: PriorClass, summary: Summary) -> PriorClass:
    """A default class with the dependence by which the summary was counted, if it has one."""
    if isinstance(priors, DependentPriors) and isinstance(summary, DependentSummary):
        return DependentPriors(priors.common(), summary.population)
    return priors.common()
