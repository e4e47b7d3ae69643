"""`prepare` and `confint`: from data, a class and a method to intervals."""

import dataclasses
import operator
from collections.abc import Iterable
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxeb import statuses
from jaxeb.core.arrays import as_floats, common_shape, positive, stays_on_device
from jaxeb.core.checks import require, require_x64, warn
from jaxeb.core.settings import Settings
from jaxeb.dependence.population import DependentPriors
from jaxeb.families.moderation import moderated
from jaxeb.kernels.conic.newton import Newton
from jaxeb.kernels.conic.solver import Solver
from jaxeb.kernels.derivatives import fixed_where, link, refuse_derivative, undefined_where
from jaxeb.kernels.staging.rows import eagerly, over_rows
from jaxeb.kernels.staging.sizes import chunk_size
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.methods import AMARI, Method, linear, margins
from jaxeb.methods.base import Ends, Engine, Evidence, all_bins, as_level
from jaxeb.methods.certified import CertifiedEngine, CertifiedMethod, WholeClassEngine, floored
from jaxeb.methods.interpolation import interpolated_ends
from jaxeb.methods.linear import AffineEstimator
from jaxeb.mixture.defaults import class_for, default_priors
from jaxeb.mixture.fit import require_no_class
from jaxeb.mixture.model import MixtureModel, tilted
from jaxeb.priors import PriorClass
from jaxeb.results import ConfidenceInterval, Modulus
from jaxeb.samples import Sample
from jaxeb.samples.weights import in_effective_units
from jaxeb.summary import Summary
from jaxeb.summary.dependent import suited
from jaxeb.summary.summarize import summarize_for
from jaxeb.summary.summary import require_grid_size
from jaxeb.targets import Target

Data = Sample | Iterable[Sample] | Summary | MixtureModel
Found = TypeVar("Found")

_UNUSED = (
    "The covariates are not used: only the default class of AMARI and F-localization has them."
)
_ONE_PLUG_IN = (
    "The class lets the prior depend on the units, so it moves plug_in with them too. Fit that by "
    "npmle(data, default_priors(data)), or use default_priors(data, independent=True)."
)
_ENDS = {"both": (True, True), "lower": (True, False), "upper": (False, True)}


