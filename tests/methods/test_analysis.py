"""`prepare` and what an analysis gives, against general solvers on matrices built here."""

import cvxpy
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import jaxeb as eb
from tests.methods import small
from tests.methods.small import PRIORS, SUPPORT, analysis, largest, mean_at

Z = np.linspace(-4, 4, 9)
LIKELIHOOD = norm.pdf(Z[:, None] - SUPPORT)
CELLS = np.diff(small.cdf_matrix(), axis=0, prepend=0, append=1)
DATA = eb.NormalSample(small.simulated())
ONES = np.ones(SUPPORT.size)


def exact_ranges(values, likelihood=LIKELIHOOD, alpha=0.05):
    rows = small.dkw_rows(alpha)
    return np.array([[s * largest(s * values * f, f, rows) for s in (-1, 1)] for f in likelihood]).T


def assert_just_outside(ci, exact, tol=1e-4, rows=slice(None)):
    excess = (
        (np.stack([ci.lower, ci.upper])[:, rows] - exact) * [[-1], [1]] / np.diff(exact, axis=0)
    )
    assert excess.min() >= -1e-8
    assert excess.max() <= 1.01 * tol


def test_f_localization_is_the_exact_range_and_its_extremes_attain_it():
    ci, exact = analysis("floc").confint(mean_at(Z)), exact_ranges(SUPPORT)
    assert_just_outside(ci, exact)
    weights = np.asarray(analysis("floc").extremes(mean_at(Z)))
    assert (weights @ small.dkw_rows(0.05).T).min() >= -1e-8
    mass = weights * LIKELIHOOD[:, None]
    assert_allclose((mass @ SUPPORT / mass.sum(-1)).T, exact, atol=1e-3)


def test_the_false_sign_rate_is_the_exact_range_of_a_minimum():
    ci = analysis("floc").confint(eb.LocalFalseSignRate(eb.NormalSample(Z)))
    lower = np.minimum(exact_ranges(SUPPORT >= 0)[0], exact_ranges(SUPPORT <= 0)[0])
    w, f = cvxpy.Variable(SUPPORT.size, nonneg=True), cvxpy.Parameter(SUPPORT.size)
    smaller = cvxpy.minimum(*[cvxpy.multiply(f, side) @ w for side in (SUPPORT >= 0, SUPPORT <= 0)])
    problem = cvxpy.Problem(cvxpy.Maximize(smaller), [small.dkw_rows(0.05) @ w >= 0, f @ w == 1])
    upper = []
    for f.value in LIKELIHOOD:
        upper.append(problem.solve(solver="HIGHS") / (f.value @ w.value))
    assert_just_outside(ci, np.stack([lower, upper]))


def test_a_solver_cut_short_widens_the_interval_and_warns():
    method = small.METHODS["floc"]
    with pytest.warns(UserWarning, match="LOOSE") as caught:
        ci = eb.confint(mean_at(Z), DATA, PRIORS, method, solver=eb.Newton(max_steps=3))
    assert caught[0].filename == __file__
    assert_just_outside(ci, exact_ranges(SUPPORT), tol=np.inf)
    assert np.all(ci.status == eb.Status.LOOSE)


def test_too_small_a_rank_is_loose():
    prepared = eb.prepare(DATA, PRIORS, small.METHODS["amari"], rank=3)
    assert prepared.engine.status == eb.Status.LOOSE


def test_amari_lies_in_its_pilot_range_and_is_shorter_than_f_localization():
    ci, pilot = analysis("amari").confint(mean_at(Z)), exact_ranges(SUPPORT, alpha=0.01)
    assert np.all((ci.lower >= pilot[0] - 1e-3) & (ci.upper <= pilot[1] + 1e-3))
    assert np.mean((ci.upper - ci.lower) / np.diff(exact_ranges(SUPPORT), axis=0)) < 0.9


