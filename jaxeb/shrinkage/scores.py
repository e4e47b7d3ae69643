"""Summaries of each row's posterior, and draws from it, by the fastest way that there is."""

import functools
import inspect
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxeb.dependence import Dependence, DependentPrior
from jaxeb.dependence.model import Moves
from jaxeb.dependence.population import DependentPriors
from jaxeb.families import (
    CustomSample,
    FoldedNormalSample,
    NormalSample,
    ScaledChiSquaredSample,
    StudentSample,
)
from jaxeb.families.moderation import moderated
from jaxeb.kernels.derivatives import link, undefined_where
from jaxeb.kernels.spike_slabs import Scores
from jaxeb.kernels.staging.compiling import is_staged, optimised_jit
from jaxeb.kernels.staging.rows import eagerly
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.priors import Prior
from jaxeb.priors.normal import Normal
from jaxeb.samples import Sample
from jaxeb.samples.distinct import without_repeats
from jaxeb.samples.placement import Placement
from jaxeb.samples.rows import Rows, at_limit, flat_rows, take_rows
from jaxeb.shrinkage import conjugate, general, normal, panels, student
from jaxeb.shrinkage.chunks import in_chunks
from jaxeb.shrinkage.mixture import Mixture, as_mixture


class _Way(NamedTuple):
    """A module with `scores` and `draws`, the form of prior that those take, and their options."""

    module: ModuleType
    prior: Prior | Mixture
    options: dict[str, Any]


def score_rows(
    data: Sample, prior: Prior, tail: ArrayLike, threshold: ArrayLike
) -> tuple[Scores, Any]:
    """Flat summaries of every row, and the log-likelihood of those that have one."""
    data, prior = _as_scored(data, prior)
    if is_staged():
        return _transformed(data, prior, tail, threshold)
    if not data.discrete:
        return _scores(data, prior, tail, threshold)
    # Counts repeat, so each distinct row is scored once.
    distinct, place = without_repeats(flat_rows(data))
    scores, total = _scores(distinct, prior, tail, threshold)
    return jax.tree.map(lambda column: column[place], scores), total


def drawing(data: Sample, prior: Prior, count: int) -> Callable[[Array], Numbers]:
    """A function from a key to `count` draws of μ for each row. Rows run along the first axis."""
    data, prior = _as_scored(data, prior)
    way, xp = _way(data, prior, 0.0), namespace(data)
    z, noise = (xp.broadcast_to(x, data.shape).reshape(-1, 1) for x in (data.z, data.noise))

    def draw(key: Array) -> Numbers:
        def of_chunk(rows: Sample, moves: Moves | None, start: int) -> tuple[Array, float]:
            given = rows.replace(counts=None), moves, jax.random.fold_in(key, start), count
            return _compiled(way.module.draws)(way.prior, *given, **way.options), 0.0

        found, _ = in_chunks(of_chunk, data, _dependence(prior), way.module is normal)
        found = xp.where(data.additive_noise & (noise == 0), z, found)
        return xp.where(xp.isnan(z + noise), np.nan, found)

    return draw


def predictive(data: Sample, again: Sample, prior: Prior) -> Array:
    """The log density of each unit's second observation. Only its first one places the unit."""
    again = moderated(again, getattr(prior, "variances", None))
    data, prior = _as_scored(data, prior)
    return general.LogPredictive(data, again)(prior)


def _as_scored(data: Sample, prior: Prior) -> tuple[Sample, Prior]:
    """Covariates stay only where a `DependentPrior` reads them."""
    data = data.replace(clusters=None)
    if isinstance(prior.priors, DependentPriors):
        common = prior.priors.common().with_weights(prior.weights)
        data, prior = prior.priors.population.placed(data), common
    elif not isinstance(prior, DependentPrior):
        data = data.replace(covariates=None)
    xp = jnp if is_staged() else namespace(data)
    return jax.tree.map(xp.asarray, data), prior


def _dependence(prior: Prior) -> Dependence | None:
    return prior.dependence if isinstance(prior, DependentPrior) else None


