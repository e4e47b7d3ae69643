"""A band of priors under which the estimators of several ratios all lie near their means.

A range over the band carries each estimator's bias exactly. So any estimators are valid, and they
need neither be minimax nor be solved to a tolerance.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .amari import Fold, leaning_errors
from .conic.region import ConeRows
from .critical import largest_quantile
from .derivatives import first_order_only
from .ranges import SIGNS, Ratios
from .sets import Band
from .staging.compiling import quick_jit

Weights = Float[Array, " components"]

# With clusters, the variances allow for their own error as if in this many independent tests.
LIKELY_TESTS = 12.0
_ROUNDS = 5
# An end lies about this many standard errors out, and a unit of mean |bias| costs this many.
_REACH, _BIAS_PRICE = 6.0, 0.35


@quick_jit
def joint_band(fold: Fold, ratios: Ratios, alpha: ArrayLike, draws: ArrayLike) -> Band:
    """Two estimators for each ratio, within the 1 − alpha quantile of their largest error."""
    rows, readings = fold.region.rows, fold.readings
    centre = _moving_centre(rows, fold.region.centre)[: rows.components]
    design = fold.design - fold.design @ centre[:, None]
    values, weights = (jnp.nan_to_num(a, posinf=0, neginf=0) for a in ratios[:2])
    problems = jnp.tile(values, (2, 1)), jnp.tile(weights, (2, 1)), SIGNS.repeat(len(values))
    influence = jax.lax.map(lambda each: _estimator(design, centre, *each), problems)

    # A ratio that needs no estimator, or is not defined, adds no row.
    live = jnp.linalg.norm(jax.lax.stop_gradient(influence), axis=1) > 1e-100
    influence = jnp.where(live[:, None], influence, 0.0)
    se = jnp.where(live, readings.se(influence), 1.0)
    form = readings.covariance
    form = form if readings.clustered is None else readings.clustered[0] + 1e-2 * form
    loadings = influence @ jnp.linalg.cholesky(form + 1e-12 * jnp.trace(form) * jnp.eye(len(form)))
    loadings /= jnp.sqrt(jnp.sum(loadings**2, axis=1, keepdims=True) + 1e-250)
    critical = largest_quantile(loadings @ draws, alpha)
    below, above = critical * leaning_errors(se, readings.lean(influence), critical)
    middle = influence @ readings.means + (above - below) / 2
    radius = (above + below) / 2 + readings.grouping_bias(influence)
    return Band(influence @ fold.design, middle, radius)


def _estimator(
    design: Float[Array, "rank components"],
    centre: Weights,
    values: Weights,
    weights: Weights,
    sign: Float[Array, ""],
) -> Float[Array, " rank"]:
    """For one end: the least se + price · mean |bias| under `centre`, by reweighted ridge steps.

    A worst prior moves nearby mass to each peak of the bias, and gains about that mean.
    """
    weights /= weights @ centre + 1e-300
    values -= (values * weights) @ centre

    def step(index: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, se, trust = state
        functional = values * weights - sign * _REACH * se * (weights - 1)
        weighted = design * trust
        gram = weighted @ design.T + jnp.eye(len(design))
        influence = jax.scipy.linalg.solve(gram, weighted @ functional, assume_a="pos")
        bias, se = functional - influence @ design, jnp.sqrt(influence @ influence + 1e-200)
        floor = 0.2 * jnp.abs(bias) @ centre + 1e-2 * se
        return influence, se, _BIAS_PRICE * se * centre / jnp.hypot(bias, floor)

    start = jnp.zeros(len(design)), jnp.zeros(()), centre / 10
    return jax.lax.fori_loop(0, _ROUNDS, step, start)[0]


@jax.custom_jvp
def _moving_centre(rows: ConeRows, centre: Float[Array, " columns"]) -> Array:
    """The analytic centre, with its derivative in the rows."""
    return centre


@_moving_centre.defjvp
def _(primals: tuple[ConeRows, Array], tangents: tuple[ConeRows, Array]) -> tuple[Array, Array]:
    rows, centre = first_order_only(primals)

    def balance(matrix: Array, x: Array) -> Array:
        parts = zip(rows.kinds, rows.barrier_weights, rows.split(matrix @ x), strict=True)
        pull = rows.join([weight * kind.inverse(s) for kind, weight, s in parts]) @ matrix + 1 / x
        return centre * (
            pull - jax.lax.stop_gradient(pull @ x) * rows.pad(jnp.ones(rows.components))
        )

    _, push = jax.jvp(lambda matrix: balance(matrix, centre), (rows.matrix,), (tangents[0].matrix,))
    stiffness = jax.jacfwd(balance, 1)(rows.matrix, centre) * centre
    return primals[1], -centre * jnp.linalg.solve(stiffness, push)