class Analysis(eqx.Module):
    """All the work that no target changes. Make one with `prepare`."""

    engine: Engine
    summary: Summary | None
    method: Method
    level: Numbers
    priors: PriorClass
    source: Array | None = None
    """Moves with every traced input, so that a failure's derivative in each can be NaN."""

    def __repr__(self) -> str:
        return f"Analysis by {self._names()[0]} over {self.priors.describe()}"

    def confint(self, target: Target) -> ConfidenceInterval:
        """The intervals of a target, in its shape."""
        statuses.require_target(target)
        is_open = target.needs_density and self._holds_all_priors
        with eagerly(self, target):
            rows, valid = self._rows(target, not is_open)
            placed, rows = rows, rows.on_common_scale()
            self = self if is_open else self._aimed_at(rows)
            engine = self.engine
            chunk = chunk_size(engine.numbers_per_target)
            is_known = engine.settings.mesh is None and not is_traced((engine, rows))
            is_many = rows.shape[0] > chunk and rows.shares_solutions and not rows.sets
            if is_open:
                found = statuses.open_density(rows)
            elif is_known and is_many and isinstance(engine, CertifiedEngine):
                found = interpolated_ends(engine, rows, chunk)
            else:
                found = self._over(_ends, rows, [*rows.sweep()])
            if not is_open and rows is not placed:
                found = _restored(found, placed)
            if not is_open and self.summary and isinstance(engine, WholeClassEngine):
                fits = engine, self.priors, self.summary, self.level
                given = target if target.point is None else target.made_harmless(valid)
                found = margins.with_margins(found, given, placed, *fits, self._over)
            numbers, status = statuses.of_intervals(engine, _shaped(found, target.shape), valid)
        numbers = self._undefined(numbers, status, target.by_entry())
        return ConfidenceInterval(*numbers, status, self.level, target, self.priors, *self._names())

    def extremes(self, target: Target) -> Float[Array, "*shape 2 components"]:
        """The weights of the priors that hold the lower and the upper end where they are.

        F-localization's attain the ends. AMARI's give each end's estimator its worst bias.
        """
        if not isinstance(self.engine, CertifiedEngine):
            raise ValueError("Only FLocalization and AMARI have worst-case priors.")
        with eagerly(self, target):
            rows, valid = self._rows(target)
            weights = self._aimed_at(rows)._over(_extremes, rows, [*rows.sweep()])
            weights = _shaped(weights, target.shape)
            return statuses.masked(weights, valid)

    def modulus(self, target: Target, delta: ArrayLike) -> Modulus:
        """How far a linear target can differ between two priors with n Σ (f₁ − f₂)² / f̄ ≤ delta².

        The target and `delta` broadcast against each other.
        """
        linear.require_linear(self.engine, target, "modulus")
        delta = as_floats(delta, "delta")
        allowed = positive("delta", delta)
        allowed.enforce()
        with eagerly(self, target, delta):
            shape, xp = common_shape(target=target, delta=delta), namespace(target, delta)
            rows, valid = self._rows(target.broadcast_to(shape))
            deltas = xp.broadcast_to(xp.where(allowed.flag(), delta, 1.0), shape).reshape(-1)
            found = self._over(linear.modulus, (rows, deltas), [deltas, *rows.sweep()])
            found, status = statuses.of_solves(
                self.engine, _shaped(found, shape), valid & allowed.flag()
            )
        omega, bias, se, gap, weights = self._undefined(found, status, target.by_entry(), delta)
        return Modulus(omega, se, bias, se, gap, status, delta, target, self.priors, weights)

    def estimator(self, target: Target) -> AffineEstimator:
        """The affine estimator behind AMARI's interval for a linear target."""
        engine = linear.require_linear(self.engine, target, "estimator")
        with eagerly(self, target):
            rows, valid = self._rows(target)
            found = _shaped(self._over(linear.estimator, rows, [*rows.sweep()]), target.shape)
            found, status = statuses.of_solves(self.engine, found, valid)
        return self._undefined(found, status, target.by_entry())._replace(
            status=status, cuts=engine.cuts
        )

    def _aimed_at(self, rows: Target) -> "Analysis":
        return dataclasses.replace(self, engine=self.engine.aimed_at(rows))

    def _names(self) -> tuple[str, str]:
        summary: Any = self.summary and self.summary.under(self.priors)
        guarantee = self.method.guarantee(summary)
        if isinstance(self.priors, DependentPriors):
            guarantee = guarantee.partition(",")[0] + ", asymptotic"
        clusters = summary.describe_clusters() if summary else ""
        return self.method.describe(summary), guarantee + clusters

    @property
    def _holds_all_priors(self) -> bool:
        return self.method.is_certified and self.priors.continuum() is not None

    def _rows(self, target: Target, is_solved: bool = True) -> tuple[Target, Numbers]:
        """The flat target, with harmless values in place of bad ones; and which were good."""
        require_x64()
        statuses.require_target(target)
        if is_solved:
            target.require_defined(self.priors)
        target = target if is_traced(target) else jax.tree.map(np.asarray, target)
        if isinstance(self.priors, DependentPriors):
            for sample in target._samples():
                self.priors.population.dependence.warn_of_novelty(sample)
        target = moderated(target, getattr(self.summary, "variances", None))
        valid = target.is_valid()
        if target.sets:  # Their units are merged before each entry gets a copy.
            return target.within(self.priors).made_harmless(valid), valid
        return target.made_harmless(valid).within(self.priors).flatten(), valid

    def _over(self, function: Any, rows: PyTree, keys: list[Numbers], given: tuple = ()) -> PyTree:
        chunk = chunk_size(self.engine.numbers_per_target)
        engine = self.engine
        if is_traced((engine, rows)):
            engine, rows = fixed_where(engine.status >= statuses.EMPTY, (engine, rows))
        shared = (engine, *given) if given else engine
        return over_rows(function, shared, rows, keys, chunk, engine.settings.mesh)

    def _undefined(self, found: Found, status: Array, *arguments: PyTree) -> Found:
        source = link(self.source, arguments)
        return found if source is None else undefined_where(status >= statuses.EMPTY, found, source)


def _restored(found: Ends, placed: Any) -> Ends:
    """The inverse of `Target.on_common_scale`."""
    shift, scale = placed.at.covariates.columns
    ends = shift[:, None] + scale[:, None] * found.ends
    return found._replace(ends=ends, estimate=shift + scale * found.estimate)


def _ends(engine: Engine, targets: Target) -> Ends:
    return Ends(*engine.ends(targets)[:3])


def _extremes(engine: CertifiedEngine, targets: Target) -> Array:
    if is_traced((engine, targets)):
        message = "Cannot differentiate the worst-case priors: they are corners of a polytope."
        engine, targets = refuse_derivative((engine, targets), message)
    return tilted(engine.ends(targets).extremes, -floored(engine.log_selection))


def _shaped(rows: PyTree, shape: tuple[int, ...]) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), rows)


