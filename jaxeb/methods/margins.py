"""What the errors of fitting the variances' prior and the dependence add to an interval."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import ndtri

from jaxeb.dependence.population import DependentPriors
from jaxeb.families import StudentSample
from jaxeb.families.moderation import is_estimated, moderated
from jaxeb.families.variances import VariancePrior
from jaxeb.kernels import logspace
from jaxeb.kernels.chi_squared import approximate_quantile
from jaxeb.kernels.ranges import SIGNS
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.methods.anchors import Anchors
from jaxeb.methods.base import Ends
from jaxeb.methods.certified import WholeClassEngine, estimates_of
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples.placement import Placement
from jaxeb.summary import Summary
from jaxeb.targets import Among, PosteriorMean, Target
from jaxeb.targets.units import is_units

Errors = Float[Array, " targets"]


# Differences this wide see an atom of the plug-in as the data do: blurred.
_SHIFT_STEP, _SCALE_STEP = 0.3, 0.1
# This many of a set's units stand for the rest in a margin.
_UNITS = 128


def with_margins(
    found: Ends,
    target: Target,
    rows: Target,
    engine: WholeClassEngine,
    priors: PriorClass,
    summary: Summary,
    level: Numbers,
    over: Callable[..., Errors],
) -> Ends:
    """The ends, with the errors of the fits that came before the data were counted.

    `rows` is the target, placed. `over` applies a function of the engine to flat rows.
    """
    nearby, ends = summary.nearby_variances, engine.settings.ends
    of_variances = of_dependence = None
    if (at := target.point) is None and target._samples():
        of_variances, of_dependence = _of_sets(target, engine, priors, summary)
    elif at is not None:
        if nearby is not None and is_estimated(at):
            of_variances = over(by_variances, target, [*target.sweep()], (nearby, priors))
        if isinstance(priors, DependentPriors):
            own = priors.population.errors(moderated(at, summary.variances))
            of_dependence = over(by_dependence, (rows, own), [*rows.sweep()])

    each = normal_quantile(level, sum(ends))
    margins = [] if of_variances is None else [each * of_variances]
    if isinstance(priors, DependentPriors) and of_dependence is not None:
        if engine.simultaneous:
            margins += [scheffe_quantile(level, priors.population.freedom) * of_dependence]
        elif isinstance(target, PosteriorMean) and all(ends):
            margins += [in_quadrature(found, each * of_dependence)]
        else:
            margins += [each * of_dependence]
    if isinstance(priors, DependentPriors) and (rival := priors.population.with_zeros) is not None:
        margins += [toward(moderated(target, summary.variances), rival, found)]
    return widened(found, margins, reach(target, engine.anchors)) if margins else found


def toward(target: Target, rival: Prior, found: Ends) -> Float[Numbers, "targets 2"]:
    """How far each end would move out, if the estimate were the rival's."""
    with warnings.catch_warnings(action="ignore"):  # Its covariates have been warned of.
        value = target(rival)
    xp = namespace(value, found)
    change = (xp.asarray(value).ravel() - found.estimate)[:, None] * SIGNS
    return xp.where(change > 0, change, 0.0)


def by_variances(
    shared: tuple[WholeClassEngine, VariancePrior, PriorClass], targets: Target
) -> Errors:
    """The plug-in estimate's error, from pairs of priors on either side of the fitted one."""
    engine, nearby, priors = shared
    return _by_variances(engine.plug_in, nearby, priors, targets)


@functools.partial(quick_jit, heavy=lambda *given: given[-1].shape[0] > 64)
def _by_variances(
    plug_in: Prior, nearby: VariancePrior, priors: PriorClass, targets: Target
) -> Errors:
    values = jax.lax.map(
        lambda each: estimates_of(moderated(targets, each).within(priors), plug_in), nearby
    )
    return logspace.sqrt(jnp.nansum((values[::2] - values[1::2]) ** 2, axis=0))


def by_dependence(
    engine: WholeClassEngine, rows: tuple[Any, Float[Numbers, "targets 3"]]
) -> Errors:
    """The plug-in estimate's error, for placed targets with their `Population.errors`."""
    targets, errors = rows
    n = None if engine.anchors is None else engine.anchors.n
    return _by_dependence(engine.plug_in, n, targets, errors)


@functools.partial(quick_jit, heavy=lambda *given: len(given[-1]) > 512)
def _by_dependence(plug_in: Prior, n: Numbers | None, targets: Any, errors: Numbers) -> Errors:
    at = targets.at
    shift, scale = at.covariates.columns
    step = _SHIFT_STEP * jnp.where((at.noise > 0) & (at.noise < jnp.inf), at.noise, scale)

    def estimate(way: Array) -> Array:
        moved = Placement(shift + way[0] * step, scale * jnp.exp(way[1] * _SCALE_STEP))
        return estimates_of(
            eqx.tree_at(lambda t: t.at.covariates, targets, moved), plug_in, None, n
        )

    ways = np.array([[0.0, 1], [0, -1], [1, 0], [-1, 0]])[: 2 if at.discrete else 4]
    values = jax.lax.map(estimate, ways)
    by_scale = (values[0] - values[1]) / (2 * _SCALE_STEP)
    by_shift = 0 * by_scale if at.discrete else (values[2] - values[3]) / (2 * step)
    products = jnp.stack([by_shift**2, 2 * by_shift * by_scale, by_scale**2], axis=-1)
    return logspace.sqrt(jnp.nansum(products * errors, axis=-1))


