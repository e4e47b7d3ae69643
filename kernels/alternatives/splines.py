"""Natural cubic splines, and priors whose log weights are a penalised combination of a basis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..smooth import minimised

Coefficients = Float[Array, " df"]
Basis = Float[Array, "K df"]

_LENGTHS = 0.5 ** np.arange(24)
# The log-likelihood that Newton's step may still promise, for each unit.
_SETTLED = 1e-10
# Derivatives square the marginal.
_LEAST = 1e-140


def spline_knots(x: Float[Array, " K"], df: int) -> Float[Array, " df+1"]:
    return jnp.quantile(x, np.linspace(0, 1, df + 1))


def natural_basis(x: Float[Array, " K"], df: int) -> Basis:
    """R's `ns(x, df)`, with each column centred and of length 1.

    The penalty is not invariant to the choice of basis, so the columns themselves must be R's.
    """
    knots = spline_knots(x, df)
    t, x = jnp.pad(knots, 3, "edge"), x[:, None]
    last = (x >= knots[-1]) & (np.arange(df + 6) == df + 2)
    splines = jnp.where((t[:-1] <= x) & (x < t[1:]) | last, 1.0, 0.0)
    for degree in (1, 2, 3):
        span = t[degree:] - t[:-degree]
        rise = (x - t[:-degree]) / jnp.where(span > 0, span, 1)
        splines = (rise * splines)[:, :-1] + ((1 - rise) * splines)[:, 1:]

    def curvature_at_end(near: Array, far: Array) -> Array:
        return jnp.stack([1 / near, -1 / near - 1 / far, 1 / far])

    ends = [
        jnp.pad(curvature_at_end(t[4] - t[3], t[5] - t[3]), (0, df)),
        jnp.pad(curvature_at_end(t[-4] - t[-5], t[-4] - t[-6])[::-1], (df, 0)),
    ]
    # A Householder reflection for each end isolates, and drops, the column that bends there.
    table = jnp.vstack([*ends, splines])[:, 1:]
    for _ in ends:
        row = table[0]
        mirror = row.at[0].add(jnp.where(row[0] < 0, -1, 1) * jnp.linalg.norm(row))
        table = (table - 2 * jnp.outer(table @ mirror, mirror) / (mirror @ mirror))[1:, 1:]
    table -= table.mean(0)
    return table / jnp.linalg.norm(table, axis=0)


class SplineFit(NamedTuple):
    coefficients: Coefficients
    covariance: Float[Array, "df df"]
    converged: Bool[Array, ""]
    influence: Float[Array, "rows df"]
    """The coefficients' error is that of the mean of this over the units."""


def fit_log_linear(
    likelihood: Float[Array, "rows K"],
    counts: Float[Array, " rows"],
    basis: Basis,
    penalty: ArrayLike,
    exhaustive: bool,
) -> SplineFit:
    """Maximise Σ counts log(likelihood · softmax(basis α)) − penalty ‖α‖.

    If the rows are `exhaustive`, they are all the outcomes with their probabilities, and the
    information is the expected one. Otherwise it is the sum of the squares of the rows' scores.
    """
    n, size = counts.sum(), basis.shape[1]
    peak = jax.lax.stop_gradient(likelihood).max(axis=1, keepdims=True)
    likelihood = jnp.where(peak > 1e-290, likelihood / jnp.maximum(peak, 1e-290), 1)

    def scores(alpha: Coefficients) -> tuple[Array, Array, Array, Basis]:
        weights = jax.nn.softmax(basis @ alpha)
        centred = basis - weights @ basis
        marginal = jnp.maximum(likelihood @ weights, _LEAST)
        score = likelihood @ (weights[:, None] * centred) / marginal[:, None]
        return score, marginal, weights, centred

    pull = counts @ scores(jnp.zeros(size))[0]
    # The penalty's corner holds α at 0 unless the data pull harder than it.
    is_held = pull @ pull <= jnp.square(penalty)

    def norm(alpha: Coefficients) -> Array:
        return jnp.sqrt(jnp.where(is_held, 1.0, alpha @ alpha))

    def bend(alpha: Coefficients) -> Array:
        unit = alpha / norm(alpha)
        across = jnp.eye(size) - jnp.outer(unit, unit)
        return jnp.where(is_held, 0.0, penalty / norm(alpha) * across)

    def gradient(alpha: Coefficients) -> Coefficients:
        return jnp.where(is_held, alpha, penalty * alpha / norm(alpha) - counts @ scores(alpha)[0])

    def losses(alphas: Float[Array, "trials df"]) -> Float[Array, " trials"]:
        marginals = jax.nn.softmax(alphas @ basis.T) @ likelihood.T
        fit = jnp.log(jnp.maximum(marginals, _LEAST)) @ counts
        return penalty * jnp.linalg.norm(alphas, axis=1) - fit

    def solve(_: object, start: Coefficients) -> tuple[Coefficients, Array]:
        # In units of the errors at the start, the loss is nearly round.
        score = scores(start)[0]
        information = (score.T * counts) @ score + bend(start)
        ridge = 1e-9 * jnp.trace(information) + 1e-30
        root = jnp.linalg.inv(jnp.linalg.cholesky(information + ridge * jnp.eye(size)))
        steps = minimised(lambda x: losses((start + x @ root)[None])[0], jnp.zeros(size), ~is_held)
        alpha = start + steps @ root
        # A line search cannot see gains below the loss's rounding, and one exact step takes those.
        slope = gradient(alpha)
        move = _inverse(jax.jacfwd(gradient)(alpha)) @ slope
        promise = jnp.abs(slope @ move)
        return jnp.where(promise <= _SETTLED * n, alpha - move, alpha), promise

    def invert(linear: object, right: Coefficients) -> Coefficients:
        return _inverse(jax.jacfwd(linear)(right)) @ right  # type: ignore[arg-type]

    # Starting below the loss at 0 keeps the descent away from the corner.
    trials = _LENGTHS[:, None] * pull / jnp.ptp(basis @ pull)
    start = jnp.where(is_held, 0.0, trials[jnp.argmin(losses(trials))])
    alpha, promise = jax.lax.custom_root(
        gradient, jax.lax.stop_gradient(start), solve, invert, has_aux=True
    )

    score, marginal, _, _ = scores(alpha)
    information = (score.T * (n * marginal * peak[:, 0] if exhaustive else counts)) @ score
    inverse = _inverse(information + bend(alpha))
    return SplineFit(
        alpha, inverse @ information @ inverse, promise <= _SETTLED * n, n * score @ inverse
    )


def _inverse(matrix: Float[Array, "df df"]) -> Float[Array, "df df"]:
    """A slight ridge allows a basis with a constant column, on which nothing depends."""
    return jnp.linalg.inv(matrix + 1e-14 * jnp.trace(matrix) * jnp.eye(len(matrix)))
