"""The NPMLE bootstrap against its published interval and a case with a known law."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxeb as eb

# With one trial and these two points, the NPMLE's weight on 1 is the share of successes.
COIN = eb.DiscretePriors([0.0, 1.0])
METHOD = eb.Bootstrap(4000, key=jax.random.key(1))


def tosses(counts):
    return eb.BinomialSample([0, 1], 1, counts=counts)


def test_bichsel():
    target = eb.PosteriorMean(eb.PoissonSample(3))
    priors = eb.DiscretePriors(np.linspace(0, 5, 501))
    ci = eb.confint(target, eb.examples.bichsel(), priors, eb.Bootstrap())
    assert [ci.lower, ci.estimate, ci.upper] == pytest.approx([0.55, 0.69, 0.80], abs=0.015)


def test_percentiles_of_a_binomial_share_under_transforms():
    def ends(counts, side):
        ci = eb.confint(eb.PriorProbability(0.5), tosses(counts), COIN, METHOD, side=side)
        return ci.lower, ci.upper, ci.status

    batch = np.array([[700.0, 300.0], [100.0, 900.0], [-1.0, 5.0]])
    lower, upper, status = jax.jit(jax.vmap(lambda counts: ends(counts, "lower")))(batch)
    assert lower[:2] == pytest.approx(stats.binom.ppf(0.05, 1000, [0.3, 0.9]) / 1000, abs=0.0021)
    assert (upper[:2] == np.inf).all()
    assert list(status) == [eb.Status.OK, eb.Status.OK, eb.Status.INVALID]
    with pytest.raises(ValueError, match="Cannot differentiate a Bootstrap"):
        jax.grad(lambda counts: ends(counts, "both")[1])(batch[0])


def test_targets_that_are_not_ratios():
    analysis = eb.prepare(tosses([700, 300]), COIN, METHOD)
    share = stats.binom.ppf([0.025, 0.975], 1000, 0.3) / 1000
    # At z = 1/2 both points are equally likely, so the posterior is the prior.
    ci = analysis.confint(eb.PosteriorVariance(eb.NormalSample(0.5)))
    assert [ci.lower, ci.upper] == pytest.approx(share * (1 - share), abs=0.001)
    ci = analysis.confint(eb.LocalFalseSignRate(eb.NormalSample(0.5)))
    assert [ci.lower, ci.upper] == pytest.approx(1 - share[::-1], abs=0.0021)


@pytest.mark.parametrize("arguments", [{"draws": 1}, {"draws": 10**9}, {"key": "seed"}])
def test_refusals(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))}.* must be a whole number"):
        eb.Bootstrap(**arguments)
