import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import jaxeb as eb
from jaxeb.families import KnownScaleStudentSample

Z, SE = np.array([0.3, -2, 4, 1, np.nan, 2.5, 7]), np.array([1, 0.5, 2, 1, 1, 0, np.inf])


def spike_and_slabs(weights=(0.5, 0.3, 0.2)):
    priors = eb.NormalScaleMixtures([0.0]) | eb.NormalLocationMixtures([0.0, 2.0], [1.0, 0.5])
    return priors.with_weights(weights)


def by_covariate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    return eb.shrink(eb.NormalSample(rng.normal(2 * x, 1.5), covariates=x)).prior


CASES = {
    "normal": lambda: (eb.NormalSample(Z, SE), spike_and_slabs()),
    "student": lambda: (KnownScaleStudentSample(Z, SE, np.full(7, 3)), spike_and_slabs()),
    "atoms": lambda: (
        eb.NormalSample(Z, SE),
        eb.DiscretePriors([-1, 0, 2]).with_weights([1, 2, 1]),
    ),
    "poisson": lambda: (
        eb.PoissonSample([0, 3, 1], [1, 2, 0.1]),
        eb.GammaMixtures([0.5, 9], [2, 0.2]).with_weights([0.4, 0.6]),
    ),
    "variances": lambda: (
        eb.ScaledChiSquaredSample([0.1, 0.7, 3], [3, 1, 6]),
        eb.GammaMixtures([0.3, 40], [2, 0.05]).with_weights([0.4, 0.6]),
    ),
    "covariate": lambda: (eb.NormalSample(Z[:4], covariates=SE[:4] - 1), by_covariate()),
}


@pytest.mark.parametrize("name", CASES)
def test_draws_follow_each_rows_posterior(name):
    found = eb.shrink(*CASES[name](), level=0.9, threshold=1)
    draws = found.draws(2000, key=1)
    known = ~np.isnan(found.posterior_mean)
    assert np.array_equal(~np.isnan(draws).any(0), known)
    errors = abs(draws.mean(0) - found.posterior_mean)
    assert np.all((errors <= 0.09 * found.posterior_sd)[known])
    assert_allclose((draws > 1).mean(0)[known], found.prob_above[known], atol=0.04)
    assert_allclose(np.maximum(1 - draws, 0).mean(0), found.expected_loss, atol=0.06)
    assert np.all((draws < found.credible_lower).mean(0) < 0.07)
    if found.lfdr is not None:
        assert_allclose((draws == 0).mean(0)[known], found.lfdr[known], atol=0.04)
    assert abs(np.corrcoef(draws[:, :3].T) - np.eye(3)).max() < 0.08
    assert not np.array_equal(draws[:256], draws[256:512], equal_nan=True)


def test_the_chance_of_being_first_matches_an_integral():
    z, se = np.array([1, 0.5, 2, np.nan, -1]), np.array([1, 0.2, 3, 1, 1])
    found = eb.shrink(eb.NormalSample(z, se), spike_and_slabs([0, 1, 0]))
    laws = stats.norm(*(x[~np.isnan(z)] for x in (z / (1 + se**2), se / np.hypot(1, se))))
    first = integrate.quad_vec(lambda x: laws.pdf(x) / laws.cdf(x) * laws.cdf(x).prod(), -3, 8)[0]
    assert_allclose(found.prob_top(1), np.insert(first, 3, np.nan), atol=0.015)
    assert np.nansum(found.prob_top(3)) == pytest.approx(3)
    with pytest.raises(ValueError, match="rows with a value"):
        found.prob_top(5)


def test_tied_units_share_the_top():
    found = eb.shrink(eb.NormalSample([0, 0, 0, 3], 0), spike_and_slabs())
    assert_allclose(found.prob_top(2), [1 / 3, 1 / 3, 1 / 3, 1])


def test_q_values_are_the_mean_chance_of_the_null_in_each_list():
    data = eb.NormalSample(np.random.default_rng(0).normal(0, 2, 50))
    for threshold in (0, 1):
        found = eb.shrink(data, spike_and_slabs(), threshold=threshold)
        null = 1 - found.prob_beyond if threshold else found.lfdr
        assert_allclose(found.qvalue, [null[null <= own].mean() for own in null])


def test_second_observations_have_their_conjugate_laws():
    hits, trials = np.array([[2, 55, 0], [8, 61, np.nan]]), np.array([[32, 214, 5], [36, 239, 9]])
    a, b = np.array([[20], [2]]), np.array([[60], [15]])
    prior = eb.BetaMixtures(a[:, 0], b[:, 0]).with_weights([1, 1])
    found = eb.shrink(eb.BinomialSample(hits[0], trials[0]), prior)
    shares = special.softmax(stats.betabinom.logpmf(hits[0], trials[0], a, b), 0)
    laws = stats.betabinom(trials[1], a + hits[0], b + trials[0] - hits[0])
    again = eb.BinomialSample(hits[1], trials[1])
    assert_allclose(found.log_predictive(again), np.log((shares * laws.pmf(hits[1])).sum(0)))
    with pytest.raises(ValueError, match="same units"):
        found.log_predictive(eb.BinomialSample(1, 2))

    z = np.array([0.5, 3])
    found = eb.shrink(eb.FoldedNormalSample(z), eb.NormalScaleMixtures([1]).with_weights([1]))
    expected = stats.foldnorm.logpdf(z[::-1], z / 2 / 1.5**0.5, scale=1.5**0.5)
    assert_allclose(found.log_predictive(eb.FoldedNormalSample(z[::-1])), expected)


