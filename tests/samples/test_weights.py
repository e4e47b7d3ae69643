"""Survey weights as `counts`, on simulated data."""

import jax
import numpy as np
import pytest
from scipy.stats import norm, poisson

import jaxeb as eb
from jaxeb.samples.weights import design_effect, in_effective_units
from tests.methods import small


def survey(rng, informative):
    """Standard normal units. If `informative`, those above 0.5 are drawn a tenth as often."""
    z = rng.normal(size=2000)
    if not informative:
        return z, 30 * rng.lognormal(0, 1, z.size)
    z = z[rng.random(z.size) < np.where(z > 0.5, 0.1, 1)]
    return z, np.where(z > 0.5, 3.3, 0.33)


@pytest.mark.parametrize("informative", [False, True])
def test_the_dkw_band_of_the_effective_size_covers(informative):
    rng, misses = np.random.default_rng(0), np.zeros(2)
    for _ in range(200):
        z, weights = survey(rng, informative)
        order = np.argsort(z)
        distance = abs(weights[order].cumsum() / weights.sum() - norm.cdf(z[order])).max()
        sizes = weights.sum() / np.array([1, design_effect(eb.NormalSample(z, counts=weights))])
        misses += distance > np.sqrt(np.log(2 / 0.05) / (2 * sizes))
    assert misses[0] > 30 and misses[1] <= 10


def test_a_small_survey_has_kishs_size_in_any_units_and_under_jit():
    rng = np.random.default_rng(0)
    z, weights = rng.poisson(2, 400), rng.gamma(2, 1, 400)
    kish = weights.sum() ** 2 / (weights @ weights)

    def size(weights):
        return in_effective_units(eb.PoissonSample(z, counts=weights)).counts.sum()

    for unit in 1e-4, 1, 1e4:
        with pytest.warns(UserWarning, match=f"effective sample size of {kish:.0f}"):
            assert size(unit * weights) == pytest.approx(kish)
    assert jax.jit(size)(weights) == pytest.approx(kish)
    effect = jax.jit(lambda noise: design_effect(eb.PoissonSample(z, noise, counts=weights)))
    assert effect(np.ones(400)) == pytest.approx(weights.sum() / kish)


def test_tables_are_left_as_they_are():
    rng = np.random.default_rng(0)
    grid, z, whole = np.linspace(-6, 6, 200), rng.normal(size=200), rng.integers(1, 50, 200)
    for data in [
        eb.NormalSample(z, counts=whole),
        eb.NormalSample(z, counts=whole + 1e-3 * z),
        eb.NormalSample(grid, counts=1e4 * norm.pdf(grid)),
        eb.PoissonSample(np.arange(40), counts=1e5 * poisson.pmf(np.arange(40), 9)),
        eb.BinomialSample([0, 1], 1, counts=[300.5, 699.5]),
    ]:
        assert in_effective_units(data) is data


def test_intervals_take_the_effective_size_and_are_not_called_exact():
    weights = np.random.default_rng(0).gamma(2, 500, 400)
    data = eb.NormalSample(small.simulated(400), counts=weights)
    with pytest.warns(UserWarning, match="survey weights") as caught:
        analysis = eb.prepare(data, small.PRIORS, small.METHODS["floc"])
    assert len(caught) == 1
    assert analysis.summary.n == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    assert "any n" not in analysis.method.guarantee(analysis.summary)
    with pytest.raises(ValueError, match="chunk by chunk"):
        eb.summarize([data, data])
