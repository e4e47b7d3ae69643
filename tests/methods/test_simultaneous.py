import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxeb as eb
from jaxeb.kernels.critical import fixed_draws, largest_quantile
from tests.methods import small

METHOD = eb.AMARI(eb.DKW(small.BINS), bins=small.BINS, simultaneous=True)
Z = np.linspace(-2, 3, 21)


def test_the_critical_value_of_independent_errors_is_sidaks_and_has_its_slope():
    def exact(alpha):
        return stats.norm.isf((1 - (1 - alpha) ** (1 / 20)) / 2)

    value, slope = jax.value_and_grad(lambda alpha: largest_quantile(fixed_draws(20), alpha))(0.05)
    assert_allclose(value, exact(0.05), rtol=0.02)
    assert_allclose(slope, (exact(0.051) - exact(0.049)) / 0.002, rtol=0.35)


def test_the_band_holds_together_and_lies_between_the_two_methods():
    atoms, masses = np.array([-1.0, 0.0, 1.5]), np.array([0.2, 0.5, 0.3])
    joint = masses * stats.norm.pdf(Z[:, None] - atoms)
    truth, held = joint @ atoms / joint.sum(1), 0
    for seed in range(20)[::-1]:
        data = eb.NormalSample(small.simulated(seed=seed))
        band = eb.confint(small.mean_at(Z), data, small.PRIORS, METHOD, rank=12)
        held += np.all((band.lower <= truth) & (truth <= band.upper))
    assert held >= 18 and "simultaneous" in band.guarantee
    each, every = (small.analysis(name).confint(small.mean_at(Z)) for name in ("amari", "floc"))
    lengths = [np.mean(ci.upper - ci.lower) for ci in (each, band, every)]
    assert lengths[0] < lengths[1] < 0.7 * lengths[2]


def test_cross_fitting_is_refused():
    with pytest.raises(ValueError, match="one pilot"):
        eb.AMARI(split="cross", simultaneous=True)


def test_the_bands_derivatives_match_central_differences():
    """They pass through the critical value, the estimators, and the pilot's centre."""
    z = small.simulated()

    def ends(by):
        data = eb.NormalSample(z, 1 + by[0], counts=1 + by[1] * (z > 1))
        options = {"level": 0.95 + by[2] / 10, "rank": 12, "tol": 1e-7}
        band = eb.confint(small.mean_at(Z + by[3]), data, small.PRIORS, METHOD, **options)
        return (band.upper - band.lower).mean()

    differences = [(ends(step) - ends(-step)) / 2e-4 for step in 1e-4 * np.eye(4)]
    # The draws turn with the design's basis, which only the differences feel.
    assert_allclose(jax.jit(jax.grad(ends))(np.zeros(4)), differences, rtol=0.025)