def prepare(
    data: Data,
    priors: PriorClass | None = None,
    method: Method | None = None,
    *,
    level: ArrayLike = 0.95,
    tol: ArrayLike = 1e-4,
    solver: Solver | None = None,
    side: str = "both",
    rank: int | None = None,
    mesh: Mesh | None = None,
) -> Analysis:
    """Do all the work that no target changes.

    Args:
        data: a sample, an iterable of samples, a summary or a `MixtureModel`.
        priors: the class that holds the true prior. The default is chosen from the data.
        method: `AMARI()` by default, or `FLocalization()`.
        level: the confidence level.
        tol: the largest `gap` that has the status `OK`.
        solver: `Newton()` by default, or `Projected()`.
        side: `"lower"` or `"upper"` for one-sided intervals, whose other end is infinite.
        rank: how many directions of the confidence set the solvers work in. It is measured, except
            under `jit` or `vmap` of the data, where it is 64, and 128 for AMARI's estimator with
            per-unit noise. Too few give the status `LOOSE`.
        mesh: devices to shard the data pass and the targets over.
    """
    require_x64()
    method = as_method(method)
    if isinstance(priors, PriorClass):
        require_grid_size(priors)
    data, level = in_effective_units(data), as_level(level, "level")
    settings = _settings(level, as_floats(tol, "tol"), solver, side, rank, mesh)
    if isinstance(data, MixtureModel):
        require_no_class(priors)
        if not isinstance(method, CertifiedMethod):
            raise ValueError(f"{type(method).__name__} needs observations, not a MixtureModel.")
        with eagerly(data, method, settings):
            engine = statuses.of_engine(method.engine(data, data, settings, None), None, method)
            return Analysis(
                engine, None, method, level, data.priors, link((data, method, settings))
            )
    with eagerly(isinstance(data, Sample | Summary) and data, priors, method, settings):
        whole = _summary(data, priors, method, mesh)
        if whole.is_clustered and not method.allows_clusters:
            raise ValueError(f"{type(method).__name__} needs independent units, not clusters.")
        sample = moderated(data, whole.variances) if isinstance(data, Sample) else None
        priors = _class_for(priors, method, sample, whole)
        if sample and sample.covariates is not None:
            sample = sample.replace(covariates=None)
            if not isinstance(priors, DependentPriors):
                warn(_UNUSED)
        summary, chosen = whole.under(priors), priors.common()
        inputs = Evidence(sample, summary, chosen), method, settings
        if (source := link(inputs)) is not None:
            valid = statuses.inputs_valid(summary.valid, summary.template, chosen, settings)
            inputs = fixed_where(~valid, inputs)
        engine = inputs[1].prepare(inputs[0], inputs[2])
        engine = statuses.of_engine(engine, summary, method)
        shown = engine.priors
        if isinstance(priors, DependentPriors):
            shown = DependentPriors(shown, priors.population)
        return Analysis(engine, whole, method, level, shown, source)


def as_method(method: Method | None) -> Method:
    if method is not None and not isinstance(method, Method):
        raise ValueError(f"method must be one such as AMARI(); got {method!r}.")
    return AMARI() if method is None else method


def _class_for(
    priors: PriorClass | None, method: Method, sample: Sample | None, summary: Summary
) -> PriorClass:
    """The class that was asked for, or the default, in the form that the method needs."""
    population = getattr(summary, "population", None) if method.is_certified else None
    if priors is None:
        priors = class_for(summary if stays_on_device(sample) else sample or summary, population)
    elif method.is_certified:
        priors = suited(priors, summary)
    elif isinstance(priors, DependentPriors):
        # Its grid is for τ, and these methods need one for μ.
        priors = priors.common() if is_traced(summary) else class_for(sample or summary, None)
    plug_in = getattr(method, "plug_in", None)
    is_moved = isinstance(priors, DependentPriors) and priors.population.varies
    if is_moved and plug_in and not isinstance(plug_in.priors, DependentPriors):
        warn(_ONE_PLUG_IN)
    return priors


def confint(
    target: Target,
    data: Data,
    priors: PriorClass | None = None,
    method: Method | None = None,
    **options: Any,
) -> ConfidenceInterval:
    """Confidence intervals for a target. The arguments and options are those of `prepare`."""
    statuses.require_target(target)
    if priors is None and not isinstance(data, MixtureModel) and needs_smooth_class(target, method):
        data = in_effective_units(data)
        data = (
            data if isinstance(data, Sample) else _summary(data, None, method, options.get("mesh"))
        )
        with eagerly(data):
            priors = default_priors(data, smooth=True)
    return prepare(data, priors, method, **options).confint(target)


def needs_smooth_class(target: Target, method: Method | None) -> bool:
    """A method that rests on one fitted prior needs that prior to have the density asked for."""
    return target.needs_density and isinstance(method, Method) and not method.is_certified


def _summary(data: Any, priors: PriorClass | None, method: Any, mesh: Mesh | None) -> Summary:
    return summarize_for(data, priors, all_bins(method), None, mesh, not method.is_certified)


def _settings(
    level: Numbers, tol: Numbers, solver: Any, side: str, rank: int | None, mesh: Mesh | None
) -> Settings:
    if tol.ndim:
        raise ValueError(f"tol must be one number; got shape {tol.shape}.")
    require(tol > 0, tol, "tol", "be positive")
    if solver is not None and not isinstance(solver, Solver):
        raise ValueError(f"solver must be Projected() or Newton(); got {solver!r}.")
    if side not in _ENDS:
        raise ValueError(f'side must be "both", "lower" or "upper"; got {side!r}.')
    if rank is not None and operator.index(rank) < 1:
        raise ValueError(f"rank must be at least 1; got {rank}.")
    alpha = namespace(level).asarray(1 - level)
    return Settings(alpha, tol, solver or Newton(), _ENDS[side], rank, mesh)
