"""What a target is: the interface between the quantities asked for and the methods."""

import abc
import functools
import math
import operator
from typing import Any, ClassVar, Protocol, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from jaxeb.core.arrays import Condition, common_shape
from jaxeb.core.checks import require_x64
from jaxeb.core.display import flat_arguments, varying
from jaxeb.core.settings import Settings
from jaxeb.kernels.conic.region import Region
from jaxeb.kernels.ranges import Range, Ratios
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.models import require_compatible
from jaxeb.priors import Prior, PriorClass
from jaxeb.priors.components import MatrixColumns
from jaxeb.priors.distribution import Values
from jaxeb.samples import Sample
from jaxeb.targets.among import Among
from jaxeb.targets.evaluation import shares, terms_over, under_each_at_once, value_of
from jaxeb.targets.placing import about_common_effect, within
from jaxeb.targets.units import (
    Terms,
    entries_shape,
    is_units,
    reshaped,
    summed_over_units,
)


class Ranges(Protocol):
    """What a certified method offers to a target: ranges of ratios.

    If it is `simultaneous`, one set of priors gives every range, and its extremes attain the ends.
    """

    simultaneous: ClassVar[bool]

    @property
    def priors(self) -> PriorClass: ...

    @property
    def region(self) -> Region: ...

    @property
    def settings(self) -> Settings: ...

    def retuned(self, **settings: Any) -> "Ranges": ...

    def terms(self, targets: "Target") -> Ratios: ...

    def ratio_range(self, terms: Ratios) -> Range: ...

    def region_range(self, terms: Ratios) -> Range:
        """Over the `region` alone, which for AMARI is the pilot: wider, and far cheaper."""

    def minimum_range(self, pair: list[Ratios]) -> Range:
        """The range of the smaller of P(μ ≥ 0 | z) and P(μ ≤ 0 | z)."""


