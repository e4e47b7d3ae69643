"""A target's value under one prior or many, and its terms over a class."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxeb.core.checks import warn
from jaxeb.dependence import DependentPrior
from jaxeb.dependence.model import Moves
from jaxeb.families.moderation import moderated, variances_for
from jaxeb.kernels.derivatives import fixed_where, link, undefined_where
from jaxeb.kernels.quadrature import weigh
from jaxeb.kernels.staging.blocks import map_rows
from jaxeb.kernels.staging.compiling import LIGHT_ENTRIES, quick_jit
from jaxeb.kernels.staging.tracing import Numbers, is_traced
from jaxeb.models import is_compatible
from jaxeb.models.marginal import by_component, rows_per_block
from jaxeb.priors import Prior, PriorClass
from jaxeb.priors.distribution import Values
from jaxeb.samples.covariates import Covariates
from jaxeb.targets.among import Among, OwnPriors
from jaxeb.targets.units import Terms

# Targets evaluate themselves through this module, so it cannot import their class.
Evaluated = Any
# From this many targets × components, leaving out those of weight 0 repays a compilation.
_WORTH_THINNING = 1 << 22
_LEAST_MASS = 1e-140


def value_of(target: Evaluated, prior: Prior) -> Array:
    target = moderated(target, variances_for(next(iter(target._samples()), None), prior))
    if isinstance(prior, DependentPrior) and hasattr(target, "at"):
        return _value_by_unit(target, prior)
    if isinstance(prior, DependentPrior) and prior.units is not None:
        return _value_over_units(target, prior)
    if isinstance(prior, DependentPrior) and not is_traced(prior) and prior.dependence.effects():
        warn(
            "This prior was saved without its units, so a target with no `at` takes the prior of a "
            "central one. For all units, take a posterior target at Among(data)."
        )
    if target.work * prior.priors.size > _WORTH_THINNING and not is_traced(prior):
        prior = prior.thinned()
    return _value_under(
        target.within(prior.priors), prior.priors.common().with_weights(prior.weights)
    )


def under_each_at_once(target: Evaluated, priors: PriorClass, weights: Array) -> Array:
    values, log_weights = target.ratio(priors)
    scaled = jax.nn.softmax(log_weights)
    masses = scaled @ weights.T
    # Far in a tail, every component of a prior can underflow beside one that it does not use.
    at_once = (scaled * values) @ weights.T / jnp.maximum(masses, _LEAST_MASS)
    one_by_one = functools.partial(under_each_in_turn, target, priors, weights)
    return jax.lax.cond(jnp.all(masses > _LEAST_MASS), lambda: at_once, one_by_one)


def under_each_in_turn(targets: Evaluated, priors: PriorClass, weights: Array) -> Array:
    """`Target.under_each`, for a target that need not be a ratio."""
    return jax.lax.map(lambda own: targets(priors.with_weights(own)), weights).T


def shares(weights: Numbers, log_weights: Values) -> Values:
    """The posterior probability of each component, with a derivative at a weight of 0 too."""
    top = jnp.where(weights > 0, log_weights, -jnp.inf).max(-1, keepdims=True)
    masses = weights * jnp.exp(jnp.minimum(log_weights - jax.lax.stop_gradient(top), 300.0))
    return masses / masses.sum(-1, keepdims=True)


def _is_defined(target: Evaluated, priors: PriorClass) -> Array:
    defined = jnp.asarray(priors.is_valid())
    for sample in target._samples():
        defined &= is_compatible(sample, priors)
    if target.needs_density:
        defined &= ~jnp.any(priors.components().atoms()[0])
    return defined


def _is_large(target: Evaluated, priors: PriorClass) -> bool:
    return target.work * priors.size > LIGHT_ENTRIES


@functools.partial(quick_jit, heavy=_is_large)
def terms_over(target: Evaluated, priors: PriorClass) -> Terms:
    flat = target.flatten()
    pieces, index = target._oriented(priors).split()
    values, log_weights = (
        by_component(
            jnp.broadcast_to(x, (*flat.shape, pieces.size)).reshape(*target.shape, -1), index
        )
        for x in flat._pooled_terms(pieces)
    )
    if len(index) == 1:
        values, log_weights = values[0], log_weights[0]
    else:
        merged = weigh(values, jnp.array(1 / len(index)), log_weights)
        values, log_weights = merged.mean_of(lambda x: x), merged.log_integral
    return Terms(jnp.where(_is_defined(target, priors), values, jnp.nan), log_weights)


@functools.partial(quick_jit, heavy=lambda target, prior: _is_large(target, prior.priors))
def _value_under(target: Evaluated, prior: Prior) -> Array:
    defined = _is_defined(target, prior.priors) & jnp.all(prior.weights >= 0)
    source, valid = link(prior, target.by_entry()), target.is_valid()
    target, prior = fixed_where(~defined, (target, prior))
    # Harmless values in place of bad ones keep NaN out of the prior's derivatives.
    flat = target.made_harmless(jnp.asarray(valid))
    oriented = target._oriented(prior.priors)
    split = eqx.tree_at(lambda prior: prior.priors, prior, oriented).split()

    def of_rows(rows: Evaluated) -> Array:
        return jnp.broadcast_to(rows._value(split), rows.shape)

    values = map_rows(of_rows, flat, rows_per_block(split.priors))
    values = jnp.where(valid & defined, values.reshape(target.shape), jnp.nan)
    return undefined_where(jnp.isnan(values), values, source)


def _value_by_unit(target: Evaluated, prior: DependentPrior) -> Array:
    """With each unit under a prior of its own."""
    if isinstance(at := target.at, Among):
        prior.dependence.warn_of_novelty(at.rows)
        moves = prior.dependence.moves(at.rows)
        at = at.with_covariates(Covariates(moves._fields, (None,) * len(moves), (*moves,)))
        own = Prior(OwnPriors(prior), prior.weights)
        return _value_under(target.moved_to(at).within(prior.priors, placed=True), own)
    flat = target.flatten()
    prior.dependence.warn_of_novelty(at)
    bare = flat.moved_to(flat.at.replace(covariates=None))
    return _value_of_each(bare, prior, prior.dependence.moves(flat.at)).reshape(target.shape)


@functools.partial(quick_jit, heavy=lambda target, prior, _: _is_large(target, prior.priors))
def _value_of_each(target: Evaluated, prior: DependentPrior, moves: Moves) -> Array:
    return prior.map(_value_under, target, moves)


@quick_jit
def _value_over_units(target: Evaluated, prior: DependentPrior) -> Array:
    """The mean of a feature of the prior, which is linear."""
    shares, *moves = jnp.asarray(prior.units)
    values = jax.lax.map(lambda own: _value_under(target, prior.of_unit(own)), Moves(*moves))
    return jnp.tensordot(shares, values, 1)