def _scores(data: Sample, prior: Prior, tail: Any, threshold: Any) -> tuple[Scores, Any]:
    way = _way(data, prior, threshold)
    score: Callable = functools.partial(_compiled(way.module.scores), way.prior, **way.options)
    if is_staged() and way.module in (conjugate, panels):
        score = _with_derivatives(score, functools.partial(general.scores, prior))

    def of_chunk(rows: Sample, moves: Moves | None, _: int) -> tuple[Scores, Any]:
        bare, xp = rows.replace(counts=None), namespace(rows)
        found = score(bare, moves, tail, threshold)
        # Scorers give the density of z before any folding or selection.
        logs = xp.asarray(found.log_marginal)
        if rows.selection() is not None:
            logs = logs - xp.asarray(_compiled(general.log_chance_seen)(prior, bare, moves))
        total = _total if xp is np else _compiled(_total)
        return found._replace(log_marginal=None), total(rows, logs)

    return in_chunks(of_chunk, data, _dependence(prior), way.module is normal)


def _total(rows: Rows, logs: Float[Numbers, " rows"]) -> Any:
    xp = namespace(rows, logs)
    unused = rows.additive_noise & at_limit(rows.noise) | xp.isnan(rows.z + rows.noise)
    unused |= (rows.counts == 0) & ~xp.isfinite(logs)
    return (rows.counts * xp.where(unused, 0.0, logs + math.log(2) * rows.folded)).sum()


def _transformed(data: Sample, prior: Prior, tail: Any, threshold: Any) -> tuple[Scores, Any]:
    """Bad rows are NaN. A good row stands in for them, which keeps NaN out of other derivatives."""
    rows = flat_rows(data)
    valid, missing = rows.is_valid(), jnp.isnan(rows.z + rows.noise)
    good: Rows = take_rows(rows, jnp.where(valid, jnp.arange(valid.size), valid.argmax()))
    good = good.replace(counts=jnp.where(valid, good.counts, 0.0))
    scores, total = _scores(good, prior, tail, threshold)
    valid &= (tail > 0) & (tail < 0.5) & jnp.isfinite(threshold)
    scores = jax.tree.map(lambda column: jnp.where(valid, column, jnp.nan), scores)
    total = jnp.where(spoilt := ~(valid | missing).all(), jnp.nan, total)
    return (
        undefined_where(~valid, scores, link((prior, tail, threshold), rows)),
        undefined_where(spoilt, total, link((prior, rows))),
    )


def _with_derivatives(fast: Callable, slow: Callable) -> Callable:
    """`fast`, which is differentiated as `slow` is."""
    function = eqx.filter_custom_jvp(lambda arguments: fast(*arguments))
    function.def_jvp(lambda primals, tangents: eqx.filter_jvp(slow, *primals, *tangents))
    return lambda *arguments: function(arguments)


def _way(data: Sample, prior: Prior, threshold: Any) -> _Way:
    if is_traced(prior):
        return _Way(general, prior, {})
    dependence = _dependence(prior)
    # The fast ways need components that are conjugate and stay apart from their mirror images.
    is_placed = isinstance(data.covariates, Placement)
    if is_placed or (dependence is not None and (data.folded or data.ranges() is not None)):
        return _Way(general, prior, {})
    with eagerly(prior):
        mixture, slow = as_mixture(prior, data.folded), _Way(general, prior.thinned(), {})
    if mixture is None:
        return slow
    laws, family = jax.device_get(mixture.laws), type(data.plain())
    if type(laws) is Normal and data.ranges() is None:
        if family in (NormalSample, FoldedNormalSample):
            return _Way(normal, mixture, {})
        if issubclass(family, StudentSample) and is_staged():
            return _Way(student, mixture, {"reach": math.inf, "nodes": student.BLIND_NODES})
        if issubclass(family, StudentSample):
            reach = (np.abs(laws.location) + laws.scale).max()
            if dependence is not None:
                shift, scale = dependence(data)
                reach = (abs(shift) + 2 * scale * reach).max()
            if nodes := student.node_count(
                data.plain(), reach := float(max(abs(threshold), reach))
            ):
                return _Way(student, mixture, {"reach": reach, "nodes": nodes})
    if issubclass(family, CustomSample | ScaledChiSquaredSample) or data.ranges() is not None:
        return _Way(panels, mixture, {"cuts": panels.prior_cuts(laws)})
    if (family, type(laws)) in conjugate.PAIRS:
        return _Way(conjugate, mixture, {})
    return slow


@functools.cache
def _compiled(function: Callable) -> Callable:
    static = {"count", "nodes"} & set(inspect.signature(function).parameters)
    return optimised_jit(function, tuple(sorted(static)))
