"""What every target shares."""

import abc
import functools
import math
import operator
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb.core.arrays import Condition, common_shape
from jaxeb.core.checks import require_x64
from jaxeb.core.display import flat_arguments, varying
from jaxeb.core.settings import Settings
from jaxeb.dependence import DependentPrior
from jaxeb.dependence.model import Moves
from jaxeb.dependence.population import DependentPriors, MovedPriors, Population
from jaxeb.families.moderation import moderated, variances_for
from jaxeb.kernels.conic.region import Region
from jaxeb.kernels.derivatives import fixed_where, link, undefined_where
from jaxeb.kernels.quadrature import weigh
from jaxeb.kernels.ranges import Range, Ratios
from jaxeb.kernels.staging.blocks import map_rows
from jaxeb.kernels.staging.compiling import LIGHT_ENTRIES, quick_jit
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.models import is_compatible, require_compatible
from jaxeb.models.limits import component_posteriors
from jaxeb.models.marginal import by_component, rows_per_block
from jaxeb.priors import Prior, PriorClass
from jaxeb.priors.combined import symmetrised
from jaxeb.priors.components import MatrixColumns
from jaxeb.priors.distribution import Distribution, Values
from jaxeb.samples import Sample
from jaxeb.samples.placement import Placement, on_common_scale

# From this many targets × components, leaving out those of weight 0 repays a compilation.
_WORTH_THINNING = 1 << 22
_LEAST_MASS = 1e-140


class Terms(NamedTuple):
    """Σ w e^log_weights values / Σ w e^log_weights, as a function of the prior's weights w."""

    values: Float[Array, "*shape K"]
    log_weights: Float[Array, "*shape K"]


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
        return np.broadcast_shapes(*map(np.shape, jax.tree.leaves(self)))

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
        target = moderated(self, variances_for(getattr(self, "at", None), prior))
        if isinstance(prior, DependentPrior) and hasattr(target, "at"):
            return _by_unit(target, prior)
        if math.prod(self.shape) * prior.priors.size > _WORTH_THINNING and not is_traced(prior):
            prior = prior.thinned()
        return _evaluate(
            target.within(prior.priors), prior.priors.common().with_weights(prior.weights)
        )

    def ratio(self, priors: PriorClass) -> Terms:
        """The target over the whole class, as a ratio of two linear functions of the weights."""
        self.require_defined(priors)
        return _ratio(self.within(priors), priors.common())

    def within(self, priors: PriorClass) -> "Target":
        """The same target, as a function of the class's common prior."""
        population = priors.population if isinstance(priors, DependentPriors) else None
        if population and not self._samples():
            return _OverUnits(self, population) if population.varies else self

        def placed(node: Any) -> Any:
            if not isinstance(node, Sample) or isinstance(node.covariates, Placement):
                return node
            return population.placed(node) if population else node.replace(covariates=None)

        found = jax.tree.map(placed, self, is_leaf=lambda node: isinstance(node, Sample))
        # A covariate that is not used may still have set the shape.
        return found if found.shape == self.shape else found.broadcast_to(self.shape)

    def on_common_scale(self) -> "Target":
        """A placed target that `moves_with_mu`, as one about τ. Far more rows are then alike."""
        at = getattr(self, "at", None)
        if at is None or not (self.moves_with_mu and isinstance(at.covariates, Placement)):
            return self
        if at.whole_noise:  # No mean follows a change in the odds.
            return self
        return eqx.tree_at(lambda target: target.at, self, on_common_scale(at))

    def broadcast_to(self, shape: tuple[int, ...]) -> Self:
        return jax.tree.map(lambda leaf: namespace(leaf).broadcast_to(leaf, shape), self)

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
        values, log_weights = self.ratio(priors)
        shares = jax.nn.softmax(log_weights)
        masses = shares @ weights.T
        # Far in a tail, every component of a prior can underflow beside one that it does not use.
        at_once = (shares * values) @ weights.T / jnp.maximum(masses, _LEAST_MASS)
        one_by_one = functools.partial(under_each_in_turn, self, priors, weights)
        return jax.lax.cond(jnp.all(masses > _LEAST_MASS), lambda: at_once, one_by_one)

    def made_harmless(self, valid: Numbers) -> Self:
        """The targets in one row, with values that cause no NaN where they are not `valid`."""
        xp = namespace(self, valid)
        return jax.tree.map(lambda leaf: xp.where(valid, leaf, 1.0), self).flatten()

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
        flags = [rule.flag() for rule in self._rules()] + [s.is_valid() for s in self._samples()]
        valid = functools.reduce(operator.and_, flags, np.array(True))
        return namespace(valid).broadcast_to(valid, self.shape)

    def columns(self) -> dict[str, Numbers]:
        """The arguments, for tables. The first is the one to plot against."""
        arrays = sorted(self.arguments().items(), key=lambda item: item[1].size == 1)
        return {name: namespace(a).broadcast_to(a, self.shape) for name, a in arrays}

    def by_entry(self) -> Any:
        """Arrays that broadcast to the shape, and move whenever an entry's arguments do."""
        return self

    def flatten(self) -> Self:
        """The same targets in one row, with every array at full length."""
        return jax.tree.map(lambda a: namespace(a).broadcast_to(a, self.shape).reshape(-1), self)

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
        for sample in self._samples():
            arrays |= sample.columns()
        return arrays | {name: a for name, a in vars(self).items() if eqx.is_array(a)}

    def _samples(self) -> list[Sample]:
        return [value for value in vars(self).values() if isinstance(value, Sample)]

    def _rules(self) -> list[Condition]:
        return []

    def _oriented(self, priors: PriorClass) -> PriorClass:
        """The class of μ as this target measures it, component for component."""
        return priors

    @abc.abstractmethod
    def _terms(self, priors: PriorClass) -> Terms:
        """For a flat target and a split class: arrays that broadcast to (B, K)."""

    def _value(self, prior: Prior) -> Values:
        """For a flat target and a split prior: an array that broadcasts to (B,)."""
        values, log_weights = self._terms(prior.priors)
        return (shares(prior.weights, log_weights) * values).sum(-1)