def test_the_worst_bias_of_each_estimator_is_at_most_the_one_reported():
    target = eb.PriorProbability(-np.inf, np.linspace(-2, 2, 9) + 0.1)
    functionals = np.linspace(-2, 2, 9)[:, None] + 0.1 >= SUPPORT
    found, rows = analysis("amari").estimator(target), small.dkw_rows(0.01)
    q = np.asarray(found.q)[:, 0]
    worst = [max(largest(s * b, ONES, rows) for s in (-1, 1)) for b in q @ CELLS - functionals]
    assert np.all(np.array(worst) <= found.max_bias + 1e-12)
    assert_allclose(worst, found.max_bias, rtol=1e-2)
    each = q[:, np.searchsorted(small.BINS, DATA.z)]
    assert_allclose(each.mean(1), found.estimate, atol=1e-10)
    assert np.all(found.se >= 0.999 * each.std(1) / DATA.z.size**0.5)


def test_the_modulus_matches_a_conic_solver():
    deltas = np.array([0.5, 2.0, 8.0])
    found = analysis("amari").modulus(eb.MarginalDensity(eb.NormalSample(Z[3:6, None])), deltas)
    marginal = CELLS @ np.asarray(analysis("amari").engine.plug_in.weights)
    w = cvxpy.Variable((SUPPORT.size, 2), nonneg=True)
    functional, delta = cvxpy.Parameter(SUPPORT.size), cvxpy.Parameter()
    design, difference = np.sqrt(DATA.z.size / marginal)[:, None] * CELLS, w[:, 0] - w[:, 1]
    inside = [small.dkw_rows(0.01) @ w >= 0, ONES @ w == 1]
    problem = cvxpy.Problem(
        cvxpy.Maximize(functional @ difference), [*inside, cvxpy.norm(design @ difference) <= delta]
    )
    exact = []
    for functional.value in LIKELIHOOD[3:6]:
        for delta.value in deltas:
            exact.append(problem.solve(solver="CLARABEL"))
    assert_allclose(found.omega, np.reshape(exact, (3, 3)), rtol=5e-3)
    assert_allclose(found.omega, 2 * found.max_bias + deltas * found.slope)
    gains = np.einsum("zdk,zk->zd", -np.diff(found.weights, axis=2)[:, :, 0], LIKELIHOOD[3:6])
    assert_allclose(gains, found.omega, rtol=1e-3)


@pytest.mark.parametrize("equal_noise", [True, False])
def test_rows_beyond_one_chunk_are_certified_from_their_neighbours(equal_noise, monkeypatch):
    monkeypatch.setattr("jaxeb.analysis.chunk_size", lambda _: 1024)
    rng = np.random.default_rng(1)
    z, se = rng.normal(0, 1.5, 6000), 1.0 if equal_noise else rng.uniform(0.7, 1.5, 6000)
    z[7] = np.nan
    target = eb.PosteriorMean(eb.NormalSample(z, se))
    ci = eb.confint(target, DATA, PRIORS, small.METHODS["floc"], tol=1e-2)
    assert np.array_equal(ci.status, np.where(np.isnan(z), eb.Status.INVALID, eb.Status.OK))
    some = slice(None, None, 200)
    likelihood = norm.pdf((z[:, None] - SUPPORT) / np.reshape(se, (-1, 1)))[some]
    assert_just_outside(ci, exact_ranges(SUPPORT, likelihood), tol=1e-2, rows=some)


def test_blended_estimators_give_the_intervals_of_solved_ones(monkeypatch):
    kind = eb.LocalFalseSignRate
    rng = np.random.default_rng(3)
    z, se = rng.normal(0, 1.5, 3000), rng.uniform(0.7, 1.5, 3000)
    prepared = eb.prepare(DATA, PRIORS, small.METHODS["amari"], tol=1e-2)
    solved = analysis("amari").confint(kind(eb.NormalSample(z[::50], se[::50])))
    monkeypatch.setattr("jaxeb.analysis.chunk_size", lambda _: 1024)
    blended = prepared.confint(kind(eb.NormalSample(z, se)))
    assert np.all(blended.status == eb.Status.OK)
    width = solved.upper - solved.lower
    misses = (
        np.abs([blended.lower[::50] - solved.lower, blended.upper[::50] - solved.upper]) / width
    )
    assert np.median(misses) < 0.01 and misses.max() < 0.1


