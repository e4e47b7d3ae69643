"""A set of units, as the place at which a posterior target is taken."""

import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from jaxeb.core.arrays import Condition, as_floats, common_shape, unchecked
from jaxeb.core.checks import warn
from jaxeb.dependence import DependentPrior
from jaxeb.dependence.model import Moves
from jaxeb.dependence.population import Wrapped
from jaxeb.kernels import logspace
from jaxeb.kernels.staging.sizes import rounded_up
from jaxeb.kernels.staging.tracing import Numbers, is_traced, known_on_host, namespace
from jaxeb.models.limits import component_posteriors
from jaxeb.priors import PriorClass
from jaxeb.priors.distribution import Distribution, Function, Values
from jaxeb.samples import CensoredSample, Sample
from jaxeb.samples.rows import NO_USABLE_ROWS, at_limit, require_units, take_rows
from jaxeb.targets.units import ManyUnits, Terms

# Units are merged within cells of this size at first, and never in larger ones than the second.
_FINEST, _COARSEST = 2.0**-12, 2.0**-2


class Among(ManyUnits):
    """A unit drawn at random from those of `sample`, given that lower ≤ z ≤ upper.

    As the `at` of a posterior target it gives one value for the whole set. The sample brings its
    noise, covariates and counts, and its z are not used. Rows that a fit leaves out are left out.

    Args:
        lower, upper: one end for all units, or one for each. More axes in front give more sets.
        absolute: whether the range is of |z|.
        standardized: whether it is of z / se, as for a threshold on significance.
    """

    lower: Numbers
    upper: Numbers
    unit: Numbers
    """What the ends are multiples of. Moderation changes the noise, and not this."""
    absolute: bool = eqx.field(static=True)
    standardized: bool = eqx.field(static=True)
    is_merged: bool = eqx.field(static=True)

    def __init__(
        self,
        sample: Sample,
        lower: Any = -math.inf,
        upper: Any = math.inf,
        absolute: bool = False,
        *,
        standardized: bool = False,
    ):
        if not isinstance(sample, Sample):
            raise ValueError(
                f"Among takes a sample, such as NormalSample(z); got {type(sample).__name__}."
            )
        if standardized:
            sample.plain().require_standard_errors()
        require_units(sample)
        sample.require_cdf()
        if sample.selection_varies():
            warn(
                f"Among takes these rows' {sample.noise_name} for that of all units, before "
                "selection. Those that selection favours then count for too much."
            )
        ends = as_floats(lower, "lower"), as_floats(upper, "upper")
        shape = common_shape(z=sample, lower=ends[0], upper=ends[1])
        sets = shape[: len(shape) - len(sample.shape)]
        if shape != (*sets, *sample.shape) and math.prod(sample.shape) > 1:
            raise ValueError(f"The ends must end in the sample's shape, {sample.shape}: {shape}.")
        self.rows, self.shares, kept = _usable(sample.plain())

        def along_units(end: Numbers) -> Numbers:
            own = end.shape[: max(end.ndim - len(sample.shape), 0)]
            if math.prod(sample.shape) == 1:
                return end.reshape(*(own if math.prod(own) == end.size else end.shape), 1)
            if end.size == math.prod(own):
                return end.reshape(*own, 1)
            whole = namespace(end).broadcast_to(end, (*own, *sample.shape))
            return whole.reshape(*own, -1)[..., kept]

        self.lower, self.upper = map(along_units, ends)
        self.unit = self.rows.noise if standardized else np.ones(1)
        self.absolute, self.standardized = bool(absolute), bool(standardized)
        self.is_merged = False
        if all(x.size == 1 for x in jax.tree.leaves(self.rows)) and (
            self.lower.shape[-1] == self.upper.shape[-1] == 1
        ):
            self.shares = self.shares.sum(keepdims=True)
        wording = "be below upper for some unit, so that a z can lie between them, and not NaN"
        Condition("lower", wording, np.asarray, (self._has_room(),)).enforce()

    def __repr__(self) -> str:
        return f"Among: {self._name('|z|', '/')} in a range, shape {self.shape}"

    def plain(self) -> Sample:
        return self.rows

    @property
    def folded(self) -> bool:
        return self.rows.folded

    def ranges(self) -> None:
        return None

    def columns(self) -> dict[str, Numbers]:
        """The ends and the noise, where all units share them."""
        name = self._name("abs_z", "_over_")
        shared = {f"{name}_from": self.lower, f"{name}_to": self.upper}
        shared[self.rows.noise_name] = self.rows.noise
        return {key: x[..., 0] for key, x in shared.items() if np.shape(x)[-1:] == (1,)}

    def is_valid(self) -> Numbers:
        valid = (self.rows.is_valid() & (self.shares >= 0)).all(-1)
        return valid & self._has_room()

    def with_covariates(self, covariates: Any) -> Self:
        return self._changed(rows=self.rows.replace(covariates=covariates))

    def merged(self, most: int) -> Self:
        """Near units as one, at their mean, till `most` are left. It pads to a standard size."""
        leaves = [leaf for leaf in jax.tree.leaves(self) if np.shape(leaf)[-1:] > (1,)]
        if self.is_merged or not leaves or is_traced((leaves, self.rows.noise)):
            return self._changed(is_merged=True)
        shares = np.asarray(self.shares)
        group = np.arange(self.count) if self.count <= most else self._cells(most)
        totals = np.bincount(group, shares)
        first = np.zeros(totals.size, int)
        first[group] = np.arange(group.size)
        spare = (0, rounded_up(totals.size, most) - totals.size)

        def means(values: np.ndarray) -> np.ndarray:
            # Measured from one member, equal values stay just as they were.
            start = values[first]
            with np.errstate(invalid="ignore"):
                offsets = np.nan_to_num(values - start[group])
            return np.pad(start + np.bincount(group, shares * offsets) / totals, spare, "edge")

        def of_leaf(leaf: Numbers) -> Numbers:
            return np.apply_along_axis(means, -1, leaf) if np.shape(leaf)[-1:] > (1,) else leaf

        found = jax.tree.map(of_leaf, self._changed(shares=None))
        return found._changed(shares=np.pad(totals, spare), is_merged=True)

    def sampled(self, count: int) -> Self:
        """That many of the units, evenly spread by share in the order of their noise."""
        if self.count == 1:
            return self
        xp = namespace(self.shares, self.rows.noise)
        order = xp.argsort(xp.broadcast_to(self.rows.noise, self.count), stable=True)
        totals = xp.cumsum(self.shares[order])
        index = order[xp.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])]

        def of_leaf(leaf: Numbers) -> Numbers:
            is_own = np.shape(leaf)[-1:] > (1,)
            return namespace(leaf, index).asarray(leaf)[..., index] if is_own else leaf

        found = jax.tree.map(of_leaf, self)
        return found._changed(shares=np.full(count, 1 / count), is_merged=True)

    def terms(self, of_rows: Callable[[Sample, PriorClass], Terms], priors: PriorClass) -> Terms:
        """For a flat target: `of_rows` of each unit's range as a censored z, pooled."""

        def of_piece(piece: tuple[Sample, Array, Array]) -> Terms:
            unit, lower, upper = piece
            own, factors = priors, jnp.zeros(())
            if isinstance(priors, OwnPriors):
                own, factors = priors.of_unit(unit)
                unit = unit.replace(covariates=None)
            values, log_weights = of_rows(CensoredSample(unit, lower, upper), own)
            return Terms(values, log_weights + factors)

        lower, upper = (jnp.asarray(end) for end in self._pieces())
        is_open = self._is_open(lower, upper)
        lower, upper = jnp.where(is_open, lower, 0.0), jnp.where(is_open, upper, 1.0)
        # The z of a piece gives its sign.
        z = jax.lax.stop_gradient(jnp.clip(jnp.where(upper > 0, 1.0, -1.0), lower, upper))
        size = (len(z), *self.shape, self.count)
        pieces = jax.tree.map(
            lambda leaf: jnp.hstack(jnp.broadcast_to(leaf, size)),
            (self.shares * is_open, (self.rows.replace(z=z), lower, upper)),
        )
        return ManyUnits(*pieces).pooled(of_piece)

    def _pieces(self) -> tuple[Numbers, Numbers]:
        """The range's ends in z, with its parts on either side of 0 along a new first axis."""
        xp, rows = namespace(self), self.rows

        def in_z(end: Numbers) -> Numbers:
            return xp.where(xp.isinf(end), end, xp.where(xp.isinf(end), 1.0, end) * self.unit)

        lower, upper = xp.broadcast_arrays(in_z(self.lower), in_z(self.upper))
        if rows.discrete:
            lower, upper = xp.ceil(lower), xp.floor(upper)
        if rows.whole_noise:
            lower, upper = xp.broadcast_arrays(lower, xp.minimum(upper, rows.noise))
        positive = xp.where(lower < 0, 0.0, lower)
        if rows.folded or rows.discrete:
            return positive[None], upper[None]
        negative = (-upper, -positive) if self.absolute else (lower, xp.where(upper > 0, 0, upper))
        return xp.stack([positive, negative[0]]), xp.stack([upper, negative[1]])

    def _is_open(self, lower: Numbers, upper: Numbers) -> Numbers:
        return (lower < upper) | (lower == upper) & (lower < np.inf) & self.rows.discrete

    def _has_room(self) -> Numbers:
        # The unit does not change the answer, and would cross every set with every row.
        bare = self._changed(unit=np.ones(1))
        known = (self.lower == self.lower) & (self.upper == self.upper)
        return self._is_open(*bare._pieces()).any((0, -1)) & known.all(-1)

    def _cells(self, most: int) -> np.ndarray:
        """Each unit's cell, in the finest of some nested grids that leaves few enough."""
        noise, coordinates = np.asarray(self.rows.noise), []
        whole = [self.lower, self.upper] * self.rows.discrete + [noise] * self.rows.whole_noise
        for leaf in jax.tree.leaves((self.rows, self.lower, self.upper)):
            if np.shape(leaf)[-1:] <= (1,):
                continue
            is_end = leaf is self.lower or leaf is self.upper
            for x in np.reshape(leaf, (-1, self.count)):
                if not is_end and x.min() > 0:
                    x = np.log(x)
                else:
                    centre = np.median(np.nan_to_num(x, posinf=0, neginf=0))
                    x = np.arcsinh((x - centre) * (self.unit if is_end else 1) / noise)
                coordinates.append(np.floor(np.clip(x, -1e3, 1e3) / _FINEST).astype(int))
        exact = [x for a in whole for x in np.reshape(a, (-1, a.shape[-1])) if x.size > 1]
        fixed = np.array([np.unique(x, return_inverse=True)[1] for x in exact], int)
        cells, fixed = np.array(coordinates), fixed.reshape(len(exact), self.count)
        hashes = np.random.default_rng(0).integers(1 << 62, size=len(cells) + len(fixed))
        group, step = np.arange(self.count), _FINEST
        while cells.shape[1] > most and step <= _COARSEST:
            keys = hashes @ np.concatenate([cells, fixed])
            _, first, place = np.unique(keys, return_index=True, return_inverse=True)
            group, cells, fixed, step = (
                place[group],
                cells[:, first] >> 1,
                fixed[:, first],
                2 * step,
            )
        return group

    def _name(self, absolute: str, over: str) -> str:
        return (absolute if self.absolute else "z") + f"{over}se" * self.standardized

    def _changed(self, **fields: Any) -> Self:
        return unchecked(type(self), vars(self) | fields)


