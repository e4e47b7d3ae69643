"""Counts beside their probabilities under each component: all that a fit or an interval needs."""

import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxeb import models
from jaxeb.core.arrays import as_floats, non_negative, unchecked, whole
from jaxeb.core.checks import require, require_x64
from jaxeb.kernels.derivatives import fixed_where
from jaxeb.kernels.mixture.streamed import Streamed
from jaxeb.kernels.npmle import DEFAULT_TOL, MixtureFit, mixture_weights, streamed_weights
from jaxeb.kernels.staging.blocks import in_batches
from jaxeb.kernels.staging.compiling import LIGHT_ENTRIES, optimised_jit, quick_jit
from jaxeb.kernels.staging.sizes import power_of_two
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.kernels.truncation import ROUNDING
from jaxeb.models import marginal
from jaxeb.models.marginal import by_component
from jaxeb.models.selection import is_seen
from jaxeb.models.unseen import Unseen, fit_unseen
from jaxeb.priors import Prior, PriorClass
from jaxeb.priors.components import MatrixColumns
from jaxeb.samples import Sample
from jaxeb.summary import Cells, Summary
from jaxeb.summary.cuts import DEFAULT_CUTS
from jaxeb.summary.summary import require_grid_size
from jaxeb.summary.tails import Tails

Weights = Float[Array, " K"]

# A fitted weight below this is a solver's round-off, which undoing a selection could blow up.
_ROUND_OFF = 1e-9
_IMPOSSIBLE = 1e-290
_MOST_CELLS = 16 * (DEFAULT_CUTS + 1)


class Outcomes(NamedTuple):
    """Cells or rows, with how often each was seen. `log_scale` was taken out of the likelihood.

    One that no component can produce counts for nothing, and is `impossible` that many times.
    """

    likelihood: Float[Array, "outcomes K"]
    counts: Float[Array, " outcomes"]
    log_scale: Float[Array, ""]
    impossible: Float[Array, " outcomes"]


