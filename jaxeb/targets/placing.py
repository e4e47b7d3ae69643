"""A target about units with priors of their own, as one about the prior that they share."""

import math
from typing import Any, TypeVar

import jax

from jaxeb.dependence.population import DependentPriors
from jaxeb.priors import DiscretePriors, PriorClass
from jaxeb.samples import Sample
from jaxeb.samples.placement import Placement, on_common_scale
from jaxeb.targets.among import Among
from jaxeb.targets.units import ManyUnits

Placed = TypeVar("Placed", bound=Any)

# The units of a set: at best; with many sets or else with quadrature; and with both.
_MOST_UNITS = (4096, 256, 32)


def within(target: Placed, priors: PriorClass, placed: bool) -> Placed:
    """Each sample gets its `Placement`. A set's units are merged, as the work on each asks for."""
    population = priors.population if isinstance(priors, DependentPriors) else None
    has_points = isinstance(priors.common(), DiscretePriors)
    most = _MOST_UNITS[(math.prod(target.shape) > 1) + (not has_points)]

    def own(node: Any) -> Any:
        if isinstance(node, Among):
            return node.with_covariates(own(node.rows).covariates).merged(most)
        if placed or not isinstance(node, Sample) or isinstance(node.covariates, Placement):
            return node
        return population.placed(node) if population else node.replace(covariates=None)

    found = jax.tree.map(own, target, is_leaf=lambda node: isinstance(node, Sample | ManyUnits))
    # A covariate that is not used may still have set the shape.
    return found if found.shape == target.shape else found.broadcast_to(target.shape)


def about_common_effect(target: Placed) -> Placed:
    """A placed target that `moves_with_mu`, as one about τ. Far more rows are then alike."""
    at = target.point
    if at is None or not (target.moves_with_mu and isinstance(at.covariates, Placement)):
        return target
    if at.whole_noise:  # No mean follows a change in the odds.
        return target
    return target.moved_to(on_common_scale(at))