def _usable(sample: Sample) -> tuple[Sample, Numbers, Any]:
    """The rows in one line with no z, each one's share, and which rows of the sample they are."""
    z, noise = known_on_host(sample.z), known_on_host(sample.noise)
    usable: Any = np.ones(sample.shape, bool) if z is None else ~np.isnan(z)
    if noise is not None:
        usable = usable & ~np.isnan(noise)
        usable = usable & (noise > 0) & (noise < np.inf) if sample.additive_noise else usable
    if sample.counts is not None and (counts := known_on_host(sample.counts)) is not None:
        usable = usable & (counts > 0)
    usable = np.broadcast_to(usable, sample.shape).ravel()
    if not usable.any():
        raise ValueError(NO_USABLE_ROWS)
    kept = slice(None) if usable.all() else np.flatnonzero(usable)
    rows = take_rows(sample.replace(clusters=None), kept)
    xp = namespace(rows.noise, rows.counts)
    shares = xp.ones(np.count_nonzero(usable)) * (1.0 if rows.counts is None else rows.counts)
    rows = jax.tree.map(lambda x: x.reshape(-1), rows.replace(z=1.0, counts=None))
    if noise is None and sample.additive_noise:
        unusable = at_limit(rows.noise)
        rows, shares = rows.replace(noise=xp.where(unusable, 1.0, rows.noise)), shares * ~unusable
    return rows, shares / shares.sum(), kept


