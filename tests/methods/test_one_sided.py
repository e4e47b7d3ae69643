"""One-sided intervals."""

import functools

import numpy as np
from jax.scipy.special import ndtr
from numpy.testing import assert_allclose
from scipy.stats import norm

import jaxeb as eb
from tests.methods import small

AT = eb.NormalSample([0.0, 1.5])


@functools.cache
def prepared(method, side):
    data = eb.NormalSample(small.simulated())
    return eb.prepare(data, small.PRIORS, small.METHODS[method], side=side)


def test_f_localization_keeps_one_end_of_its_range():
    both = small.analysis("floc").confint(eb.PosteriorMean(AT))
    lower, upper = (prepared("floc", s).confint(eb.PosteriorMean(AT)) for s in ("lower", "upper"))
    assert_allclose([lower.lower, upper.upper], [both.lower, both.upper])
    assert np.all(lower.upper == np.inf) and np.all(upper.lower == -np.inf)


def test_amari_bounds_a_cells_probability_as_the_normal_law_does():
    """With no information in z the target is P(Z ≤ 0), whose best estimate is near its share."""
    target = eb.PosteriorExpectation(eb.NormalSample([0.0, 0.0], np.inf), lambda mu: ndtr(-mu))
    ci, both = prepared("amari", "upper").confint(target), small.analysis("amari").confint(target)
    se = (both.upper - both.lower) / (2 * norm.ppf(0.975))
    assert_allclose(se, np.std(small.simulated() <= 0) / np.sqrt(2000), rtol=0.1)
    assert_allclose(ci.upper - (both.upper + both.lower) / 2, norm.ppf(0.95) * se, rtol=0.1)
    assert np.all(ci.lower == -np.inf)


def test_an_upper_bound_on_a_quantile_inverts_a_one_sided_test():
    smooth = eb.NormalLocationMixtures(small.SUPPORT, 0.3)
    analysis = eb.prepare(
        eb.NormalSample(small.simulated()), smooth, small.METHODS["amari"], side="upper"
    )
    bound = analysis.confint(eb.PosteriorQuantile(AT, 0.9)).upper
    above = analysis.confint(eb.PosteriorProbability(AT, lower=bound))
    assert_allclose(above.upper, 0.1, atol=2e-4)


def test_an_upper_bound_on_the_false_sign_rate_allows_for_both_signs():
    target = eb.LocalFalseSignRate(AT)
    ci, both = prepared("amari", "upper").confint(target), small.analysis("amari").confint(target)
    assert_allclose(ci.upper, both.upper)
    assert np.all(ci.lower == -np.inf)
