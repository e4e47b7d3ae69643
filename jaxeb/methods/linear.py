"""What AMARI can say of a linear target beside its interval."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxeb.kernels import modulus as kernel
from jaxeb.kernels.amari import Fold, Rule, linear_estimator
from jaxeb.kernels.conic.sweep import Search
from jaxeb.kernels.ranges import Ratios
from jaxeb.kernels.staging.compiling import optimised_jit
from jaxeb.methods.amari import AmariEngine
from jaxeb.methods.base import Engine
from jaxeb.targets import LinearTarget, MarginalDensity, Target


class AffineEstimator(NamedTuple):
    """The mean over the units of `q`, at each unit's stratum of noise and its cell among `cuts`.

    Under every prior of the pilot set its bias is at most `max_bias`. Cuts of +inf are padding.
    Without `bins` the estimator varies within a cell, and `q` is its mean over the units there.
    """

    q: Float[Array, "*shape strata cells"]
    estimate: Float[Array, "*shape"]
    max_bias: Float[Array, "*shape"]
    se: Float[Array, "*shape"]
    gap: Float[Array, "*shape"]
    status: Int[Array, "*shape"] | None = None
    cuts: Float[Array, " cells-1"] | None = None


def require_linear(engine: Engine, target: Target, name: str) -> AmariEngine:
    if not isinstance(engine, AmariEngine) or engine.basis is None:
        raise ValueError(f"{name} needs an analysis prepared with AMARI(), on all of the data.")
    if not isinstance(target, LinearTarget):
        raise ValueError(
            f"{name} needs a linear target, such as MarginalDensity or PriorProbability; "
            f"got {type(target).__name__}."
        )
    if engine.log_selection is not None:
        raise ValueError(f"{name} needs a linear target, and under selection every one is a ratio.")
    if isinstance(target, MarginalDensity) and target.at.selection() is not None:
        raise ValueError(
            f"{name} needs a linear target, and MarginalDensity at a SelectedSample is a ratio."
        )
    return engine


def modulus(engine: AmariEngine, rows: tuple[Target, Array]) -> kernel.Continuity:
    targets, delta = rows
    terms = engine.terms(targets)
    return _modulus(engine.folds[0], terms, delta, engine.search(terms))


@optimised_jit
def _modulus(fold: Fold, ratios: Ratios, delta: Array, search: Search) -> kernel.Continuity:
    keys = jnp.column_stack([jnp.log(delta), search.keys])
    return kernel.modulus(fold, ratios, delta, search._replace(keys=keys))


def estimator(engine: AmariEngine, targets: Target) -> AffineEstimator:
    assert engine.basis is not None
    terms = engine.terms(targets)
    return _estimator(engine.folds[0], engine.basis, terms, engine.rule, engine.search(terms))


@optimised_jit
def _estimator(
    fold: Fold, basis: Array, ratios: Ratios, rule: Rule, search: Search
) -> AffineEstimator:
    found = linear_estimator(fold, ratios, rule, search)
    q = jnp.einsum("scr,tr->tsc", basis, found.influence[:, 0]) + found.offset[..., None]
    max_bias = jnp.where(ratios.is_unbounded(), jnp.inf, found.max_bias[:, 0])
    return AffineEstimator(q, found.estimate[:, 0], max_bias, found.se[:, 0], found.gap)