def test_a_second_observation_needs_no_covariates():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    first, second = rng.normal(rng.normal(2 * x), size=(2, 2000))
    data = eb.NormalSample(first, covariates=x)
    found = eb.shrink(data, eb.npmle(data)).log_predictive(eb.NormalSample(second))
    true = stats.norm.logpdf(second, x + first / 2, 1.5**0.5)
    assert found.mean() == pytest.approx(true.mean(), abs=0.03)


def test_decisions_under_the_default_prior_are_calibrated():
    rng = np.random.default_rng(0)
    mu = (rng.random(4000) < 0.3) * rng.normal(0.5, 2.5, 4000)
    se = rng.uniform(0.5, 1.5, 4000)
    found = eb.shrink(eb.NormalSample(rng.normal(mu, se), se))
    assert 0.02 < np.mean(mu[found.qvalue < 0.05] == 0) < 0.07
    shipped = found.posterior_mean > 0.2
    assert np.mean(mu[shipped] > 0) == pytest.approx(found.prob_above[shipped].mean(), abs=0.06)
    chance, top = found.prob_top(200, draws=256), mu >= np.sort(mu)[-200]
    assert np.mean(top[chance > 0.5]) == pytest.approx(chance[chance > 0.5].mean(), abs=0.06)


def test_transforms_give_the_same_columns_and_their_slopes():
    def columns(z, se, weights):
        prior = spike_and_slabs() if weights is None else spike_and_slabs(weights)
        found = eb.shrink(eb.NormalSample(z, se), prior, threshold=0.5)
        return jnp.stack([*found.columns().values(), jnp.full(7, found.log_likelihood)])

    weights, known = np.array([0.5, 0.3, 0.2]), np.array([0, 1, 2, 3, 5, 6])
    batch = jax.jit(jax.vmap(columns, (0, 0, None)))(np.stack([Z, Z]), np.stack([SE, -SE]), None)
    assert_allclose(batch[0], columns(Z, SE, None), atol=1e-12)
    assert np.isnan(batch[1][:, :4]).all()

    mix = np.random.default_rng(0).normal(size=(12, 6))

    def loss(*given):
        return (mix * columns(*given)[:, known]).sum()

    slopes = jax.jit(jax.grad(loss, (0, 1, 2)))(Z, SE, weights)
    for place, slope in enumerate(slopes):
        for step in 1e-5 * np.eye(len(slope))[:4]:
            up, down = (
                loss(
                    *(x + sign * step if k == place else x for k, x in enumerate((Z, SE, weights)))
                )
                for sign in (1, -1)
            )
            assert float(slope[step.argmax()]) == pytest.approx(float(up - down) / 2e-5, rel=1e-3)
    fixed_prior = jax.jit(jax.grad(loss))(Z, SE, None)
    assert_allclose(fixed_prior, slopes[0], rtol=1e-6)
    assert np.isfinite(fixed_prior).all()


@pytest.mark.parametrize("df", [np.inf, 1.5])
def test_slopes_hold_at_a_threshold_of_zero_and_in_student_noise(df):
    def columns(z, se, threshold, level):
        data = eb.NormalSample(z, se) if df == np.inf else KnownScaleStudentSample(z, se, df)
        found = eb.shrink(data, spike_and_slabs(), level=level, threshold=threshold)
        known = jnp.stack([*found.columns().values()])[:, [0, 1, 2, 3, 5, 6]]
        return jnp.append(known, found.log_likelihood)

    given, mix = (Z, SE, 0.0, 0.9), np.random.default_rng(0).normal(size=67)
    loss = jax.value_and_grad(lambda *x: mix @ columns(*x), (0, 1, 2, 3))
    value, slopes = jax.jit(loss)(*given)
    assert float(value) == pytest.approx(float(mix @ columns(*given)), abs=1e-7)
    for place, way in enumerate([np.arange(7), np.arange(7) < 4, 1, 1]):
        moved = [x + 1e-6 * way if k == place else x for k, x in enumerate(given)]
        change = mix @ (columns(*moved) - columns(*given)) / 1e-6
        assert float(np.sum(slopes[place] * way)) == pytest.approx(float(change), rel=1e-3)


def test_selection_leaves_a_student_posterior_as_it_is():
    data = KnownScaleStudentSample(Z[1:4], SE[1:4], 3)
    plain, selected = (
        eb.shrink(x, spike_and_slabs()) for x in (data, eb.SelectedSample(data, 1, absolute=True))
    )
    assert_allclose(selected.to_frame(), plain.to_frame())
    assert selected.log_likelihood > plain.log_likelihood + 1
