"""AMARI: affine minimax estimators, with bias-aware Anderson–Rubin intervals."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb.core.checks import as_key
from jaxeb.core.settings import Settings
from jaxeb.core.status import Status
from jaxeb.kernels.affine import Readings, Table, cell_scales, leading_space
from jaxeb.kernels.amari import Fold, Rule, ratio_interval
from jaxeb.kernels.conic import reuse
from jaxeb.kernels.conic.interior import spectrum
from jaxeb.kernels.conic.region import Region
from jaxeb.kernels.critical import fixed_draws
from jaxeb.kernels.grids import SIZES
from jaxeb.kernels.joint import LIKELY_TESTS, joint_band
from jaxeb.kernels.ranges import Range, Ratios
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, concrete, namespace
from jaxeb.localizations import Localization, default_localization
from jaxeb.methods.anchors import Anchors
from jaxeb.methods.base import Engine, Evidence, as_level
from jaxeb.methods.certified import (
    CertifiedEngine,
    CertifiedMethod,
    floored,
)
from jaxeb.methods.flocalization import LocalizedEngine
from jaxeb.methods.regions import (
    leading,
    localize,
    narrowed,
    rank_step,
    require_localization,
)
from jaxeb.methods.splitting import halves, part, require_whole
from jaxeb.mixture.misfit import warn_if_noise_matters
from jaxeb.mixture.model import MixtureModel, tilted
from jaxeb.priors import Prior, PriorClass
from jaxeb.summary import Cells, Summary
from jaxeb.summary.cells import require_enough_clusters
from jaxeb.summary.cuts import as_bins
from jaxeb.targets import Target

# Directions in which no two priors differ by √tol standard errors are left out of the design, which
# lengthens an interval by about tol. Those above this many are always needed.
_INFORMATIVE = 0.1
# They keep the variance honest in cells that the data and their NPMLE leave all but empty.
_SPARE_UNITS = 2.0
_ESTIMATED = 24
_CRITERIA = ("length", "mse")
_SPLITS = {"single": ", split sample", "cross": ", cross-fitted"}


class AMARI(CertifiedMethod):
    """Intervals for one target at a time, which are shorter than F-localization's.

    Args:
        pilot: the confidence set over which the bias is bounded. By default, F-localization's.
        pilot_level: its level: by default 0.998, or the authors' 0.99 for a pilot that you name.
            Its error is a part of 1 − `level`, and at most half of it.
        bins: the cells on which the estimator is constant. By default it has up to 256 smooth ones.
        plug_in: the prior under which the variance is minimised. By default, the NPMLE.
        criterion: `"length"` for the shortest interval, or `"mse"` for the least squared error.
        split: `"single"` builds the pilot and the estimator on a random half of the units, and
            uses them on the other half. `"cross"` does so both ways, and averages.
        key: a JAX key or a seed, which changes the fixed halves.
        simultaneous: whether the level holds for all the targets of one call together.
    """

    pilot: Localization | None
    pilot_level: Numbers
    bins: Numbers | None
    plug_in: Prior | None
    criterion: str = eqx.field(static=True)
    split: str | None = eqx.field(static=True)
    key: Array | None
    simultaneous: bool = eqx.field(static=True)

    def __init__(
        self,
        pilot: Localization | None = None,
        pilot_level: Any = None,
        bins: Any = None,
        plug_in: Prior | None = None,
        criterion: str = "length",
        split: str | None = None,
        key: Any = None,
        simultaneous: bool = False,
    ):
        require_localization(pilot, "pilot")
        if plug_in is not None and not isinstance(plug_in, Prior):
            raise ValueError(
                f"plug_in must be one prior, such as `fit.prior`; got {type(plug_in).__name__}."
            )
        if criterion not in _CRITERIA:
            raise ValueError(f'criterion must be "length" or "mse"; got {criterion!r}.')
        if split not in (None, *_SPLITS):
            raise ValueError(f'split must be None, "single" or "cross"; got {split!r}.')
        if split is None and key is not None:
            raise ValueError('key chooses the halves, so it needs split="single" or "cross".')
        if simultaneous not in (True, False, None):
            raise ValueError(f"simultaneous must be True or False; got {simultaneous!r}.")
        if simultaneous and split == "cross":
            raise ValueError('A simultaneous band needs one pilot, so split cannot be "cross".')
        self.simultaneous = bool(simultaneous)
        self.split, self.key = split, None if split is None else as_key(0 if key is None else key)
        if pilot_level is None:
            pilot_level = 0.998 if pilot is None else 0.99
        self.pilot, self.pilot_level = pilot, as_level(pilot_level, "pilot_level")
        self.bins, self.plug_in, self.criterion = as_bins(bins), plug_in, criterion

    def cut_points(self) -> list[Any]:
        return [self.bins, None if self.pilot is None else self.pilot.bins]

    def describe(self, summary: Summary | None) -> str:
        split = "" if self.split is None else _SPLITS[self.split]
        return f"AMARI (pilot: {self._pilot(summary).describe()}{split})"

    def guarantee(self, summary: Summary | None) -> str:
        return ("simultaneous in this call" if self.simultaneous else "pointwise") + ", asymptotic"

    def prepare(self, evidence: Evidence, settings: Settings) -> Engine:
        if self.split is not None and evidence.sample is not None:
            require_whole(evidence.sample.counts)
        return super().prepare(evidence, settings)

    def engine(
        self, model: MixtureModel, fitted: MixtureModel, settings: Settings, anchors: Anchors | None
    ) -> Engine:
        cells, summary = model.cells, model.summary
        assert cells is not None
        alpha, settings = settings.sharing(1 - self.pilot_level)
        if self.plug_in is None:
            weights = fitted.fit()[0].weights
            plug_in, modelled = model.prior(weights), cells
        else:
            plug_in = self.plug_in.priors.common().with_weights(self.plug_in.weights)
            other = model if summary is None else MixtureModel.of(summary, plug_in.priors)
            weights, modelled = (
                tilted(plug_in.weights, floored(other.log_selection)),
                other.cells or cells,
            )

        # A fine grid seldom comes with a low rank, so that pair is not worth a program of its own.
        step = rank_step(model.priors) * (1 + (model.priors.size > SIZES[1]))

        tol = concrete(settings.tol)
        negligible = float(np.clip(np.sqrt(0.0 if tol is None else tol), 1e-3, _INFORMATIVE))

        def fold(design: Cells, read: Cells, weights: Array) -> tuple[Fold, Array, Array]:
            """The pilot of the units in `design`, and an estimator for the units in `read`."""
            share = alpha / 2 if self.split == "cross" else alpha
            region, status = localize(
                self._pilot(summary), design, share, settings.rank, rank_step(model.priors)
            )
            own = read.smooth_or_at(self.bins)
            require_enough_clusters(own.clusters)
            if self.plug_in is None:
                marginal = _marginal(own, weights, own, _SPARE_UNITS)
            else:
                other = part(modelled, read.counts.sum(1))
                marginal = _marginal(other.smooth_or_at(self.bins), weights, own, 1e-9)
            left, sizes = _design_spectrum(own, marginal)
            left = leading(left, sizes, settings.rank, negligible, step, len(cells.counts) > 1)
            size = own.clusters and settings.alpha / (LIKELY_TESTS if self.simultaneous else 1)
            basis, matrix, readings = _reduced(own, marginal, left, size)
            return Fold(region, matrix, readings), _with_rank(status, sizes, left), basis

        if self.key is None:
            whole, status, basis = fold(cells, cells, weights)
            folds: tuple[Fold, ...] = (whole,)
        else:
            first, second, is_valid = halves(cells, self.key, summary)
            orders = [(first, second), (second, first)][: 1 + (self.split == "cross")]
            found = [
                fold(
                    design,
                    read,
                    weights if self.plug_in else model.of_cells(design).fit()[0].weights,
                )
                for design, read in orders
            ]
            folds, statuses, _ = zip(*found, strict=True)
            status, basis = _worst(statuses, is_valid), None
        if self.plug_in is None:
            warn_if_noise_matters(model, weights, status)
        cuts, shortest = cells.smooth_or_at(self.bins).cuts, self.criterion == "length"
        common = model.priors, settings, status, plug_in, model.log_selection
        kind = _SimultaneousEngine if self.simultaneous else AmariEngine
        return kind(*common, anchors, folds, basis, cuts, shortest)

    def _pilot(self, summary: Summary | None) -> Localization:
        return self.pilot or default_localization(summary)


@quick_jit
def _with_rank(status: Array, sizes: Array, left: Array) -> Array:
    """At least `LOOSE`, if the rank leaves out a direction that the data inform."""
    return jnp.maximum(status, jnp.any(sizes[left.shape[1] :] > _INFORMATIVE) * int(Status.LOOSE))


@quick_jit
def _worst(statuses: tuple[Array, ...], is_valid: Any) -> Array:
    return jnp.where(is_valid, jnp.stack(statuses).max(), int(Status.INVALID))


@quick_jit
def _marginal(fitted: Cells, weights: Array, cells: Cells, spare_units: float) -> Table:
    """The plug-in marginal, with spare units spread evenly over the class."""
    return (
        fitted.probabilities @ weights
        + spare_units / cells.effective_n * cells.probabilities.mean(-1)
    )


def _design(cells: Cells, marginal: Table) -> tuple[Table, Float[Array, "cells components"]]:
    scales = cell_scales(marginal, cells.effective_n)
    return scales, (scales[..., None] * cells.given_noise().probabilities).reshape(scales.size, -1)


@quick_jit
def _design_spectrum(cells: Cells, marginal: Table) -> tuple[Array, Array]:
    return spectrum(jax.lax.stop_gradient(_design(cells, marginal)[1]))


@quick_jit
def _reduced(
    cells: Cells, marginal: Table, left: Array, alpha: Any
) -> tuple[Array, Array, Readings]:
    scales, design = _design(cells, marginal)
    left = leading_space(design, left)
    directions, spare = left.reshape(*scales.shape, -1), _SPARE_UNITS * cells.probabilities.mean(-1)
    readings = Readings.of(
        directions, scales, cells.counts, spare, cells.cut_errors, cells.clusters, alpha
    )
    return cells.by_sharp_cell(scales[..., None] * directions), left.T @ design, readings


class AmariEngine(CertifiedEngine):
    """`basis` holds the mean of each of the design's functions in each cell that `cuts` make.

    It is None if the sample was split.
    """

    folds: tuple[Fold, ...]
    basis: Float[Array, "strata cells rank"] | None
    cuts: Numbers
    shortest: bool = eqx.field(static=True)

    @property
    def region(self) -> Region:
        return self.folds[0].region

    @property
    def numbers_per_target(self) -> int:
        return 2 * super().numbers_per_target

    @property
    def rule(self) -> Rule:
        return Rule(self.settings.alpha, self.settings.ends, self.shortest)

    def ratio_range(self, terms: Ratios) -> Range:
        return reuse.run(ratio_interval, self.folds, terms, self.rule, self.search(terms))

    def minimum_range(self, pair: list[Ratios]) -> Range:
        # Either probability's upper end can fall below a rate near 1/2, so that end is two-sided.
        # With no mass at 0 the two intervals mirror each other. With it, they share the error.
        shared = self
        if self.settings.ends[1]:
            alpha = self.settings.alpha / (1 + _has_null(self.priors))
            shared = self.retuned(alpha=alpha, ends=(True, True))
        first, second = map(shared.ratio_range, pair)
        return _smaller(first, second, _has_null(self.priors))


class _SimultaneousEngine(AmariEngine):
    """F-localization over the pilot set, narrowed by estimators for some of the call's targets."""

    def aimed_at(self, targets: Target) -> Engine:
        rows = _spread_out(targets)
        some = jax.tree.map(lambda leaf: namespace(leaf, rows).asarray(leaf)[rows], targets)
        terms, (fold,) = self.terms(some.as_ratio()), self.folds
        band = joint_band(fold, terms, self.settings.alpha, fixed_draws(len(fold.design)))
        region, status = narrowed(fold.region, band, self.settings.rank, rank_step(self.priors))
        common = self.priors, self.settings, _worst((self.status, status), True), self.plug_in
        return LocalizedEngine(*common, self.log_selection, self.anchors, region)


def _spread_out(targets: Target) -> Numbers:
    """Rows that are half even in their order, and half in position, which reaches the tails."""
    group, position = targets.sweep()
    xp = namespace(position)
    order = xp.lexsort((group, position))
    path = position[order] - position[order[0]]
    progress = path / xp.maximum(path[-1], 1e-300) + np.linspace(0, 1, order.size)
    wanted = progress[-1] * np.linspace(0, 1, _ESTIMATED)
    return order[xp.minimum(xp.searchsorted(progress, wanted - 1e-9), order.size - 1)]


@quick_jit
def _has_null(priors: PriorClass) -> Array:
    is_atom, location = priors.components().atoms()
    return jnp.any(is_atom & (jnp.abs(location) <= priors.slack()))


@quick_jit
def _smaller(first: Range, second: Range, has_null: Array) -> Range:
    ends = jnp.minimum(jnp.minimum(first.ends, second.ends), jnp.where(has_null, 1.0, 0.5))
    extremes = jnp.where((first.ends <= second.ends)[..., None], first.extremes, second.extremes)
    return Range(ends, jnp.maximum(first.gap, second.gap), extremes)
