import numpy as np
from scipy import stats

from jaxeb.families import BinomialSample, NormalSample, PoissonSample

STEP = 1e-3


def largest_bend(cdf, log_noise):
    second = cdf(log_noise + STEP) - 2 * cdf(log_noise) + cdf(log_noise - STEP)
    return np.abs(second).max(-1) / STEP**2


def test_normal_bound_is_true_and_tight():
    bend = largest_bend(lambda x: stats.norm.cdf(np.exp(-x)), np.linspace(-4, 4, 8001))
    assert bend <= NormalSample(0.0).cdf_curvature(1.0) <= 1.01 * bend


def test_poisson_bound_is_true_and_tight():
    z = np.array([0, 1, 2, 5, 30, 500])
    bend = largest_bend(lambda x: stats.poisson.cdf(z[:, None], np.exp(x)), np.arange(-3, 8, 1e-3))
    bound = PoissonSample(z).cdf_curvature(1.0)
    assert np.all((bend <= bound) & (bound <= 1.3 * bend))


def test_binomial_bound_holds_for_every_range_of_trials():
    z, trials = np.arange(-1, 62)[:, None], np.arange(1, 61)
    cdf = stats.binom.cdf(z[..., None], trials[:, None], np.linspace(0, 1, 401))
    bend = np.abs(np.diff(cdf, 2, axis=1)).max(-1)
    for lowest in (1, 2, 7, 30):
        for highest in (lowest + 2, 60):
            sample = BinomialSample(0, 1).replace(z=z[:, 0], noise=highest)
            worst = bend[:, lowest - 1 : highest - 2].max(1)
            assert np.all(worst <= sample.cdf_curvature(np.asarray(lowest)) + 1e-12)
