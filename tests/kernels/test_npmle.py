import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxeb.kernels.npmle import mixture_weights

# Most problems are padded to one shape, so that they share one compiled program.
ROWS, COLUMNS = 160, 100


def solve(likelihood, counts, tol=1e-6, max_steps=300):
    rows, size = np.shape(likelihood)
    likelihood = np.pad(likelihood, ((0, ROWS - rows), (0, COLUMNS - size)))
    counts = np.pad(np.asarray(counts, float), (0, ROWS - rows))
    fit = jax.tree.map(np.asarray, mixture_weights(likelihood, counts, tol, max_steps))
    return fit._replace(weights=fit.weights[:size])


def normal_problem(seed, rows, size):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.3, 2, rows)
    z = 2 * rng.standard_t(3, rows) * (rng.random(rows) < 0.6) + se * rng.normal(size=rows)
    likelihood = stats.norm.pdf(z[:, None], np.linspace(z.min(), z.max(), size), se[:, None])
    return likelihood, rng.uniform(0.5, 3, rows)


def gap_of(weights, likelihood, counts):
    return counts.sum() * np.log(
        np.max(counts / (likelihood @ weights) @ likelihood) / counts.sum()
    )


def clarabel_maximum(likelihood, counts):
    weights = cp.Variable(likelihood.shape[1], nonneg=True)
    objective = cp.Maximize(counts @ cp.log(likelihood @ weights))
    cp.Problem(objective, [cp.sum(weights) == 1]).solve(cp.CLARABEL)
    feasible = weights.value.clip(0)
    return counts @ np.log(likelihood @ feasible / feasible.sum())


@pytest.mark.parametrize(("seed", "rows", "size"), [(0, 160, 100), (1, 30, 100), (2, 150, 15)])
def test_matches_a_conic_solver(seed, rows, size):
    likelihood, counts = normal_problem(seed, rows, size)
    fit = solve(likelihood, counts)
    assert fit.converged and fit.weights.min() >= 0
    assert_allclose(fit.weights.sum(), 1, atol=1e-12)
    assert_allclose(fit.log_likelihood, counts @ np.log(likelihood @ fit.weights), rtol=1e-12)
    assert -1e-9 < fit.log_likelihood - clarabel_maximum(likelihood, counts) < 1e-3


@pytest.mark.parametrize("seed", range(12))
def test_closes_the_gap_with_shuffled_columns_and_uneven_counts(seed):
    rng = np.random.default_rng(seed)
    likelihood, _ = normal_problem(seed, ROWS, COLUMNS)
    likelihood, counts = likelihood[:, rng.permutation(COLUMNS)], 10 ** rng.uniform(-8, 3, ROWS)
    fit = solve(likelihood, counts)
    assert fit.converged and fit.steps < 60
    assert gap_of(fit.weights, likelihood, counts) < 1.1e-6


@pytest.mark.parametrize("size", [1, 5, 100])
def test_disjoint_components_get_the_observed_shares(size):
    counts = np.arange(1.0, size + 1)
    assert_allclose(solve(np.eye(size), counts).weights, counts / counts.sum(), rtol=1e-6)


@pytest.mark.parametrize("max_steps", [0, 1, 3])
def test_a_fit_cut_short_reports_a_true_gap(max_steps):
    likelihood, counts = normal_problem(0, 160, 100)
    best, short = solve(likelihood, counts), solve(likelihood, counts, max_steps=max_steps)
    assert not short.converged
    assert 0 < best.log_likelihood - short.log_likelihood <= short.gap
    assert_allclose(short.gap, gap_of(short.weights, likelihood, counts))


@pytest.mark.parametrize("options", [{}, {"max_steps": 0}, {"max_steps": 1}, {"tol": 1e3}])
def test_is_never_below_the_best_component(options):
    likelihood = stats.norm.pdf(np.linspace(-0.5, 0.5, 20)[:, None], np.linspace(-4, 4, 81))
    fit = solve(likelihood, np.ones(20), **options)
    assert fit.log_likelihood >= np.log(likelihood).sum(axis=0).max() - 1e-12
    assert_allclose(fit.log_likelihood, np.log(likelihood @ fit.weights).sum())


