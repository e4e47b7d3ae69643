"""Statuses, and the errors and warnings that stand for them outside a transform."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxeb.core.checks import warn
from jaxeb.core.settings import Settings
from jaxeb.core.status import Status
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, concrete, is_traced, namespace
from jaxeb.methods.base import Ends, Engine, Method
from jaxeb.mixture.misfit import describe_misfit
from jaxeb.models import is_compatible
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample
from jaxeb.targets import Target

OK, LOOSE, EMPTY, INVALID = map(int, Status)


class RejectedError(ValueError):
    """The status `EMPTY`, outside a transform."""


def require_target(target: Any) -> None:
    if not isinstance(target, Target):
        raise ValueError(
            "target must be one such as PosteriorMean(NormalSample(z)); "
            f"got {type(target).__name__}."
        )


def of_engine(engine: Engine, summary: Any, method: Method) -> Engine:
    """The engine, marked `INVALID` if its inputs were. One known to be `EMPTY` is refused."""
    data = (True, None) if summary is None else (summary.valid, summary.template)
    status = _with_inputs(engine.status, *data, engine.priors, engine.settings)
    if concrete(status) == EMPTY:
        known = summary is not None and not is_traced((summary, engine.priors))
        raise RejectedError(
            f"The data reject every prior in {engine.priors.describe()}: the confidence set of "
            f"{method.describe(summary)} is empty. "
            + (describe_misfit(summary, engine.priors) if known else "")
        )
    return dataclasses.replace(engine, status=status)


def inputs_valid(
    valid: Any, template: Sample | None, priors: PriorClass, settings: Settings
) -> Array:
    valid = valid & (settings.alpha > 0) & (settings.alpha < 1) & (settings.tol > 0)
    return valid if template is None else valid & is_compatible(template, priors)


@quick_jit
def _with_inputs(status: Array, *inputs: Any) -> Array:
    return jnp.where(inputs_valid(*inputs), status, INVALID)


def masked(tree: PyTree, shown: Numbers) -> PyTree:
    """JAX arrays that are NaN, along their leading axes, wherever they are not `shown`."""
    xp = namespace(tree, shown)

    def mask(leaf: Numbers) -> Numbers:
        where = xp.reshape(shown, np.shape(shown) + (1,) * (leaf.ndim - np.ndim(shown)))
        return xp.where(where, leaf, np.nan)

    return _on_device(jax.tree.map(mask, tree))


def of_solves(
    engine: Engine, found: Any, valid: Numbers, rejected: Numbers | bool = False
) -> tuple[Any, Array]:
    """A tuple of arrays with a `gap`, made NaN where it means nothing; and each entry's status."""
    inherited, tol = _on_host((engine.status, engine.settings.tol))
    xp = namespace(found, valid, inherited, tol)
    defined = ~xp.isnan(found.gap)
    own = xp.where(
        ~defined, INVALID, xp.where(rejected, EMPTY, xp.where(found.gap <= tol, OK, LOOSE))
    )
    status = xp.where(
        valid, xp.where(inherited >= EMPTY, inherited, xp.maximum(own, inherited)), INVALID
    )
    if not is_traced((found, status)):
        _report(np.asarray(status), np.asarray(valid), np.asarray(found.gap), engine)
    return masked(found, status < EMPTY), _on_device(status)


def of_intervals(
    engine: Engine, found: Ends, valid: Numbers
) -> tuple[tuple[Array, Array, Array, Array], Array]:
    """The lower and upper ends, the estimate and the gap; and the status."""
    xp = namespace(found)
    lower, upper = found.ends[..., 0], found.ends[..., 1]
    rejected = xp.isnan(lower) | xp.isnan(upper)
    has_lower, has_upper = engine.settings.ends
    # A plug-in prior may be unable to produce a z that the class can.
    middle = xp.where(xp.isinf(found.ends), np.nan, found.ends / 2).sum(-1)
    estimate = xp.where(xp.isnan(found.estimate), middle, found.estimate)
    lower, upper = xp.where(has_lower, lower + 0.0, -np.inf), xp.where(has_upper, upper, np.inf)
    numbers = _Numbers(lower, upper, xp.clip(estimate, lower, upper), found.gap)
    return of_solves(engine, numbers, valid, rejected)


class _Numbers(NamedTuple):
    lower: Numbers
    upper: Numbers
    estimate: Numbers
    gap: Numbers


def _on_device(tree: PyTree) -> PyTree:
    # Unlike `jnp.asarray`, this compiles nothing for a new shape.
    return jax.tree.map(lambda a: a if isinstance(a, jax.Array) else jax.device_put(a), tree)


def _on_host(tree: PyTree) -> PyTree:
    return tree if is_traced(tree) else jax.device_get(tree)


def _report(status: np.ndarray, valid: np.ndarray, gap: np.ndarray, engine: Engine) -> None:
    def count(kind: int) -> str:
        return f"{np.count_nonzero((status == kind) & valid):,} of {status.size:,}"

    if (undefined := (status == INVALID) & valid).any():
        if engine.status == LOOSE:
            raise ValueError("The solvers' rank is too small for these data. Raise `rank`.")
        raise ValueError(
            f"The target is not defined at {count(INVALID)} points, first at row "
            f"{np.flatnonzero(undefined)[0]}: no prior in {engine.priors.describe()} can produce "
            "that z, or the target is not finite there."
        )
    if (status == EMPTY).any():
        message = (
            f"The data reject every value of the target at {count(EMPTY)} points, whose ends are "
            "NaN. This happens by chance at the rate 1 − level when the prior is on the edge of "
            "the class, and more often when the model is wrong. Check the noise model and any "
            "class that you named, or use FLocalization()."
        )
        if (status >= EMPTY).all():
            raise RejectedError(message)
        warn(message)
    if (status == LOOSE).any():
        warn(
            f"{count(LOOSE)} results are LOOSE: valid, but wider than tol={engine.settings.tol} "
            f"asks. {_cause(gap[status == LOOSE].max(), engine)}"
        )


def _cause(gap: float, engine: Engine) -> str:
    return f"The largest gap is {gap:.2g}." if gap > engine.settings.tol else "Raise `rank`."


def open_density(targets: Target) -> Ends:
    """Any data allow a prior with a spike, or a hole, at any one μ."""
    if not is_traced(targets):
        warn(
            "Among all priors, no data can bound a density. To assume that the prior is smooth, "
            "name a class such as NormalLocationMixtures or GammaMixtures as the priors."
        )
    zeros: Any = np.zeros(targets.shape)
    return Ends(zeros[:, None] + [0, np.inf], zeros + np.nan, zeros)
