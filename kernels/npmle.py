"""Maximum-likelihood mixture weights, with a certified gap and implicit derivatives."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .derivatives import first_order_only, link, undefined_where
from .mixture.dense import solve_dense
from .mixture.objective import Iterate, Likelihood, masked, unit_diagonal
from .mixture.sparse import WORKING_COLUMNS, solve_sparse, working_columns
from .mixture.streamed import Streamed
from .staging.batching import grouped
from .staging.compiling import LIGHT_ENTRIES, quick_jit

DEFAULT_TOL = 1e-6
# The gap is n times the logarithm of a mean, so it cannot be resolved below n times this.
_ROUNDING = 1e-12
_ROUNDING_PER_ROW = 2e-17
_SPARSE_STEPS, _MOST_STEPS = 100, 300


class MixtureFit(NamedTuple):
    """The weights, log-likelihood and gap are NaN where the input was invalid."""

    weights: Float[Array, " K"]
    log_likelihood: Float[Array, ""]
    gap: Float[Array, ""]
    """No weights have a log-likelihood higher by more than this. A diagnostic: no derivative."""
    converged: Bool[Array, ""]
    steps: Int[Array, ""]


@partial(quick_jit, heavy=lambda likelihood, *_, **__: np.size(likelihood) > LIGHT_ENTRIES)
def mixture_weights(
    likelihood: Float[ArrayLike, "rows K"],
    counts: Float[ArrayLike, " rows"],
    tol: Float[ArrayLike, ""] = DEFAULT_TOL,
    max_steps: Int[ArrayLike, ""] = _MOST_STEPS,
    guess: Float[Array, " K"] | None = None,
) -> MixtureFit:
    """Maximise sum_i counts_i log (likelihood @ w)_i over the simplex.

    Stops when the gap, n log max_k mean_i L_ik / f_i, is below `tol` or the 1e-12 n or so that
    rounding allows. Rows with a count of zero are ignored. Input is invalid if an entry is
    negative or not finite, if nothing is counted, or if a counted row is all zero.
    """
    data = jnp.asarray(likelihood, float), jnp.asarray(counts, float)
    fit = _fit(*data, tol, max_steps, lax.stop_gradient(guess))
    return undefined_where(jnp.isnan(fit.gap), fit, link(data))


@jax.custom_jvp
def _fit(likelihood: Array, counts: Array, *options: ArrayLike | None) -> MixtureFit:
    return _solve(likelihood, counts, *options)


@grouped
def _solve(
    likelihood: Array, counts: Array, tol: Array, max_steps: Array, guess: Array | None
) -> MixtureFit:
    n, counted, peak = counts.sum(), counts > 0, likelihood.max(axis=1)
    # XLA's max and min can skip a NaN, which a sum cannot.
    usable = (peak > 0) & (likelihood.min(axis=1) >= 0) & jnp.isfinite(likelihood.sum(axis=1))
    valid = jnp.all((counts == 0) | (counted & usable)) & (n > 0) & jnp.isfinite(n)
    peak = jnp.where(counted, peak, 1)
    scaled = jnp.where(counted[:, None], likelihood / peak[:, None], 1)
    share = counts / n

    floor = max(_ROUNDING, _ROUNDING_PER_ROW * len(counts))
    allowed = jnp.maximum(tol / n, floor)
    point, steps = _maximum(scaled, share, allowed, jnp.where(valid, max_steps, 0), guess)

    # A fit that was cut short can be worse than a single component.
    mean_log = share @ jnp.log(point.marginal)
    singles = lax.cond(
        point.excess > jnp.maximum(DEFAULT_TOL / n, floor),
        lambda: share @ jnp.log(scaled),
        lambda: jnp.full_like(point.weights, -jnp.inf),
    )
    gain = jnp.maximum(singles.max() - mean_log, 0)
    weights = jnp.where(gain > 0, jnp.arange(len(singles)) == singles.argmax(), point.weights)
    log_likelihood = n * (mean_log + gain) + counts @ jnp.log(peak)
    gap = n * jnp.maximum(jnp.log1p(point.excess) - gain, 0)
    valid &= jnp.isfinite(log_likelihood)
    spoil = jnp.where(valid, 0, jnp.nan)
    converged = valid & (gap <= n * allowed)
    return MixtureFit(weights + spoil, log_likelihood + spoil, gap + spoil, converged, steps)


def streamed_weights(
    likelihood: Streamed, counts: Float[Array, " rows"], guess: Float[Array, " K"], tol: ArrayLike
) -> MixtureFit:
    """`mixture_weights` of valid rows whose largest entry is 1, from weights near the solution.

    The gap is that of every row. There are no derivatives.
    """
    n = counts.sum()
    allowed = jnp.maximum(tol / n, _ROUNDING)
    point, steps = _maximum(likelihood, counts / n, allowed, jnp.array(_MOST_STEPS), guess)
    gap = n * jnp.maximum(jnp.log1p(point.excess), 0)
    log_likelihood = counts @ jnp.log(point.marginal)
    return MixtureFit(point.weights, log_likelihood, gap, gap <= n * allowed, steps)


def _maximum(
    likelihood: Likelihood, share: Array, allowed: Array, budget: Array, guess: Array | None = None
) -> tuple[Iterate, Array]:
    if likelihood.shape[1] <= working_columns(likelihood):
        return solve_sparse(likelihood, share, allowed, budget, guess)
    first = jnp.minimum(budget, _SPARSE_STEPS)
    point, steps = solve_sparse(likelihood, share, allowed, first, guess)
    # Under `vmap` both branches run, so members that are done leave the second no steps.
    left = jnp.where(point.excess <= allowed, 0, budget - steps)
    point, more_steps = lax.cond(
        left == 0, lambda: (point, 0), lambda: solve_dense(likelihood, share, allowed, left)
    )
    return point, steps + more_steps


@_fit.defjvp
def _fit_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[MixtureFit, MixtureFit]:
    """Differentiate the optimality conditions: sum_i counts_i L_ik / f_i = n on the support."""
    likelihood, counts, *options = first_order_only(primals)
    d_likelihood, d_counts = tangents[:2]
    fit = _solve(likelihood, counts, *options)

    # Reverse mode multiplies these by 0 where an invalid fit is not used, so they must be finite.
    likelihood, counts, weights = (
        jnp.where(jnp.isnan(fit.gap), 1, x) for x in (likelihood, counts, fit.weights)
    )
    marginal = likelihood @ weights
    possible = marginal > 0
    marginal = jnp.where(possible, marginal, 1)
    ratios = jnp.where(possible[:, None] & (weights > 0), likelihood / marginal[:, None], 0)
    d_ratios = d_likelihood / marginal[:, None]
    d_log_marginal = d_ratios @ weights
    d_log_likelihood = d_counts @ jnp.log(marginal) + counts @ d_log_marginal

    residual = (d_counts - counts * d_log_marginal) @ ratios + counts @ d_ratios
    residual -= d_counts @ possible.astype(float)
    root = _inverse_hessian_root(ratios, counts, weights)
    root = jnp.where(jnp.isnan(fit.gap), 0, root)
    d_weights = (root @ residual) @ root
    constant = np.zeros((), jax.dtypes.float0)
    return fit, MixtureFit(d_weights, d_log_likelihood, jnp.zeros(()), constant, constant)  # type: ignore[arg-type]


@sequential_vmap
def _inverse_hessian_root(
    ratios: Float[Array, "rows K"], counts: Float[Array, " rows"], weights: Float[Array, " K"]
) -> Float[Array, "K K"]:
    """R such that R'R inverts the Hessian on the support, and is zero elsewhere."""
    size = len(weights)
    # A weight smaller than its multiplier is on its way to zero.
    support = (weights > 0) & (weights > 1 - counts @ ratios / counts.sum())

    def on_leading(width: int) -> Float[Array, "K K"]:
        columns = jnp.argsort(~support)[:width]
        design = ratios[:, columns] * jnp.sqrt(counts)[:, None]
        hessian, scale = unit_diagonal(design)
        factor = lax.linalg.cholesky(masked(hessian, support[columns]), symmetrize_input=False)
        right = jnp.diag(scale * support[columns])
        root = jax.scipy.linalg.solve_triangular(factor, right, lower=True)
        return jnp.zeros((size, size)).at[:width, columns].set(root)

    if size <= WORKING_COLUMNS:
        return on_leading(size)
    narrow = support.sum() <= WORKING_COLUMNS
    return lax.cond(narrow, partial(on_leading, WORKING_COLUMNS), partial(on_leading, size))
