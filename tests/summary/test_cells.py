import jax
import numpy as np
import pytest
from scipy import stats

from jaxeb.families import BinomialSample, NormalSample, PoissonSample
from jaxeb.priors import DiscretePriors
from jaxeb.summary import summarize

N = 1500
MU = np.array([0.0, 0.03, 0.4, 0.9, 1.0])
PRIORS = DiscretePriors(MU)
RNG = np.random.default_rng(0)
TRUTH = RNG.choice(MU, N)
SPREAD = np.exp(RNG.standard_normal(N))
TRIALS = np.ceil(900 * SPREAD)
Z = TRUTH + SPREAD * RNG.standard_normal(N)
CDF = {
    NormalSample: lambda t, se: stats.norm.cdf(t, MU, se),
    PoissonSample: lambda t, exposure: stats.poisson.cdf(t, MU * exposure),
    BinomialSample: lambda t, trials: stats.binom.cdf(t, trials, MU),
}


def mean_cdf(sample, points):
    noise = np.broadcast_to(sample.noise, sample.shape)
    return CDF[type(sample)](points[:, None, None], noise[:, None]).mean(1)


@pytest.mark.parametrize(
    ("sample", "bins", "most_error"),
    [
        (NormalSample(Z, 2.0), [-1.0, 0.5, 3.0], 0),
        (NormalSample(Z, np.ceil(SPREAD * 20) / 20), [-1.0, 0.5, 3.0], 0),
        (NormalSample(Z, SPREAD), [-1.0, 0.5, 3.0], 1e-5),
        (PoissonSample(RNG.poisson(TRUTH * SPREAD), SPREAD), [0.0, 1.0, 5.0], 1e-4),
        (BinomialSample(RNG.binomial(TRIALS.astype(int), TRUTH), TRIALS), [0, 30, 800.0], 0.01),
    ],
)
def test_probabilities_are_within_their_error_bound_of_the_per_unit_sums(sample, bins, most_error):
    bins = np.array(bins)
    cells = summarize(sample, bins=bins).cells(PRIORS)
    np.testing.assert_allclose(np.sum(cells.probabilities, (0, 1)), 1)
    coarse = jax.jit(lambda cells: cells.at(bins).pooled())(cells)
    np.testing.assert_array_equal(np.cumsum(coarse.counts)[:-1], (sample.z <= bins[:, None]).sum(1))
    exact = np.diff(mean_cdf(sample, bins), axis=0, prepend=0, append=1)
    q = np.concatenate([np.tri(3, 4), np.random.default_rng(1).standard_normal((20, 4))])
    bound = np.asarray(coarse.error_of(q[:, None]))
    assert np.all(np.abs(q @ (coarse.probabilities[0] - exact)).max(1) <= bound + 1e-12)
    assert bound[:3].max() <= most_error


def test_a_stream_stays_valid_and_sharp_when_later_noise_is_unlike_the_first():
    se = np.concatenate([np.ones(500), np.full(500, 7.0), SPREAD[1000:] / 5])
    chunks = NormalSample(Z[:500]), NormalSample(Z[500:1000], 7), NormalSample(Z[1000:], se[1000:])
    bins = np.array([-1.0, 0.5, 3.0])
    summary = summarize(chunks, bins=bins)
    cells = summary.cells(PRIORS).at(bins).pooled()
    error = np.cumsum(cells.probabilities[0, :-1], 0) - mean_cdf(NormalSample(Z, se), bins)
    assert not summary.equal_noise and not cells.identical
    assert np.all(np.abs(error) <= cells.cut_errors.T) and cells.cut_errors.max() < 2e-4


def test_large_counts_are_cut_on_the_rate():
    exposure = 100 * np.ceil(10 * SPREAD)
    z = np.random.default_rng(2).poisson(TRUTH * exposure)
    cells = summarize(PoissonSample(z, exposure)).cells(PRIORS).pooled()
    rates = cells.cuts[np.isfinite(cells.cuts)][::20]
    assert cells.by_rate and rates.max() < 2
    thresholds = np.floor(rates[:, None] * exposure)
    expected = stats.poisson.cdf(thresholds[..., None], MU * exposure[:, None]).mean(1)
    rows = 20 * np.arange(rates.size)
    np.testing.assert_array_equal(np.cumsum(cells.counts)[rows], (z <= thresholds).sum(1))
    np.testing.assert_allclose(np.cumsum(cells.probabilities[0], 0)[rows], expected, atol=1e-9)
    with pytest.raises(ValueError, match="pass them to summarize"):
        cells.at([0.0])


def test_traced_cells_are_the_eager_ones_with_more_padding():
    z, exposure = np.random.default_rng(3).poisson(TRUTH * SPREAD), SPREAD

    def table(z, exposure):
        return summarize(PoissonSample(z, exposure), bins=[0, 1, 5]).cells(PRIORS)

    eager, traced = table(z, exposure), jax.jit(table)(z, exposure)
    width = eager.counts.shape[1]
    assert width < traced.counts.shape[1]
    np.testing.assert_array_equal(traced.counts[:, :width], eager.counts)
    np.testing.assert_allclose(traced.probabilities[:, :width], eager.probabilities, atol=1e-12)
    assert not np.any(traced.probabilities[:, width:])


def test_rates_that_grouped_trials_would_blur_are_not_cut():
    rng = np.random.default_rng(4)
    trials = rng.integers(1000, 100_000, N)
    sample = BinomialSample(rng.binomial(trials, rng.beta(2, 0.5, N)), trials)
    cells = summarize(sample).cells(PRIORS)
    assert cells.by_rate and np.isfinite(cells.cuts).sum() > 50
    assert cells.cuts[np.isfinite(cells.cuts)].max() < 0.91 and cells.n == N