class Target(eqx.Module):
    """An array of functionals of the prior. Its arrays broadcast against each other."""

    needs_density: ClassVar[bool] = False
    limits: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    shares_solutions: ClassVar[bool] = True
    """Whether the solutions for some rows, blended, can certify the intervals of rows nearby."""
    jumps_on_atoms: ClassVar[bool] = False
    moves_with_mu: ClassVar[bool] = False
    """Whether shifting and scaling μ does the same to the target."""

    @property
    @abc.abstractmethod
    def label(self) -> str:
        """The quantity, as a heading or an axis names it."""

    def __check_init__(self) -> None:
        require_x64()
        if math.prod(common_shape(**self.arguments())) == 0:
            raise ValueError(f"{type(self).__name__} is empty: an argument has no entries.")
        for rule in self._rules():
            rule.enforce()

    @property
    def shape(self) -> tuple[int, ...]:
        return entries_shape(self)

    @property
    def point(self) -> Sample | None:
        """The observations at which the target is taken, if each entry is about one unit."""
        at = getattr(self, "at", None)
        return at if isinstance(at, Sample) else None

    @property
    def sets(self) -> list[Among]:
        return [node for node in jax.tree.leaves(self, is_units) if isinstance(node, Among)]

    @property
    def work(self) -> int:
        """How many units' terms the target takes."""
        return math.prod(self.shape) * max((among.count for among in self.sets), default=1)

    def moved_to(self, at: Sample | Among) -> Self:
        return eqx.tree_at(lambda target: target.at, self, at)

    def __repr__(self) -> str:
        leaves = jax.tree.leaves(self)
        if not leaves or is_traced(self) or not all(map(eqx.is_array, leaves)):
            return f"{type(self).__name__}: {self.label}"
        moving, fixed = varying(flat_arguments(self.columns()))
        ranges = [f"{name} = {np.nanmin(c):g} to {np.nanmax(c):g}" for name, c in moving.items()]
        shape = [f"shape {self.shape}"] * bool(self.shape)
        return f"{type(self).__name__}: " + ", ".join([self.label, *ranges, *fixed, *shape])

    def __call__(self, prior: Prior) -> Float[Array, "*shape"]:
        """The target's value under one prior. It is NaN at a z that the prior cannot produce."""
        if not isinstance(prior, Prior):
            raise ValueError(
                "A target takes one prior, such as `fit.prior` or `priors.with_weights(w)`; "
                f"got {type(prior).__name__}."
            )
        self.require_defined(prior.priors)
        return value_of(self, prior)

    def ratio(self, priors: PriorClass) -> Terms:
        """The target over the whole class, as a ratio of two linear functions of the weights."""
        self.require_defined(priors)
        return terms_over(self.within(priors), priors.common())

    def within(self, priors: PriorClass, placed: bool = False) -> "Target":
        """The same target, as a function of the class's common prior."""
        return within(self, priors, placed)

    def on_common_scale(self) -> Self:
        return about_common_effect(self)

    def broadcast_to(self, shape: tuple[int, ...]) -> Self:
        return reshaped(self, shape, shape)

    def interval(self, ranges: Ranges) -> Range:
        """For a flat target. One that is not a ratio asks for the ranges that it needs."""
        return ranges.ratio_range(ranges.terms(self))

    def as_ratio(self) -> "Target":
        """A ratio whose estimator also suits this target."""
        return self

    def under_each(
        self, priors: PriorClass, weights: Float[Array, "priors K"]
    ) -> Float[Array, "targets priors"]:
        """For a flat target, its values under many priors of one class."""
        return under_each_at_once(self, priors, weights)

    def made_harmless(self, valid: Numbers) -> Self:
        """The targets in one row, with values that cause no NaN where they are not `valid`."""
        xp = namespace(self, valid)

        def harmless(node: Any) -> Any:
            return node if is_units(node) else xp.where(valid, node, 1.0)

        return jax.tree.map(harmless, self, is_leaf=is_units).flatten()

    def require_defined(self, priors: PriorClass) -> None:
        """Refuse a class under which this target means nothing."""
        require_x64()
        if isinstance(priors, MatrixColumns):
            raise ValueError(
                f"A MixtureModel knows no μ, so its target is a ComponentMean; got {self.label}."
            )
        for sample in self._samples():
            require_compatible(sample, priors)
        if self.needs_density and not priors.has_density:
            raise ValueError(
                f"{type(self).__name__} needs priors with a density, but {priors.describe()} has "
                "point masses. Use a smooth class, such as default_priors(data, smooth=True)."
            )

    def is_valid(self) -> Numbers:
        """Which entries have legal arguments. Under a transform this replaces the errors."""
        flags = [rule.flag() for rule in self._rules()] + [s.is_valid() for s in self._places()]
        valid = functools.reduce(operator.and_, flags, np.array(True))
        return namespace(valid).broadcast_to(valid, self.shape)

    def columns(self) -> dict[str, Numbers]:
        """The arguments, for tables. The first is the one to plot against."""
        arrays = sorted(self.arguments().items(), key=lambda item: item[1].size == 1)
        return {name: namespace(a).broadcast_to(a, self.shape) for name, a in arrays}

    def by_entry(self) -> Any:
        """Arrays that broadcast to the shape, and move whenever an entry's arguments do."""
        return summed_over_units(self)

    def flatten(self) -> Self:
        """The same targets in one row, with every array at full length."""
        return reshaped(self, self.shape, (math.prod(self.shape),))

    def sweep(self) -> tuple[Numbers, Numbers]:
        """A group and a position, such that flat targets sorted by both vary smoothly.

        The position is the first argument that varies, and the group is the second.
        """
        xp = namespace(self)
        columns = xp.stack([*self.columns().values(), *xp.zeros((2, *self.shape))])
        columns = xp.where(xp.isinf(columns), 0.0, columns)
        first = xp.argsort((columns == columns[:, :1]).all(1), stable=True)
        return columns[first[1]], columns[first[0]]

    def arguments(self) -> dict[str, Numbers]:
        """Every array of the target, by the name that the user knows."""
        arrays: dict[str, Numbers] = {}
        for place in self._places():
            arrays |= place.columns()
        return arrays | {name: a for name, a in vars(self).items() if eqx.is_array(a)}

    def _places(self) -> list[Sample | Among]:
        return [value for value in vars(self).values() if isinstance(value, Sample | Among)]

    def _samples(self) -> list[Sample]:
        return [place.rows if isinstance(place, Among) else place for place in self._places()]

    def _rules(self) -> list[Condition]:
        return []

    def _oriented(self, priors: PriorClass) -> PriorClass:
        """The class of μ as this target measures it, component for component."""
        return priors

    @abc.abstractmethod
    def _terms(self, priors: PriorClass) -> Terms:
        """For a flat target and a split class: arrays that broadcast to (B, K)."""

    def _pooled_terms(self, priors: PriorClass) -> Terms:
        if not isinstance(at := getattr(self, "at", None), Among):
            return self._terms(priors)
        return at.terms(lambda rows, own: self.moved_to(rows)._terms(own), priors)

    def _value(self, prior: Prior) -> Values:
        """For a flat target and a split prior: an array that broadcasts to (B,)."""
        values, log_weights = self._pooled_terms(prior.priors)
        return (shares(prior.weights, log_weights) * values).sum(-1)