class LinearTarget(Target):
    """A mean over the prior: Σ w values."""

    @abc.abstractmethod
    def _values(self, priors: PriorClass) -> Values: ...

    def _terms(self, priors: PriorClass) -> Terms:
        return Terms(self._values(priors), jnp.zeros(priors.size))


class _OverUnits(LinearTarget):
    """A feature of the prior, averaged over the units' own priors."""

    target: Target
    units: tuple[tuple[Numbers, ...], ...]
    """Each one's shift, scale and share as separate numbers, since a target's arrays are rows."""
    on_odds: bool = eqx.field(static=True)

    def __init__(self, target: Target, population: Population):
        self.target, self.on_odds = target, population.dependence.link == "logit"
        columns = population.shifts, population.scales, population.shares
        self.units = tuple(tuple(x.reshape(()) for x in column[:, None]) for column in columns)

    @property
    def label(self) -> str:
        return self.target.label

    def arguments(self) -> dict[str, Numbers]:
        return self.target.arguments()

    def _values(self, priors: PriorClass) -> Values:
        def of_unit(unit: Array) -> Values:
            return self.target._terms(MovedPriors(priors, unit[0], unit[1], self.on_odds)).values

        shifts, scales, shares = jnp.array(self.units)[..., 0]
        return jnp.tensordot(shares, jax.lax.map(of_unit, jnp.stack([shifts, scales], 1)), 1)


class PosteriorTarget(Target):
    """A feature of the law of μ given Z = z, at each unit of the sample `at`."""

    at: Sample

    def _oriented(self, priors: PriorClass) -> PriorClass:
        return symmetrised(priors) if self.at.folded else priors

    def _posterior(self, priors: PriorClass) -> tuple[Distribution, Values]:
        """Each component's posterior, and the log marginal that weighs it."""
        return component_posteriors(self.at, priors)

    def _terms(self, priors: PriorClass) -> Terms:
        posterior, log_weights = self._posterior(priors)
        values = self._values(posterior, priors)
        return Terms(jnp.where(log_weights == -jnp.inf, 0.0, values), log_weights)

    def _values(self, posterior: Distribution, priors: PriorClass) -> Values:
        raise ValueError(
            f"{type(self).__name__} is not a ratio of linear functions of the prior, so it has "
            "no confidence interval of its own. Call it on a prior for a plug-in estimate."
        )