class MixtureModel(eqx.Module):
    """Independent units, each in one cell, from a mixture of K known components.

    Pass one to `confint`, `prepare` or `npmle` as the data, with a `ComponentMean` as the target.

    Args:
        counts: how many units fell in each cell. Neighbours in this order should be alike.
        probabilities: a row for each cell and a column for each component. The cells hold every
            possible outcome, so each column sums to 1.
    """

    priors: PriorClass
    cells: Cells | None
    rows: Sample | None
    """Units whose own likelihood is fitted: all of them, or those outside `inner`."""
    inner: tuple[Numbers, Numbers] | None
    summary: Summary | None
    log_selection: Weights | None
    """Under selection the weights are those of the units seen, and this converts them."""
    is_seen: Bool[Array, " K"] | None
    unseen: Unseen | None
    """Where the chance of being seen differs between units, the fit behind `log_selection`."""
    folded: bool = eqx.field(static=True)

    def __init__(self, counts: Any, probabilities: Any):
        require_x64()
        counts, table = as_floats(counts, "counts"), as_floats(probabilities, "probabilities")
        if table.ndim != 2 or counts.shape != table.shape[:1] or not 2 <= len(table) <= _MOST_CELLS:
            raise ValueError(
                f"probabilities must have a row for each count, and 2 to {_MOST_CELLS:,} rows; got "
                f"shape {table.shape} beside counts of shape {counts.shape}."
            )
        rules = non_negative("counts", counts), non_negative("probabilities", table)
        for rule in (*rules, whole("counts", counts)):
            rule.enforce()
        require(counts.sum() > 0, counts.sum(), "counts", "have a positive sum")
        sums = table.sum(0)
        is_whole = abs(sums - 1) < 1e-6
        require(is_whole, sums, "Each column of probabilities", "sum to 1")
        xp = namespace(counts, table)
        table = xp.where(is_whole & rules[0].flag().all() & rules[1].flag(), table, np.nan)
        require_grid_size(priors := MatrixColumns(table.shape[1]))
        cuts, errors = np.arange(len(table) - 1.0), np.zeros((1, len(table) - 1))
        plain: Any = np.False_, np.ones(()), np.True_
        arrays = jax.device_put((counts[None], table[None], cuts, errors, cuts, *plain))
        cells = Cells(*arrays, discrete=True)  # type: ignore[misc]
        for name, value in (_BLANK | {"priors": priors, "cells": cells}).items():
            setattr(self, name, value)

    @classmethod
    def of(
        cls, data: Sample | Summary, priors: PriorClass, tails: Tails | None = None
    ) -> "MixtureModel":
        """From a summary's cells, with any `tails` in place of the outermost; or from flat rows."""
        fields: dict[str, Any] = {"priors": priors}
        if isinstance(data, Sample):
            fields |= {"rows": data, "folded": data.folded}
        else:
            fields |= {"cells": data.cells(priors), "summary": data, "folded": data.template.folded}
        if tails is not None:
            fields |= {"rows": tails.rows, "inner": (tails.lower, tails.upper)}
        if isinstance(data, Sample):
            unseen = fit_unseen(data, priors) if data.selection_varies() else None
        else:
            unseen = fields["cells"].unseen
        if unseen is not None:
            fields |= {
                "unseen": unseen,
                "log_selection": unseen.log_selection,
                "is_seen": unseen.is_seen,
            }
        elif (selection := models.log_selection(data, priors)) is not None:
            fields |= {"log_selection": selection, "is_seen": is_seen(data, priors)}
        return _assembled(fields)

    @classmethod
    def of_cells(cls, cells: Cells) -> "MixtureModel":
        """To fit other counts, such as a part of the units or a simulated data set."""
        priors = MatrixColumns(cells.probabilities.shape[-1])
        return _assembled({"priors": priors, "cells": cells})

    def with_cells(self, cells: Cells) -> "MixtureModel":
        """The model of these cells alone."""
        return self._changed(cells=cells, rows=None, inner=None)

    def smoothed(self) -> "MixtureModel":
        """For a fit that moves smoothly with the observations, unless there are named cuts."""
        if self.cells is None or self.summary is None or self.summary.layout.bins.size:
            return self
        return (
            self if self.cells.sums is None else self._changed(cells=self.cells.smooth_or_at(None))
        )

    def outcomes(self) -> Outcomes:
        return _outcomes(self._changed(summary=None))

    def fit(
        self, tol: ArrayLike = DEFAULT_TOL, guess: Weights | None = None
    ) -> tuple[MixtureFit, Float[Array, " outcomes"]]:
        """The weights of highest likelihood, and the units that were left out as impossible.

        Given a `guess` of the weights, a model of rows alone never stores their likelihoods.
        """
        if guess is not None and self.cells is None:
            return _streamed_fit(self, guess, tol)
        return _fit(self._changed(summary=None), tol, guess)

    def prior(self, weights: Numbers) -> Prior:
        """The prior under which the units that are seen have these weights.

        A component that is never seen gets no weight. Folded data give mirror images equal shares.
        """
        if self.log_selection is not None:
            weights = _before_selection(weights, self.log_selection, self.is_seen)
        if self.folded:
            weights = _with_random_sign(weights, self.priors)
        return self.priors.with_weights(weights)

    def _changed(self, **fields: Any) -> "MixtureModel":
        return _assembled(vars(self) | fields)


_BLANK: dict[str, Any] = dict.fromkeys(MixtureModel.__dataclass_fields__) | {"folded": False}


def _assembled(fields: dict[str, Any]) -> MixtureModel:
    return unchecked(MixtureModel, _BLANK | fields)


def _is_large(model: MixtureModel, *_: Any) -> bool:
    cells = 0 if model.cells is None else model.cells.counts.size
    rows = 0 if model.rows is None or cells else model.rows.z.size
    return (cells + rows) * model.priors.size > LIGHT_ENTRIES