def test_duplicate_columns_and_tiny_rows_change_nothing():
    likelihood, counts = normal_problem(3, 100, 40)
    log_scale = np.linspace(-600, 600, 100)
    plain = solve(likelihood, counts)
    fit = solve(np.tile(likelihood, 2) * np.exp(log_scale)[:, None], counts)
    assert_allclose(fit.weights[:40] + fit.weights[40:], plain.weights, atol=1e-7)
    assert_allclose(fit.log_likelihood, plain.log_likelihood + counts @ log_scale)


def test_converges_with_a_hundred_million_units():
    likelihood = stats.poisson.pmf(np.arange(60)[:, None], np.linspace(0, 20, COLUMNS))
    truth = likelihood.mean(axis=1)
    fit = solve(likelihood, np.random.default_rng(0).multinomial(10**8, truth))
    assert fit.converged and fit.gap <= 1e-4
    assert_allclose(likelihood @ fit.weights, truth, atol=1e-4)


@pytest.mark.parametrize(
    ("row", "count"),
    [([0, 0], 1), ([np.nan, 1], 1), ([np.inf, 1], 1), ([-1, 1], 1), ([1, 1], -1), ([1, 1], np.nan)],
)
def test_invalid_input_gives_nan_at_once(row, count):
    fit = solve(np.array([[1.0, 0.5], row]), [2, count])
    assert np.isnan([*fit.weights, fit.log_likelihood, fit.gap]).all()
    assert not fit.converged and fit.steps == 0


def test_many_rows_with_a_lone_outlier():
    likelihood, counts = normal_problem(4, 20_000, 30)
    likelihood[:, -1], likelihood[7] = 0, np.eye(30)[-1]
    fit = mixture_weights(likelihood, counts)
    assert fit.converged and fit.steps < 40
    assert gap_of(np.asarray(fit.weights), likelihood, counts) < 1.1e-6
    assert_allclose(fit.weights[-1], counts[7] / counts.sum(), rtol=1e-6)


def outputs(likelihood, counts):
    fit = mixture_weights(likelihood, counts)
    return jnp.append(fit.weights, fit.log_likelihood)


@jax.jit
def directional(primals, tangents):
    return jax.jvp(outputs, primals, tangents)


@pytest.mark.parametrize("spread", ["sparse", "dense"])
def test_derivatives_match_central_differences(spread):
    rng = np.random.default_rng(5)
    likelihood, counts = normal_problem(5, ROWS, COLUMNS)
    if spread == "dense":
        likelihood = stats.norm.pdf(np.linspace(0, 99, ROWS)[:, None], np.arange(COLUMNS), 0.5)
    point = likelihood, counts
    direction = tuple(value * rng.normal(size=value.shape) for value in point)
    up, down = (
        solve(*(x + step * d for x, d in zip(point, direction, strict=True)))
        for step in (1e-5, -1e-5)
    )
    _, derivative = directional(point, direction)
    assert_allclose(derivative[:-1], (up.weights - down.weights) / 2e-5, rtol=1e-3, atol=1e-6)
    assert_allclose(derivative[-1], (up.log_likelihood - down.log_likelihood) / 2e-5, rtol=1e-3)


def test_derivatives_are_finite_where_the_weights_are_not_unique():
    likelihood, counts = normal_problem(6, ROWS, COLUMNS // 2)
    likelihood = np.tile(likelihood, 2)
    likelihood[100:], counts[90:] = 0, 0
    point = likelihood, counts
    _, derivative = directional(point, (np.flip(likelihood, 1) * likelihood, np.ones(ROWS)))
    assert np.isfinite(derivative).all()


def test_second_derivatives_are_refused():
    with pytest.raises(ValueError, match="first derivatives only"):
        jax.eval_shape(jax.hessian(lambda counts: outputs(np.eye(2), counts)[-1]), np.ones(2))