def _of_sets(
    target: Target, engine: WholeClassEngine, priors: PriorClass, summary: Summary
) -> tuple[Errors | None, Errors | None]:
    """For a target that joins several units. Their errors are not independent, and may cancel."""
    some = jax.tree.map(
        lambda node: node.sampled(_UNITS) if isinstance(node, Among) else node,
        target,
        is_leaf=is_units,
    )
    plug_in = engine.plug_in if is_traced(engine.plug_in) else engine.plug_in.thinned()
    of_variances = of_dependence = None
    if summary.nearby_variances is not None and any(map(is_estimated, some._samples())):
        of_variances = _by_variances(plug_in, summary.nearby_variances, priors, some)
    if isinstance(priors, DependentPriors):
        of_dependence = _by_draws(plug_in, priors, moderated(some, summary.variances))
    return jax.tree.map(
        lambda part: (part if is_traced(part) else np.asarray(part)).ravel(),
        (of_variances, of_dependence),
    )


@functools.partial(quick_jit, heavy=lambda *given: given[-1].work > 512)
def _by_draws(plug_in: Prior, priors: DependentPriors, target: Target) -> Array:
    """The plug-in estimate's error, from steps along each independent error of the dependence."""
    dependence, sizes = priors.population.dependence, []
    for sample in target._samples():
        shift, scale = dependence.errors(sample)
        noise = jnp.where(sample.noise > 0, sample.noise, jnp.inf)[..., None]
        steps = shift / (_SCALE_STEP if sample.discrete else _SHIFT_STEP * noise)
        squares = steps**2 + (not sample.discrete) * (scale / _SCALE_STEP) ** 2
        sizes.append(jnp.nanmean(squares.reshape(-1, squares.shape[-1]), axis=0))
    size = jnp.sqrt(jnp.nan_to_num(jax.lax.stop_gradient(jnp.stack(sizes))).max(0))

    def estimate(step: Array) -> Array:
        moves = jnp.pad(jnp.einsum("d,kdc->kc", step, dependence.root), [(0, 1), (0, 0)])
        moved = eqx.tree_at(
            lambda own: (own.population.dependence.coefficients, own.population.dependence.pivot),
            priors,
            (dependence.coefficients + moves, dependence.pivot + step @ dependence.pivot_root),
        )
        return jax.lax.cond(
            step.any(), lambda: target.within(moved)(plug_in), lambda: jnp.zeros(target.shape)
        )

    steps = jnp.diag((size > 0) / jnp.where(size > 0, size, 1.0))
    up, down = jnp.split(jax.lax.map(estimate, jnp.concatenate([steps, -steps])), 2)
    return logspace.sqrt(jnp.nansum(jnp.moveaxis(up - down, 0, -1) ** 2 * (size / 2) ** 2, axis=-1))


def normal_quantile(level: Numbers, sides: int) -> Numbers:
    xp = namespace(level)
    return xp.maximum(-(ndtri if xp is np else jax.scipy.special.ndtri)((1 - level) / sides), 0.0)


def scheffe_quantile(level: Numbers, freedom: Numbers) -> Numbers:
    """For every combination of that many errors at once."""
    return approximate_quantile(normal_quantile(level, 1), freedom) ** 0.5


def in_quadrature(found: Ends, margin: Numbers) -> Numbers:
    """What an independent error adds to an interval whose bias is not much above its error.

    Its half-width is then nearly the normal quantile times √(bias² + variance).
    """
    xp = namespace(found.ends, margin)
    ends = xp.where(xp.isfinite(found.ends).all(1, keepdims=True), found.ends, 0.0)
    half = (ends[:, 1] - ends[:, 0]) / 2
    return xp.sqrt(half**2 + margin**2 + 1e-300) - half


def reach(targets: Any, anchors: Anchors | None) -> Any:
    """How far margins can matter. Whatever the fit, a unit's own z bounds its posterior mean."""
    at = targets.point
    if (
        anchors is None
        or at is None
        or type(targets) is not PosteriorMean
        or isinstance(at, StudentSample)
    ):
        return targets._samples()[0].parameter_range if targets.moves_with_mu else targets.limits
    threshold = anchors.log_threshold
    threshold = threshold if is_traced(threshold) else np.asarray(threshold)
    xp = namespace(at, threshold)
    errors = SIGNS * (xp.sqrt(2 * threshold) + 1)
    z, noise = at.z[:, None], at.noise[:, None]
    if at.discrete:
        roots = xp.maximum(xp.sqrt(z + 0.5 + SIGNS / 2 + 1e-300) + errors / 2, 0)
        return xp.minimum(roots**2 / noise, at.parameter_range[1])
    return z + errors * noise


def widened(found: Ends, margins: list[Numbers], limits: Any) -> Ends:
    """Each end, moved out by the sum of the margins as far as `limits`."""
    xp = namespace(found.ends, margins, limits)
    room = (xp.asarray(limits) - xp.where(xp.isinf(found.ends), 0, found.ends)) * SIGNS
    margin = sum(margin.reshape(len(room), -1) for margin in margins)
    return found._replace(ends=found.ends + xp.minimum(margin, xp.maximum(room, 0)) * SIGNS)
