"""A seeded slice of the coverage study, on one shape so that it compiles once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxeb as eb
from benchmarks.coverage import cases, figures, tables
from benchmarks.coverage.study import LEVEL, measure
from benchmarks.coverage.truths import Exponentials, Mixture, uniform_poisson_marginal
from jaxeb.kernels.affine import Readings, cell_scales
from jaxeb.kernels.amari import Rule

CASE = next(case for case in cases.hard() if case.name == "Poisson, one point")
RUNS = 50


def test_amari_keeps_its_level_on_the_edge_of_the_class():
    results = measure(CASE._replace(questions=CASE.questions[:1]), "AMARI", RUNS)
    assert results.coverage.min() >= stats.binom.ppf(0.003, RUNS, LEVEL) / RUNS
    assert results.coverage.mean() >= LEVEL
    assert results.length[0] < 1


def test_a_rejected_class_counts_as_a_miss_and_is_reported():
    case = CASE._replace(priors=eb.DiscretePriors(np.linspace(3, 9, 61)))
    results = measure(case, "AMARI", 2)
    row = tables.summary(results).loc[case.name, "AMARI"]
    assert (row.runs, row.coverage, row.together, row["empty"]) == (2, 0, 0, 1)
    assert np.isnan(row["length of mean"])
    for draw in figures.BY_PART.values():
        figure = draw(results)
        assert [text.get_text() for text in figure.legends[0].get_texts()] == ["AMARI"]
        pyplot.close(figure)


@jax.jit
def rare_cell(count, sign, n=1e6):
    """The mean, lean and limits of the estimator that is ± the count of one cell."""
    counts = jnp.array([[n - count, count]])
    scales = cell_scales((counts + 0.5) / n, n)
    influence = jnp.array([0, sign * n / scales[0, 1]])
    readings = Readings.of(np.eye(2)[None], scales, counts, 0 * counts, np.zeros((1, 1)))
    mean, se, lean = influence @ readings.means, readings.se(influence), readings.lean(influence)
    return mean, lean, Rule(0.05, (True, True), True).limits(mean, 0.0, se + 1e-100, lean)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("count", [0, 1, 5, 50])
def test_limits_for_a_rare_cell_are_near_the_exact_poisson_ones(count, sign):
    mean, lean, limits = rare_cell(count, sign)
    assert_allclose([mean, lean], [sign * count, sign], atol=1e-9)
    assert 0.02 < stats.poisson.cdf(count, np.max(sign * np.array(limits))) < 0.08


@pytest.mark.parametrize("means", [[-1.0, 2.0], [0.7]])
def test_the_exponential_priors_values_match_quadrature(means):
    prior, at = Exponentials(means), eb.NormalSample([-2.0, 0.5], [1.0, 1.5])
    mu = (np.arange(-20_000, 20_000) + 0.5) / 1000
    density = sum(stats.expon.pdf(mu / mean) / abs(mean) for mean in means)
    joint = density * stats.norm.pdf(at.z[:, None], mu, at.noise[:, None])
    assert_allclose(prior.mean(at), joint @ mu / joint.sum(1), rtol=1e-5)
    assert_allclose(prior.probability(at, 0.5), joint @ (mu > 0.5) / joint.sum(1), rtol=1e-5)


def test_the_true_values_match_quadrature():
    prior, at = Mixture([0.8, 0.2], [-0.25, 0.0], [0.25, 1.0]), eb.NormalSample([-2.0, 0.5])
    mu = np.linspace(-8, 8, 3201)
    density = stats.norm.pdf(mu[:, None], prior.means, prior.scales) @ prior.weights
    joint = density * stats.norm.pdf(at.z[:, None], mu)
    joint /= integrate.simpson(joint)[:, None]
    assert_allclose(prior.mean(at), integrate.simpson(joint * mu), rtol=1e-6)
    assert_allclose(prior.probability(at, 0.0), integrate.simpson(joint[:, 1600:]), rtol=1e-6)
    marginal = integrate.quad(lambda rate: stats.poisson.pmf(3, rate) / 2, 0, 2)[0]
    assert_allclose(uniform_poisson_marginal(3, 2.0), marginal)
