import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import jaxeb as eb
from tests.methods import small

# Each unit has two effects, each measured with N(0, 1) noise and put in one of five ranges.
EFFECTS = np.array(list(itertools.product(np.linspace(-2, 2, 5), repeat=2)))
EDGES = np.array([-np.inf, -1.5, -0.5, 0.5, 1.5, np.inf])
EACH = np.diff(norm.cdf(EDGES[:, None, None] - EFFECTS.T), axis=0)
TABLE = (EACH[:, None, 0] * EACH[None, :, 1]).reshape(25, 25)
TRUTH = np.exp(-((EFFECTS[:, 0] - EFFECTS[:, 1]) ** 2))
TRUTH /= TRUTH.sum()
COUNTS = np.random.default_rng(0).multinomial(20_000, TABLE @ TRUTH)
LIKELIHOOD = norm.pdf(np.array([[1.0, 1.0], [1.0, -1.0]])[:, None] - EFFECTS).prod(-1)
FIRST = eb.ComponentMean(EFFECTS[:, 0], LIKELIHOOD)
BAND = eb.FLocalization(eb.DKW(np.arange(24)))


def test_a_matrix_gives_the_ranges_of_a_linear_program():
    ci = eb.confint(FIRST, eb.MixtureModel(COUNTS, TABLE), method=BAND)
    deviation = np.cumsum(TABLE - COUNTS[:, None] / 20_000, axis=0)[:-1]
    rows = np.sqrt(np.log(40) / 40_000) + np.vstack([deviation, -deviation])
    for sign, ends in [(-1, ci.lower), (1, ci.upper)]:
        exact = [sign * small.largest(sign * EFFECTS[:, 0] * f, f, rows) for f in LIKELIHOOD]
        assert_allclose(ends, exact, atol=1e-3)
    assert list(ci.to_frame()["number"]) == [0, 1] and "25 components" in repr(ci)


def test_one_effect_borrows_strength_from_the_other():
    model = eb.MixtureModel(COUNTS, TABLE)
    truth = LIKELIHOOD @ (TRUTH * EFFECTS[:, 0]) / (LIKELIHOOD @ TRUTH)
    ci, fit = eb.confint(FIRST, model), eb.npmle(model)
    assert np.all((ci.lower < truth) & (truth < ci.upper)) and ci.upper[1] < ci.lower[0]
    assert_allclose(fit.log_likelihood, COUNTS @ np.log(TABLE @ fit.prior.weights))
    assert fit.log_likelihood > COUNTS @ np.log(TABLE @ TRUTH)
    assert_allclose(FIRST(fit.prior), ci.estimate)


def test_a_component_mean_has_derivatives_in_its_values():
    prior = eb.npmle(eb.MixtureModel(COUNTS, TABLE)).prior
    slopes = jax.grad(lambda values: eb.ComponentMean(values, LIKELIHOOD)(prior)[0])(EFFECTS[:, 0])
    assert_allclose(slopes, LIKELIHOOD[0] * prior.weights / (LIKELIHOOD[0] @ prior.weights))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eb.MixtureModel(COUNTS[:-1], TABLE), "a row for each count"),
        (lambda: eb.MixtureModel(COUNTS[:-1], TABLE[:-1]), "sum to 1"),
        (lambda: eb.MixtureModel(-COUNTS, TABLE), "non-negative"),
        (lambda: eb.npmle(eb.MixtureModel([1, 1], [[1.0], [0.0]])), "no probability"),
        (lambda: eb.npmle(eb.MixtureModel(COUNTS, TABLE), small.PRIORS), "takes no `priors`"),
        (lambda: eb.confint(FIRST, eb.MixtureModel(COUNTS, TABLE), None, eb.Robbins()), "Robbins"),
        (lambda: small.mean_at(0.0)(eb.npmle(eb.MixtureModel(COUNTS, TABLE)).prior), "knows no μ"),
        (lambda: FIRST(eb.DiscretePriors([0, 1]).with_weights([1, 1])), "25 values"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
