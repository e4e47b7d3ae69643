"""The default class when the prior may depend on the noise and on covariates."""

import math
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from jaxeb.core.arrays import Condition, known_in_place, stays_on_device
from jaxeb.dependence.fit import fitted, zeros_apart
from jaxeb.dependence.model import Dependence
from jaxeb.dependence.prior import DependentPrior, representatives
from jaxeb.kernels.staging.sizes import block_size
from jaxeb.kernels.staging.tracing import Numbers, concrete, is_traced, namespace
from jaxeb.priors import Prior, PriorClass
from jaxeb.priors.base import Index
from jaxeb.priors.distribution import Distribution
from jaxeb.samples import Sample
from jaxeb.samples.placement import Placement, standardised
from jaxeb.samples.rows import take_rows

_BLOCK, _COLUMNS = 1 << 16, 32


class Population(eqx.Module):
    """A fitted dependence as μ = shift + scale · τ, and some units that stand for all.

    Counts have no shift, and for successes the scale multiplies the odds.
    """

    dependence: Dependence
    shifts: Float[Numbers, " units"]
    scales: Float[Numbers, " units"]
    shares: Float[Numbers, " units"]
    with_zeros: DependentPrior | None = None
    """A rival prior, if the data show effects of exactly 0. No shifted prior can hold those."""

    @classmethod
    def of(cls, chunks: list[Sample]) -> "Population | None":
        """None where the prior cannot depend on anything, or a transform hides the data."""
        first = chunks[0]
        if is_traced(chunks) or known_in_place(first.z) is None:
            return None
        if (found := fitted(chunks, extended=False)) is None:
            return None
        shifts, scales = _affine(found.dependence, found.rows)
        rows, shares = representatives(shifts, scales, found.rows.counts)
        return cls(found.dependence, shifts[rows], scales[rows], shares, zeros_apart(found))

    @property
    def varies(self) -> bool:
        """False if the fit is known to have found no dependence. Its error counts all the same."""
        known = concrete(self.dependence.coefficients)
        return known is None or bool(known[:2, 1:].any())

    @property
    def freedom(self) -> Numbers:
        """How many independent errors the fit has; at least 1."""
        root = self.dependence.root
        return namespace(root).maximum((root != 0).any((0, 2)).sum(), 1)

    def placed(self, sample: Sample) -> Sample:
        """The sample with a `Placement` for covariates."""
        return sample.replace(covariates=Placement(*_affine(self.dependence, sample)))

    def standardised(self, data: Sample) -> Sample:
        """Data as observations of τ. Derivatives hold each unit's shift and scale fixed."""
        placement = self.placed(data).covariates
        if is_traced(placement):
            placement = jax.lax.stop_gradient(placement)
        return standardised(data.replace(covariates=placement))

    def errors(self, sample: Sample) -> Float[Numbers, "*rows 3"]:
        """The variance of the shift, its covariance with the log scale, and that one's variance."""
        *_, shift, both, scale = _in_blocks(self.dependence.moves, sample)
        own = (0 * shift, 0 * shift, shift) if sample.discrete else (shift, both, scale)
        return namespace(own).stack(own, axis=-1)


def _affine(dependence: Dependence, sample: Sample) -> tuple[Any, Any]:
    shift, scale = _in_blocks(dependence, sample)
    return (0 * shift, namespace(shift).exp(shift)) if sample.discrete else (shift, scale)


def _in_blocks(function: Any, sample: Sample) -> Any:
    """A design matrix for all rows at once would be many times as large as the data."""
    size, step = math.prod(sample.shape), _BLOCK
    if stays_on_device(sample):
        step = max(step, block_size(_COLUMNS))
    if size <= step or is_traced((function, sample)):
        return function(sample)
    parts = [function(take_rows(sample, slice(i, i + step))) for i in range(0, size, step)]
    return [namespace(x).concatenate(x).reshape(sample.shape) for x in zip(*parts, strict=True)]


class Wrapped(PriorClass):
    """A class that leaves all but its own additions to another."""

    priors: PriorClass
    has_density = False

    @property
    def size(self) -> int:
        return self.priors.size

    def components(self) -> Distribution:
        return self.priors.components()

    def extent(self) -> tuple[Numbers | float, Numbers | float]:
        return self.priors.extent()

    def slack(self) -> Float[Array, ""]:
        return self.priors.slack()

    def _rules(self) -> list[Condition]:
        return []


class DependentPriors(Wrapped):
    """Every prior of τ, where a unit's μ is its shift plus its scale times τ."""

    population: Population

    def __init__(self, priors: PriorClass, population: Population):
        self.priors, self.population = priors, population

    @property
    def support(self) -> Numbers:
        """The points of τ's grid."""
        return self.continuum().support

    def common(self) -> PriorClass:
        return self.priors

    def thinned(self, needed: Any) -> tuple[PriorClass, Index]:
        priors, kept = self.priors.thinned(needed)
        return DependentPriors(priors, self.population), kept

    def continuum(self) -> Any:
        return self.priors.continuum()

    def describe(self) -> str:
        dependence = self.population.dependence
        known = not is_traced(dependence) and np.ndim(dependence.pivot) == 0
        return (
            f"{self.priors.describe()}; dependence: {dependence.describe() if known else 'fitted'}"
        )


class MovedPriors(Wrapped):
    """The class of shift + scale · τ, or of the chances with scale times τ's odds."""

    shift: Array
    scale: Array
    on_odds: bool = eqx.field(static=True)

    def __init__(self, priors: PriorClass, shift: Array, scale: Array, on_odds: bool):
        self.priors, self.shift, self.scale, self.on_odds = priors, shift, scale, on_odds

    def components(self) -> Distribution:
        laws = self.priors.components()
        return laws.odds_scaled(self.scale) if self.on_odds else laws.moved(self.shift, self.scale)


def dependence_of(prior: Prior) -> Dependence | None:
    """That of `shrink`'s prior, or of a prior in the default class of the intervals."""
    if isinstance(prior, DependentPrior):
        return prior.dependence
    priors = prior.priors
    return priors.population.dependence if isinstance(priors, DependentPriors) else None