@functools.partial(quick_jit, heavy=_is_large)
def _outcomes(model: MixtureModel) -> Outcomes:
    cells, rows, priors, parts = model.cells, model.rows, model.priors, []
    log_scale = jnp.zeros(())
    if cells is not None:
        likelihood, counts = cells.probabilities.reshape(-1, priors.size), cells.counts
        if model.is_seen is not None:
            likelihood *= model.is_seen
        if model.inner is not None:
            top = jnp.append(cells.cuts, jnp.inf)
            counts = jnp.where((top > model.inner[0]) & (top <= model.inner[1]), counts, 0.0)
        parts.append((likelihood, counts.ravel()))
    if rows is not None:
        valid = rows.is_valid().all() & models.is_compatible(rows, priors)
        rows, priors = fixed_where(~valid, (rows, priors))
        if (unseen := model.unseen) is None:
            logs = models.log_marginal(rows, priors)
        else:
            logs = marginal.log_density(rows, priors) - unseen.log_selection
            logs, log_scale = jnp.where(unseen.is_seen, logs, -jnp.inf), unseen.log_offset
        peak = jax.lax.stop_gradient(logs).max(axis=1)
        peak, counts = jnp.where(peak == -jnp.inf, 0, peak), jnp.asarray(rows.counts)
        parts.append((jnp.exp(logs - peak[:, None]), counts * jnp.where(valid, 1, jnp.nan)))
        log_scale += counts @ peak
    likelihood, counts = map(jnp.concatenate, zip(*parts, strict=True))
    impossible = jnp.where(likelihood.max(axis=1) <= _IMPOSSIBLE, counts, 0.0)
    return Outcomes(likelihood, counts - impossible, log_scale, impossible)


@functools.partial(quick_jit, heavy=_is_large)
def _fit(model: MixtureModel, tol: ArrayLike, guess: Weights | None) -> tuple[MixtureFit, Array]:
    likelihood, counts, log_scale, impossible = _outcomes(model)
    fit = mixture_weights(likelihood, counts, tol, guess=guess)
    if model.unseen is not None:
        allowed = jnp.maximum(jnp.maximum(tol, DEFAULT_TOL), ROUNDING * counts.sum())
        converged = fit.converged & (model.unseen.gap <= allowed)
        fit = fit._replace(gap=jnp.maximum(fit.gap, model.unseen.gap), converged=converged)
    return fit._replace(log_likelihood=fit.log_likelihood + log_scale), impossible


@optimised_jit
def _streamed_fit(model: MixtureModel, guess: Weights, tol: ArrayLike) -> tuple[MixtureFit, Array]:
    own, shared = eqx.partition(model.rows, lambda leaf: leaf.ndim > 0)

    def outcomes(rows: Sample) -> Outcomes:
        return _outcomes(model._changed(rows=eqx.combine(rows, shared)))

    def likelihoods(rows: Sample) -> Array:
        likelihood, counts, *_ = outcomes(rows)
        return jnp.where(counts[:, None] > 0, likelihood, 1.0)

    def scales(rows: Sample) -> tuple[Array, Array]:
        _, counts, log_scale, impossible = outcomes(rows)
        return jnp.full(len(counts), log_scale / len(counts)), impossible

    shape = len(own.counts), model.priors.size
    block = math.gcd(shape[0], power_of_two(marginal.rows_per_block(model.priors)))
    log_scales, impossible = in_batches(scales, (own,), block)
    matrix = Streamed(likelihoods, own, shape, block)
    fit = streamed_weights(matrix, own.counts - impossible, guess, tol)
    return fit._replace(log_likelihood=fit.log_likelihood + log_scales.sum()), impossible


@jax.jit
def tilted(weights: Float[Array, "... K"], log_factors: Weights) -> Float[Array, "... K"]:
    """With log P(seen), the weights of the units seen; with its negative, the reverse."""
    weights = weights * jnp.exp(log_factors)
    return weights / weights.sum(-1, keepdims=True)


@quick_jit
def _before_selection(weights: Numbers, selection: Weights, seen: Any) -> Weights:
    kept = seen & ~(weights < _ROUND_OFF)
    rarest = jax.lax.stop_gradient(jnp.where(kept, selection, 0.0).min())
    # The floor keeps the components that explain the data from underflowing.
    return tilted(jnp.where(kept, weights, 0.0), jnp.clip(rarest - selection, -600.0, 1.0))


@quick_jit
def _with_random_sign(weights: Numbers, priors: PriorClass) -> Weights:
    pieces, index = priors.split()
    laws = pieces.components()
    alike = jnp.array(True)
    for feature in (jnp.abs(laws.mean()), jnp.sqrt(laws.variance())):
        own = by_component(jnp.broadcast_to(feature, pieces.size), index).mean(0)
        alike &= jnp.abs(own[:, None] - own) <= priors.slack()
    return alike @ (weights / alike.sum(0))