class OwnPriors(Wrapped):
    """The class of a `DependentPrior`, for units whose covariates are their `Moves`."""

    prior: DependentPrior

    def __init__(self, prior: DependentPrior):
        self.priors, self.prior = prior.priors, prior

    def _rules(self) -> list[Condition]:
        return self.priors._rules()

    def of_unit(self, unit: Any) -> tuple[PriorClass, Array]:
        """Its class, and the log of its weights over the common ones."""
        own = self.prior.of_unit(Moves(*(column[0] for column in unit.covariates.columns)))
        is_used = self.prior.weights > 0
        factors = jnp.where(is_used, own.weights, 1) / jnp.where(is_used, self.prior.weights, 1)
        return own.priors, jnp.log(factors / own.weights.sum())


class Pooled(Distribution):
    """Each component's posterior for a unit of a flat set."""

    at: Among
    priors: PriorClass

    def terms(self, feature: Callable[[Distribution], ArrayLike]) -> Terms:
        def of_rows(rows: Sample, priors: PriorClass) -> Terms:
            posterior, log_weights = component_posteriors(rows, priors)
            return Terms(jnp.asarray(feature(posterior), float), log_weights)

        return self.at.terms(of_rows, self.priors)

    def mean(self) -> Values:
        return self.terms(lambda law: law.mean()).values

    def variance(self) -> Values:
        mean = self.mean()
        return self.terms(lambda law: law.variance() + (law.mean() - mean) ** 2).values

    def moment(self, order: Array) -> Values:
        return self.terms(lambda law: law.moment(order)).values

    def expect(self, h: Function) -> Values:
        return self.terms(lambda law: law.expect(h)).values

    def atoms(self) -> tuple[Bool[ArrayLike, "..."], ArrayLike]:
        """A point that each unit has in a place of its own is spread out."""
        is_moved = self.at.rows.covariates is not None and not isinstance(self.priors, OwnPriors)
        return (False, 0.0) if is_moved else self.priors.components().atoms()

    def log_density(self, x: Values) -> Values:
        return self._log_mean(lambda law: law.log_density(x))

    def log_between(self, lower: Values, upper: Values) -> Values:
        return self.log_probability(lower, upper)

    def log_probability(self, lower: Values, upper: Values, slack: ArrayLike = 0.0) -> Values:
        return self._log_mean(lambda law: law.log_probability(lower, upper, slack))

    def _log_mean(self, log_feature: Callable[[Distribution], Values]) -> Values:
        return logspace.log(self.terms(lambda law: jnp.exp(log_feature(law))).values)