def test_blended_false_sign_rates_hold_the_least_of_both_signs(monkeypatch):
    monkeypatch.setattr("jaxeb.analysis.chunk_size", lambda _: 1024)
    rng = np.random.default_rng(2)
    z, se = rng.uniform(-0.6, 0.4, 3000), rng.uniform(0.7, 1.5, 3000)
    target = eb.LocalFalseSignRate(eb.NormalSample(z, se))
    ci = eb.confint(target, DATA, PRIORS, small.METHODS["floc"], tol=1e-2)
    likelihood = norm.pdf((z[:, None] - SUPPORT) / se[:, None])[::50]
    least = np.min([exact_ranges(side, likelihood)[0] for side in (SUPPORT >= 0, SUPPORT <= 0)], 0)
    assert np.all((ci.lower[::50] <= least + 1e-9) & (ci.lower[::50] >= least - 1e-2))


def test_targets_are_swept_along_whatever_varies():
    ends = np.linspace(-2, 4, 5)
    target = eb.PosteriorProbability(eb.NormalSample(2.0), upper=ends).flatten()
    assert_allclose(target.sweep()[1], ends)


def test_the_default_class_reaches_the_targets():
    at = eb.NormalSample([0.0, 20.0])
    assert eb.default_priors(DATA, at=at).support.max() >= 36
    assert np.array_equal(eb.default_priors(DATA, at=DATA).support, eb.default_priors(DATA).support)


def test_a_default_class_of_densities_keeps_the_null():
    rng = np.random.default_rng(0)
    data = eb.NormalSample(rng.normal(rng.normal(0, 300, 5000) * (rng.random(5000) < 0.2)))
    priors = eb.default_priors(data)
    even = priors.with_weights(np.full(priors.size, 1 / priors.size))
    assert eb.PriorProbability(0.0, 0.0)(even) > 0


def test_a_function_is_read_again_when_what_it_reads_has_changed():
    def h(mu):
        return factor * mu**2

    prior = PRIORS.with_weights(ONES / ONES.size)
    for factor in (1.0, 5.0):
        assert_allclose(eb.PriorExpectation(h)(prior), factor * np.mean(SUPPORT**2))
    with pytest.raises(ValueError, match="h reads a value that jit, vmap or grad is tracing"):
        jax.grad(lambda k: eb.PriorExpectation(lambda mu: k * mu)(prior))(1.0)


def test_effects_that_depend_on_the_noise_are_noticed():
    rng = np.random.default_rng(0)
    se = rng.choice([0.5, 1.0], 4000)
    eb.prepare(eb.NormalSample(rng.normal(1, se), se), PRIORS, small.METHODS["floc"])
    with pytest.warns(UserWarning, match=r"does not fit .* with se .* depend on the noise"):
        z = rng.normal(rng.normal(0, np.where(se < 1, 0.5, 1.5)), se)
        eb.prepare(eb.NormalSample(z, se), PRIORS, small.METHODS["floc"])


def test_one_observation_rejects_nothing():
    assert eb.prepare(eb.NormalSample([1.3]), PRIORS).engine.status == eb.Status.OK


def test_a_rejected_class_is_named_with_the_misfit():
    far = eb.DiscretePriors(SUPPORT + 6)
    with pytest.raises(ValueError, match=r"data reject every prior in .*wider or finer class"):
        eb.prepare(DATA, far, small.METHODS["floc"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must lie strictly between 0 and 1"),
        ({"level": 0.0}, "level must lie strictly between 0 and 1"),
        ({"tol": 0}, "tol must be positive"),
        ({"side": "left"}, "side must be"),
        ({"solver": "newton"}, "solver must be"),
        ({"method": "amari"}, "method must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        eb.confint(mean_at(Z), DATA, PRIORS, **options)


def test_the_modulus_needs_amari_and_a_linear_target():
    with pytest.raises(ValueError, match="needs a linear target"):
        analysis("amari").modulus(mean_at(Z), 1.0)
    with pytest.raises(ValueError, match="prepared with AMARI"):
        analysis("floc").modulus(eb.PriorProbability(0.0), 1.0)