def under_each_in_turn(targets: Target, priors: PriorClass, weights: Array) -> Array:
    """`Target.under_each`, for a target that need not be a ratio."""
    return jax.lax.map(lambda own: targets(priors.with_weights(own)), weights).T


def points(at: Sample) -> Sample:
    """The argument `at` of a target, which has no use for counts or clusters."""
    if not isinstance(at, Sample):
        raise ValueError(f"at must be a sample, such as NormalSample(z); got {type(at).__name__}.")
    return at.replace(counts=None, clusters=None)


def shares(weights: Numbers, log_weights: Values) -> Values:
    """The posterior probability of each component, with a derivative at a weight of 0 too."""
    top = jnp.where(weights > 0, log_weights, -jnp.inf).max(-1, keepdims=True)
    masses = weights * jnp.exp(jnp.minimum(log_weights - jax.lax.stop_gradient(top), 300.0))
    return masses / masses.sum(-1, keepdims=True)


def _is_defined(target: Target, priors: PriorClass) -> Array:
    defined = jnp.asarray(priors.is_valid())
    for sample in target._samples():
        defined &= is_compatible(sample, priors)
    if target.needs_density:
        defined &= ~jnp.any(priors.components().atoms()[0])
    return defined


def _is_large(rows: Target, priors: PriorClass) -> bool:
    return math.prod(rows.shape) * priors.size > LIGHT_ENTRIES


@functools.partial(quick_jit, heavy=_is_large)
def _ratio(target: Target, priors: PriorClass) -> Terms:
    flat = target.flatten()
    pieces, index = target._oriented(priors).split()
    values, log_weights = (
        by_component(
            jnp.broadcast_to(x, (*flat.shape, pieces.size)).reshape(*target.shape, -1), index
        )
        for x in flat._terms(pieces)
    )
    if len(index) == 1:
        values, log_weights = values[0], log_weights[0]
    else:
        merged = weigh(values, jnp.array(1 / len(index)), log_weights)
        values, log_weights = merged.mean_of(lambda x: x), merged.log_integral
    return Terms(jnp.where(_is_defined(target, priors), values, jnp.nan), log_weights)


@functools.partial(quick_jit, heavy=lambda target, prior: _is_large(target, prior.priors))
def _evaluate(target: Target, prior: Prior) -> Array:
    defined = _is_defined(target, prior.priors) & jnp.all(prior.weights >= 0)
    source, valid = link(prior, target.by_entry()), target.is_valid()
    target, prior = fixed_where(~defined, (target, prior))
    # Harmless values in place of bad ones keep NaN out of the prior's derivatives.
    flat = target.made_harmless(jnp.asarray(valid))
    oriented = target._oriented(prior.priors)
    split = eqx.tree_at(lambda prior: prior.priors, prior, oriented).split()

    def of_rows(rows: Target) -> Array:
        return jnp.broadcast_to(rows._value(split), rows.shape)

    values = map_rows(of_rows, flat, rows_per_block(split.priors))
    values = jnp.where(valid & defined, values.reshape(target.shape), jnp.nan)
    return undefined_where(jnp.isnan(values), values, source)


def _by_unit(target: Any, prior: DependentPrior) -> Array:
    """Each entry under the prior of its own unit."""
    flat = target.flatten()
    prior.dependence.warn_of_novelty(target.at)
    bare = eqx.tree_at(lambda target: target.at, flat, flat.at.replace(covariates=None))
    return _evaluate_each(bare, prior, prior.dependence.moves(flat.at)).reshape(target.shape)


@functools.partial(quick_jit, heavy=lambda target, prior, _: _is_large(target, prior.priors))
def _evaluate_each(target: Target, prior: DependentPrior, moves: Moves) -> Array:
    return prior.map(_evaluate, target, moves)
