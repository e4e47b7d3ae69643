"""Robbins and Pensky against closed forms, scipy's Wilson bounds and numerical integrals."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import jaxeb as eb
from jaxeb.kernels.alternatives import moments

CLAIMS = np.array([103704, 14075, 1766, 255, 45, 6, 2])
RATES = eb.DiscretePriors(np.linspace(0, 5, 11))
CHANCES = eb.DiscretePriors(np.linspace(0, 1, 11))
Z = np.arange(8)


def claims(method, z=Z, m=1, counts=CLAIMS, **options):
    target = eb.PosteriorMoment(eb.PoissonSample(z), m)
    return eb.confint(target, eb.PoissonSample(Z[:7], counts=counts), RATES, method, **options)


def wilson(k, n, level):
    return np.array(stats.binomtest(k, n).proportion_ci(level, "wilson"))


@pytest.mark.parametrize(("side", "level"), [("both", 0.95), ("upper", 0.9)])
def test_robbins_is_wilson_on_the_odds(side, level):
    ci = claims(eb.Robbins(), side=side)
    for z in range(6):
        share = wilson(CLAIMS[z + 1], CLAIMS[z] + CLAIMS[z + 1], level)
        lower, upper = (z + 1) * share / (1 - share)
        assert ci.estimate[z] == pytest.approx((z + 1) * CLAIMS[z + 1] / CLAIMS[z])
        assert ci.upper[z] == pytest.approx(upper)
        assert ci.lower[z] == pytest.approx(lower if side == "both" else -np.inf)
    assert ci.upper[7] == np.inf


def test_robbins_delta_interval():
    ci = claims(eb.Robbins("delta"), level=0.9)
    estimate = 4 * 45 / 255
    reach = stats.norm.ppf(0.95) * estimate * np.sqrt(1 / 45 + 1 / 255)
    assert [ci.lower[3], ci.upper[3]] == pytest.approx([estimate - reach, estimate + reach])


@pytest.mark.parametrize(("m", "factor"), [(1, 3), (2, 12)])
def test_pensky_has_the_factorials_and_splits_the_error(m, factor):
    ci, n = claims(eb.Pensky(), m=m), CLAIMS.sum()
    errors = [np.abs(wilson(k, n, 0.975) * n / k - 1).max() for k in CLAIMS[[2, 2 + m]]]
    estimate = factor * CLAIMS[2 + m] / CLAIMS[2]
    expected = estimate * (1 + 2 * sum(errors) * np.array([-1, 0, 1]))
    assert [ci.lower[2], ci.estimate[2], ci.upper[2]] == pytest.approx(expected)


@pytest.mark.parametrize("method", [eb.Robbins(), eb.Pensky()])
def test_the_terms_of_a_polynomial_share_the_error(method):
    target = eb.PosteriorExpectation(eb.PoissonSample(Z), lambda mu: (mu - 1) ** 2 / 2)
    ci = eb.confint(target, eb.PoissonSample(Z[:7], counts=CLAIMS), RATES, method)
    first, second = (claims(method, m=m, level=0.975) for m in (1, 2))
    np.testing.assert_allclose(ci.lower, 0.5 - first.upper + second.lower / 2)
    np.testing.assert_allclose(ci.upper, 0.5 - first.lower + second.upper / 2)
    assert ci.estimate[0] == pytest.approx(0.5 + (CLAIMS[2] - CLAIMS[1]) / CLAIMS[0])


@pytest.mark.parametrize(
    "h", [jax.numpy.exp, abs, lambda x: x**0.5, lambda x: 1 / x, lambda x: (x == 1) * x + x]
)
def test_other_functions_are_refused(h):
    with pytest.raises(ValueError, match="needs h to be a polynomial"):
        eb.confint(eb.PosteriorExpectation(POISSON, h), POISSON, RATES, eb.Pensky())


def test_pensky_is_unbounded_in_thin_cells_and_says_so():
    ci = claims(eb.Pensky())
    assert np.isfinite(ci.upper[:5]).all()
    assert (ci.lower[5:] == -np.inf).all() and (ci.upper[5:] == np.inf).all()
    assert "unbounded  below at 3 of 8, above at 3 of 8" in ci.describe()


@pytest.mark.parametrize("method", [eb.Robbins(), eb.Pensky()])
def test_unequal_exposures_are_thinned(method):
    z, exposure = np.arange(200)[:, None], np.array([0.5, 2.0, 3.0])
    counts = 1e10 * stats.nbinom.pmf(z, 2, 1 / (1 + exposure))
    target = eb.PosteriorMean(eb.PoissonSample([0, 3, 3, 3], [1.5, 1.5, 3.0, 4.0]))
    ci = eb.confint(target, eb.PoissonSample(z, exposure, counts=counts), RATES, method)
    assert ci.estimate[:3] == pytest.approx([2 / 2.5, 5 / 2.5, 5 / 4])
    assert ci.upper[3] == np.inf


def test_zero_truncation_leaves_the_ratio():
    data = eb.SelectedSample(eb.PoissonSample(Z[1:7], counts=CLAIMS[1:]), lower=1)
    ci = eb.confint(eb.PosteriorMean(eb.PoissonSample(Z)), data, RATES, eb.Robbins())
    assert ci.upper[1:7] == pytest.approx(claims(eb.Robbins()).upper[1:7])
    assert (ci.lower[0], ci.upper[0]) == (0, np.inf)


@pytest.mark.parametrize(("m", "noise"), [(0, 1.0), (1, 1.0), (2, 0.4), (3, 0.0)])
@pytest.mark.parametrize("terms", [2, 6])
def test_normal_kernel_is_within_its_bias_bound_for_every_point_mass(m, noise, terms):
    z, mu = 0.7, np.linspace(-6, 6, 49)
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    polynomial = moments.derivative_weights(z, m, 3)
    values = moments.normal_kernel(polynomial, z - mu[:, None] - noise * nodes, noise, 1.0, terms)
    bias = np.abs(values @ weights / weights.sum() - mu**m * stats.norm.pdf(z - mu)).max()
    assert 0.5 < bias / moments.normal_bias(polynomial, 1.0, terms) <= 1 + 1e-6


def test_normal_intervals_close_on_the_conjugate_answer():
    z, se = np.linspace(-12, 12, 500)[:, None], np.array([0.3, 0.5, 2.0])
    counts = 1e9 * stats.norm.pdf(z, 1, np.sqrt(1 + se**2))
    at = np.array([-0.5, 0.0, 2.0, 9.0])
    analysis = eb.prepare(eb.NormalSample(z, se, counts=counts), CHANCES, eb.Pensky())
    ci = analysis.confint(eb.PosteriorMoment(eb.NormalSample(at, 0.5), 2))
    truth = (0.2 + 0.8 * at) ** 2 + 0.2
    assert np.all((ci.lower < truth) & (truth < ci.upper))
    assert np.all((ci.upper - ci.lower)[:3] < 0.02) and ci.upper[3] == np.inf

    rough = eb.confint(ci.target, eb.NormalSample(z, se, counts=counts), CHANCES, eb.Pensky(2))
    assert np.all((rough.lower < ci.lower)[:3] & (ci.upper < rough.upper)[:3])
    with pytest.raises(ValueError, match="order must be an even number"):
        eb.Pensky(order=5)

    ci = analysis.confint(eb.PosteriorMoment(eb.NormalSample(-3.0, [0, np.inf]), 2))
    assert np.array_equal([ci.lower, ci.upper], [[9, -np.inf], [9, np.inf]])


@pytest.mark.parametrize(
    ("density", "trials"),
    [(lambda p: 1.2 - 4 * p + 5 * p**3, [3, 3]), (lambda p: np.exp(9 * p), [2, 6])],
    ids=["polynomial by regression", "any density with more trials"],
)
def test_binomial_estimates_are_exact(density, trials):
    def integral(z, n, m=0):
        return integrate.quad(lambda p: p**m * stats.binom.pmf(z, n, p) * density(p), 0, 1)[0]

    z, n = np.array([(z, n) for n in trials for z in range(n + 1)]).T
    data = eb.BinomialSample(z, n, counts=1e10 * np.vectorize(integral)(z, n))
    target = eb.PosteriorMoment(eb.BinomialSample(np.arange(4), 3), [[1], [2]])
    ci = eb.confint(target, data, CHANCES, eb.Pensky())
    truth = np.array([[integral(z, 3, m) / integral(z, 3) for z in range(4)] for m in (1, 2)])
    np.testing.assert_allclose(ci.estimate, truth, rtol=1e-8)
    assert np.all((ci.lower < truth) & (truth < ci.upper) & (ci.upper < truth + 1e-3))


def test_transforms():
    def upper(counts):
        return claims(eb.Pensky(), z=3, counts=counts).upper

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(upper)))(np.outer([1.0, -1.0], CLAIMS))
    step = 1e-3 * np.arange(7)
    assert values[0] == pytest.approx(claims(eb.Pensky()).upper[3]) and np.isnan(values[1])
    difference = upper(CLAIMS + step) - upper(CLAIMS - step)
    assert slopes[0] @ step == pytest.approx(float(difference) / 2, rel=1e-5)
    with pytest.raises(ValueError, match="Cannot differentiate a Robbins interval"):
        jax.grad(lambda z: claims(eb.Robbins(), z=z).upper)(3.0)


POISSON, BINOMIAL = eb.PoissonSample([0, 1, 1]), eb.BinomialSample([0, 1, 1], 300)


@pytest.mark.parametrize(
    ("method", "target", "data", "message"),
    [
        (eb.Robbins(), eb.PosteriorMean(BINOMIAL), BINOMIAL, "needs a PoissonSample; got a Bin"),
        (eb.Robbins(), eb.MarginalDensity(POISSON), POISSON, "only; got MarginalDensity"),
        (eb.Robbins(), eb.PosteriorMean(POISSON), [POISSON], "not a summary or a stream"),
        (eb.Pensky(), eb.PosteriorMean(BINOMIAL), POISSON, "target at a PoissonSample"),
        (eb.Pensky(), eb.PosteriorMean(BINOMIAL), BINOMIAL, "trials must be at most 247"),
        (eb.Pensky(), eb.PosteriorMoment(eb.BinomialSample(1, 2), 9), BINOMIAL, "at most 8"),
    ],
)
def test_refusals(method, target, data, message):
    with pytest.raises(ValueError, match=message):
        eb.confint(target, data, CHANCES, method)
