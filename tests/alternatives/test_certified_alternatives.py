"""The Fourier estimator, the minimum-distance prior and the identified set, against HiGHS."""

import jax
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import jaxeb as eb
from jaxeb.kernels.alternatives.fourier import deconvolution

SUPPORT = np.linspace(-3, 3, 25)
PRIORS = eb.DiscretePriors(SUPPORT)
RANDOM = np.random.default_rng(5)
Z = RANDOM.choice([-1.0, 0.0, 0.0, 2.0], 2000) + RANDOM.normal(size=2000)
BINS = np.linspace(-3, 4, 29)
BELOW = stats.norm.cdf(BINS[:, None] - SUPPORT)
EMPIRICAL = (Z[:, None] <= BINS).mean(0)


def extremes(values, **constraints):
    return [sign * optimize.linprog(sign * values, **constraints).fun for sign in (1, -1)]


@pytest.mark.parametrize("noise", [[1.0, 1.0], [0.5, 1.5]])
def test_fourier_function_is_the_deconvolution_kernel(noise):
    z, shares = np.linspace(-4, 4, 9), np.array([0.3, 0.7])
    estimator = deconvolution(-4.0, 4.0, 6.0, np.array([1.3, 2.0]), z, np.array(noise), shares)
    q = estimator(stats.norm.pdf(estimator.grid, 0.5, estimator.blur)[None])[0]

    def wave(t):
        retained = np.exp(-((t * np.array(noise)) ** 2) / 2)
        return np.outer(retained / (retained**2 @ shares), np.cos(t * (z - 0.5))) / np.pi

    for ours, cutoff in zip(q, [1.3, 2.0], strict=True):
        np.testing.assert_allclose(ours, integrate.quad_vec(wave, 0, cutoff)[0], atol=2e-4)


def test_fourier_interval_is_the_shortest_with_its_bias_from_a_linear_program():
    analysis = eb.prepare(eb.NormalSample(Z), PRIORS, eb.Fourier(pilot=eb.DKW(BINS)))
    ci = analysis.confint(eb.MarginalDensity(eb.NormalSample(1.0)))
    estimator, cuts = analysis.engine.estimator, np.asarray(analysis.engine.cells.cuts)
    psi = stats.norm.pdf(1.0, estimator.grid, np.hypot(1, estimator.blur))
    cells = np.diff(stats.norm.cdf(cuts[:, None] - SUPPORT), axis=0, prepend=0, append=1)
    radius = np.sqrt(np.log(2 / 0.01) / (2 * Z.size))
    band = {
        "A_ub": np.vstack([BELOW, -BELOW]),
        "b_ub": np.r_[EMPIRICAL, -EMPIRICAL] + radius,
        "A_eq": np.ones((1, SUPPORT.size)),
        "b_eq": [1],
    }

    def interval(q):
        least, most = extremes(stats.norm.pdf(1.0 - SUPPORT) - q @ cells, **band)
        values = q[np.searchsorted(cuts, Z)]
        se = values.std() / np.sqrt(Z.size)
        reach = se * stats.foldnorm.ppf(0.96, (most - least) / 2 / se)
        return reach, values.mean() + (least + most) / 2

    reach, estimate = min(map(interval, np.asarray(estimator(psi[None])[0, :, 0])))
    assert ci.estimate == pytest.approx(estimate, abs=1e-5)
    # The variance is the larger of the sample's and the NPMLE's.
    assert reach * (1 - 1e-6) <= ci.upper - ci.estimate <= 1.02 * reach
    assert ci.lower < stats.norm.pdf([2, 1, 1, -1]).mean() < ci.upper

    with pytest.raises(ValueError, match="needs a linear target"):
        analysis.confint(eb.PosteriorMean(eb.NormalSample(1.0)))


def test_minimum_distance_is_the_linear_program():
    fit = eb.minimum_distance(eb.NormalSample(Z), PRIORS, bins=BINS)
    least = optimize.linprog(
        np.r_[0 * SUPPORT, 1],
        A_ub=np.column_stack([np.vstack([BELOW, -BELOW]), -np.ones(2 * BINS.size)]),
        b_ub=np.r_[EMPIRICAL, -EMPIRICAL],
        A_eq=[np.r_[np.ones(SUPPORT.size), 0]],
        b_eq=[1],
    ).fun
    assert fit.status == eb.Status.OK
    assert fit.distance == pytest.approx(np.abs(BELOW @ fit.prior.weights - EMPIRICAL).max())
    assert fit.distance - fit.gap - 1e-9 <= least <= fit.distance <= least * (1 + 1e-4)

    def distance(se):
        return eb.minimum_distance(eb.NormalSample(Z, se), PRIORS).distance

    with pytest.raises(ValueError, match="Cannot differentiate minimum_distance"):
        jax.grad(distance)(1.0)


@pytest.mark.parametrize("trials", [1, 2, 4])
def test_identified_set_is_the_linear_program(trials):
    grid, scores = np.linspace(0, 1, 101), np.arange(trials + 1)
    chances = stats.binom.pmf(scores[:, None], trials, grid)
    marginal = stats.betabinom.pmf(scores, trials, 2, 3)
    target = eb.PosteriorMean(eb.BinomialSample(scores, trials))
    prior = eb.BetaMixtures(2, 3).with_weights([1])
    found = eb.identified_set(target, prior, eb.DiscretePriors(grid))
    lower, upper = np.transpose(
        [extremes(grid * chances[z] / marginal[z], A_eq=chances, b_eq=marginal) for z in scores]
    )
    assert np.all((found.lower <= lower) & (upper <= found.upper))
    np.testing.assert_allclose([found.lower, found.upper], [lower, upper], atol=3e-4)
    assert found.estimate == pytest.approx((2 + scores) / (5 + trials))


@pytest.mark.parametrize(
    ("method", "message"),
    [(eb.Fourier(), "needs a NormalSample"), (eb.IdentifiedSet(), "needs a BinomialSample")],
)
def test_other_families_are_refused(method, message):
    with pytest.raises(ValueError, match=f"{message}; got a PoissonSample"):
        eb.prepare(eb.examples.bichsel(), method=method)


def test_fourier_allows_for_a_prior_that_moves_with_the_noise():
    rng = np.random.default_rng(0)
    se = rng.uniform(0.5, 2, 2000)
    data, at = eb.NormalSample(rng.normal(np.log(se), np.hypot(1, se)), se), np.array([0.0, 1.0])
    ci = eb.confint(eb.MarginalDensity(eb.NormalSample(at, 1.0)), data, method=eb.Fourier())
    truth = stats.norm.pdf(at, 0, np.sqrt(2))
    assert np.all((ci.lower < truth) & (truth < ci.upper) & (ci.upper - ci.lower < 0.15))
