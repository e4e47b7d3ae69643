"""Missing rows, standard errors of 0 and inf, and p-values given as z."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxeb as eb
from jaxeb.summary import passes

RNG = np.random.default_rng(0)
SE = RNG.uniform(0.5, 1.5, 200)
Z = RNG.choice([-2.0, 0.0, 2.5], 200) + SE * RNG.normal(size=200)
CLEAN = eb.NormalSample(Z, SE)
LIMITS = eb.NormalSample(np.append([7.0, -1e9], Z), np.append([0, np.inf], SE))
DIRTY = eb.NormalSample(np.append([np.nan, 50.0], LIMITS.z), np.append([1, np.nan], LIMITS.se))
GRID = np.linspace(-4, 4, 25)
PRIORS = eb.NormalLocationMixtures(GRID, 0.3)


def warned(pattern, function, *arguments, **options):
    with pytest.warns(UserWarning, match=pattern) as caught:
        result = function(*arguments, **options)
    assert len(caught) == 1
    return result


@pytest.mark.parametrize("binned", [False, True])
def test_the_fit_is_that_of_the_usable_rows(binned):
    fit = warned("2 of 204 rows are missing", eb.npmle, DIRTY, PRIORS, binned=binned)
    assert fit.log_likelihood == eb.npmle(CLEAN, PRIORS, binned=binned).log_likelihood


def test_the_default_class_is_that_of_the_usable_rows():
    assert_allclose(eb.default_priors(DIRTY).support, eb.default_priors(CLEAN).support)


def test_missing_counts_stay_out_of_a_tabulated_fit():
    data = eb.PoissonSample([0, 2, np.nan, 2, 5], [1, 1, 1, 1, np.nan])
    fit = warned("2 of 5 rows", eb.npmle, data, eb.DiscretePriors([1.5]))
    assert_allclose(fit.log_likelihood, stats.poisson.logpmf([0, 2, 2], 1.5).sum())


@pytest.mark.parametrize("present", [0.5, 0.002])
def test_a_long_stream_that_starts_with_gaps_is_counted_exactly(present):
    rng = np.random.default_rng(1)
    z = np.where(rng.random(2 * passes.BLOCK) < present, rng.normal(size=2 * passes.BLOCK), np.nan)
    z[: passes.BLOCK] = np.nan
    chunks = [eb.NormalSample([np.nan] * 3), eb.NormalSample(z)]
    message = f"{np.isnan(z).sum() + 3:,} of {z.size + 3:,} rows"
    summary = warned(message, eb.summarize, chunks)
    below = np.searchsorted(np.sort(z[np.isfinite(z)]), summary.layout.cuts, "right")
    assert summary.valid and summary.n == np.isfinite(z).sum()
    assert_array_equal(np.cumsum(summary.tally.counts)[:-1], below)


@pytest.mark.parametrize("function", [eb.npmle, eb.summarize, eb.default_priors])
@pytest.mark.parametrize(
    "data",
    [
        eb.NormalSample([np.nan, 1, 2], [1, 0, np.inf]),
        eb.NormalSample([1, 2], 0),
        eb.PoissonSample([np.nan, 1], counts=[3, 0]),
    ],
)
def test_no_usable_row_is_an_empty_sample(function, data):
    with pytest.raises(ValueError, match="sample is empty"):
        function(data)


def test_traced_limits_are_left_out_and_traced_gaps_are_invalid():
    def outputs(z, se):
        data = eb.NormalSample(z, se)
        fit = eb.npmle(data, PRIORS)
        return fit.log_likelihood, (fit.status, eb.summarize(data).tally)

    run = jax.jit(jax.value_and_grad(outputs, 1, has_aux=True))
    (log_likelihood, (status, tally)), gradient = run(LIMITS.z, LIMITS.se)
    assert status == eb.Status.OK and tally.valid
    assert_allclose(log_likelihood, eb.npmle(CLEAN, PRIORS).log_likelihood)
    assert_allclose(np.sum(tally.moments, 1), eb.summarize(CLEAN).tally.moments.sum(1))
    assert np.isfinite(gradient).all() and not np.any(gradient[:2])
    status, tally = run(DIRTY.z[:202], DIRTY.se[:202])[0][1]
    assert status == eb.Status.INVALID and not tally.valid


AT = eb.NormalSample([7.0, 0.0, 1e9, np.nan, 1.0], [0, 0, np.inf, 1, np.nan])


@pytest.mark.parametrize(
    ("priors", "variance", "positive", "at_zero"),
    [
        (eb.DiscretePriors([0.0, 2.0]), 0, 1, 0.25),
        (eb.NormalLocationMixtures([0.0, 2.0], 2), 4, 0.125 + 0.75 * stats.norm.cdf(1), 0),
        (eb.UniformMixtures([-1.0, 1.0], [1.0, 3.0]), 1 / 3, 0.875, 0),
    ],
)
def test_posteriors_at_the_limits_and_at_gaps(priors, variance, positive, at_zero):
    prior, gaps = priors.with_weights([0.25, 0.75]), [np.nan, np.nan]
    for target, expected in [
        (eb.PosteriorMean, [7, 0, 1.5]),
        (eb.PosteriorVariance, [0, 0, 0.75 + variance]),
        (lambda at: eb.PosteriorProbability(at, lower=0), [1, 1, positive]),
        (eb.LocalFalseDiscoveryRate, [0, 1, at_zero]),
    ]:
        assert_allclose(target(AT)(prior), expected + gaps, atol=1e-12)
    assert eb.PosteriorMean(AT).is_valid().tolist() == [True] * 3 + [False] * 2


def test_an_exact_observation_is_its_own_quantile_and_has_a_certain_sign():
    prior = eb.NormalLocationMixtures([0.0, 2.0], 2).with_weights([1, 0])
    assert_allclose(eb.PosteriorQuantile(AT, 0.9)(prior)[:3], [7, 0, stats.norm.ppf(0.9, 0, 2)])
    assert_allclose(eb.LocalFalseSignRate(AT)(prior)[:3], [0, 1, 0.5])


def test_p_values_get_one_warning_and_true_estimates_none():
    p = np.append(RNG.uniform(size=198), [0, 1])
    warned("look like p-values", eb.npmle, eb.NormalSample(p), PRIORS)
    warned("look like p-values", eb.npmle, eb.NormalSample(p, SE), PRIORS, binned=True)
    for data in eb.NormalSample(p, 0.01), eb.NormalSample(0.5):
        assert eb.summarize(data).n == np.size(data.z)
    warned("look cut", eb.summarize, eb.NormalSample([*p[1:], 1.1]))
