"""Folded, selected, censored and custom samples, against SciPy's distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jax_stats
from scipy import special, stats

import jaxeb as eb
from jaxeb.models import log_marginal, log_selection, marginal_cdf

norm = stats.norm
MU = np.array([-12.0, 0.0, 1.5])
POINTS = eb.DiscretePriors(MU)
RATES = np.array([0.0, 1e-9, 4.0])


def test_folded_normal():
    z, priors = np.array([0, 0.4, 13]), eb.NormalLocationMixtures(MU, 0.6)
    law = stats.foldnorm(np.abs(MU), scale=1)
    sample = eb.FoldedNormalSample(z, 0.8)
    np.testing.assert_allclose(np.exp(log_marginal(sample, priors)), law.pdf(z[:, None]))
    np.testing.assert_allclose(marginal_cdf(sample, priors), law.cdf(z[:, None]), atol=1e-15)


def test_p_values_stay_accurate_when_tiny():
    p = np.array([1, 0.05, 1e-20, 1e-300])
    np.testing.assert_allclose(2 * norm.sf(eb.FoldedNormalSample.from_p_values(p).z), p, rtol=1e-11)


def test_selection_that_almost_never_happens():
    z = np.array([1.96, 2.0, 2.5])
    sample = eb.SelectedSample(eb.NormalSample(z), lower=1.96)
    law = stats.truncnorm(1.96 - MU, np.inf, MU)
    np.testing.assert_allclose(log_selection(sample, POINTS), norm.logsf(1.96 - MU))
    np.testing.assert_allclose(log_marginal(sample, POINTS), law.logpdf(z[:, None]))
    np.testing.assert_allclose(marginal_cdf(sample, POINTS), law.cdf(z[:, None]), atol=1e-13)


def test_selection_on_both_sides():
    sample = eb.SelectedSample(eb.NormalSample(3.0, 2), lower=2, upper=9, absolute=True)
    z = np.array([-np.inf, -10, -3, 0, 4, 10])

    def below(z):
        sides = [(-9, -2), (2, 9)]
        return sum(norm.cdf(np.clip(z, a, b), MU, 2) - norm.cdf(a, MU, 2) for a, b in sides)

    expected = below(z[:, None]) / below(9)
    np.testing.assert_allclose(marginal_cdf(sample.replace(z=z), POINTS), expected, atol=1e-12)
    prior = POINTS.with_weights([0.2, 0.5, 0.3])
    assert eb.SelectionProbability(sample)(prior) == pytest.approx(below(9) @ prior.weights)
    density = norm.pdf(3, MU, 2) @ prior.weights / (below(9) @ prior.weights)
    assert eb.MarginalDensity(sample)(prior) == pytest.approx(density)


def test_zero_truncation_with_a_rate_that_is_never_seen():
    z, priors = np.array([1, 2, 6]), eb.DiscretePriors(RATES)
    sample = eb.SelectedSample(eb.PoissonSample(z), lower=1)
    seen = np.log(-np.expm1(-RATES[1:]))
    logs = np.asarray(log_marginal(sample, priors))
    np.testing.assert_allclose(
        logs[:, 1:], stats.poisson.logpmf(z[:, None], RATES[1:]) - seen, atol=1e-12
    )
    assert (logs[:, 0] == -np.inf).all()
    selection = np.asarray(log_selection(sample, priors))
    np.testing.assert_allclose(selection[1:], seen)
    assert -np.inf < selection[0] < selection[1] - 20


def test_five_or_more():
    sample = eb.CensoredSample.beyond(eb.PoissonSample([0, 4, 5, 9], 2), at_least=5)
    priors = eb.GammaMixtures(3, [0.2, 1])
    law, counts = stats.nbinom(3, 1 / (1 + 2 * priors.scales)), np.arange(5, 400)[:, None]
    expected = [law.logpmf(0), law.logpmf(4), law.logsf(4), law.logsf(4)]
    np.testing.assert_allclose(log_marginal(sample, priors), expected)
    # Robbins's formula gives the posterior mean at each count.
    mass = law.pmf(counts).sum(1)
    tail = (counts[1:, 0] * mass[1:]).sum() / 2 / mass.sum()
    exact = [law.pmf(k + 1).sum() * (k + 1) / 2 / law.pmf(k).sum() for k in (0, 4)]
    actual = eb.PosteriorMean(sample)(priors.with_weights([1, 1]))
    np.testing.assert_allclose(actual, [*exact, tail, tail], rtol=1e-7)


def test_a_p_value_below_a_threshold():
    sample = eb.CensoredSample(eb.FoldedNormalSample([0.5, 1.96, 1.96]), upper=[0.5, np.inf, 2.58])
    law = stats.foldnorm(np.abs(MU))
    between = sum(norm.cdf(2.58 - m) - norm.cdf(1.96 - m) for m in (np.abs(MU), -np.abs(MU)))
    np.testing.assert_allclose(
        np.exp(log_marginal(sample, POINTS)),
        [law.pdf(0.5), law.sf(1.96), between],
        rtol=1e-9,
        atol=1e-30,
    )


def laplace(z, mu, scale):
    return jax_stats.laplace.logpdf(z, mu, scale)


def poisson(z, mu, exposure):
    return jax_stats.poisson.logpmf(z, mu * exposure)


def test_a_custom_density_is_integrated_to_its_distribution_function():
    z, scale = np.array([-3, 0.2, 9]), np.array([1, 0.01, 30])
    actual = marginal_cdf(eb.CustomSample(z, laplace, scale), POINTS)
    np.testing.assert_allclose(
        actual, stats.laplace.cdf(z[:, None], MU, scale[:, None]), atol=1e-10
    )


def test_custom_counts_are_summed_to_their_distribution_function():
    z = np.array([-1, 0, 2.5, 30, np.inf])
    sample = eb.CustomSample(0, poisson, 3, discrete=True, parameter_range=(0, np.inf))
    actual = marginal_cdf(sample.replace(z=z), eb.DiscretePriors(RATES))
    np.testing.assert_allclose(actual, stats.poisson.cdf(z[:, None], 3 * RATES), atol=1e-13)


def test_a_custom_likelihood_with_a_smooth_class():
    z = np.array([-3, 0.2, 9])
    actual = log_marginal(eb.CustomSample(z, laplace, 0.05), eb.NormalScaleMixtures([2]))[:, 0]
    sides = [800 + s * 20 * z + special.log_ndtr(-40 - s * z / 2) for s in (1, -1)]
    np.testing.assert_allclose(actual, np.logaddexp(*sides) + np.log(10), atol=1e-6)


@pytest.mark.parametrize(
    ("sample", "cdf", "noise"),
    [
        (eb.FoldedNormalSample(1), lambda z, se: 2 * norm.cdf(z / se) - 1, np.ones(1)),
        (eb.StudentSample(1, 1, 3), lambda z, se: special.stdtr([0.3, 1, 3, 30, 1e5], z / se), 1.0),
        (
            eb.ScaledChiSquaredSample(1, 1),
            lambda z, df: special.chdtr(df, df * z),
            np.geomspace(0.02, 1e4, 40),
        ),
    ],
    ids=["folded", "student", "variance"],
)
def test_curvature_bounds(sample, cdf, noise):
    z = np.append(np.geomspace(1e-200, 1e3, 9000), np.linspace(0.5, 3, 3000))[:, None]
    bend = (cdf(z, noise * np.exp(0.01)) - 2 * cdf(z, noise) + cdf(z, noise * np.exp(-0.01))) / 1e-4
    assert 0.8 < np.abs(bend).max() / sample.cdf_curvature(noise) <= 1


def test_the_student_distribution_function_has_its_slope_at_the_centre():
    def cdf(z):
        return marginal_cdf(eb.StudentSample(z, 2, 5), POINTS)[1]

    z = np.array([0, 1e-7, -3])
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(cdf)))(z), stats.t.pdf(z, 5, scale=2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: eb.FoldedNormalSample([1, -2]), "non-negative.*row 1 is -2"),
        (lambda: eb.FoldedNormalSample.from_p_values([0.5, 2]), "p must lie in.*row 1 is 2"),
        (lambda: eb.StudentSample(1, 1, 0), "df must be positive"),
        (lambda: eb.ScaledChiSquaredSample([1, -1], 3), "variances z must be positive"),
        (lambda: eb.SelectedSample([1, 2], lower=1), "takes a sample"),
        (lambda: eb.SelectedSample(eb.PoissonSample([1, 0]), lower=1), "selection.*row 1 is 0"),
        (
            lambda: eb.SelectedSample(eb.NormalSample([-3, 1]), lower=2, absolute=True),
            "absolute value.*row 1 is 1",
        ),
        (lambda: eb.SelectedSample(eb.NormalSample(1), lower=2, upper=0), "lower must be below"),
        (
            lambda: log_selection(eb.SelectedSample(eb.NormalSample([3, 4], [1, 2]), 2), POINTS),
            "with one se for all units",
        ),
        (lambda: eb.CensoredSample(eb.NormalSample([1, 2]), lower=[0, 3]), "between.*row 1 is 2"),
        (lambda: eb.CustomSample(1, "laplace"), "must be a function of z, mu, noise"),
        (
            lambda: eb.SelectedSample(eb.CustomSample(1, lambda z, mu, s: -jnp.abs(z - mu)), 0),
            "total mass of 2 ",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
