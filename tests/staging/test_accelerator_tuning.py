"""An accelerator's batch sizes, run on whatever device there is, against the same references."""

import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import norm

import jaxeb as eb
from jaxeb.kernels.npmle import mixture_weights
from jaxeb.kernels.staging.tuning import ACCELERATOR, tuned_as
from tests.methods import small
from tests.methods.small import METHODS, PRIORS, SUPPORT, analysis, mean_at


def test_a_large_batch_matches_highs():
    z = np.linspace(-3, 3, 1500)
    with tuned_as(ACCELERATOR):
        found = analysis("floc").confint(mean_at(z))
    assert np.all(found.status == eb.Status.OK)
    weights = norm.pdf(z[7::60, None] - SUPPORT)
    exact = np.array([small.largest(SUPPORT * w, w, small.dkw_rows(0.05)) for w in weights])
    excess = (found.upper[7::60] - exact) / (found.upper - found.lower)[7::60]
    assert np.all((excess > -1e-8) & (excess < 2e-4))


def test_data_sets_that_are_solved_together_match_eager_calls():
    def ends(z):
        ci = eb.confint(mean_at(np.array([-1.0, 0.5, 2.0])), eb.NormalSample(z), PRIORS, method)
        return ci.lower, ci.upper, ci.status

    method, rejected, broken = METHODS["amari"], np.zeros(500), np.append(np.nan, np.ones(499))
    data = np.stack([small.simulated(500, 1), rejected, broken, small.simulated(500, 2)])
    with tuned_as(ACCELERATOR):
        *found, status = jax.jit(jax.vmap(ends))(data)
    expected = [eb.Status.OK, eb.Status.EMPTY, eb.Status.INVALID, eb.Status.OK]
    assert np.all(status == np.array(expected)[:, None])
    for row in (0, 3):
        assert_allclose(np.array(found)[:, row], ends(data[row])[:2], atol=1e-3)


def test_fits_that_are_solved_together_are_optimal_whatever_their_support():
    # The first has as many support points as columns, so it alone needs the dense solver.
    grid = np.linspace(0, 1, 80)
    likelihoods = np.stack([norm.pdf(grid[:, None], grid, scale) for scale in (0.002, 0.1)])
    counts = np.random.default_rng(0).integers(1, 50, grid.size).astype(float)
    with tuned_as(ACCELERATOR):
        fits = jax.jit(jax.vmap(mixture_weights, (0, None)))(likelihoods, counts)
    assert fits.converged.all()
    assert_allclose(fits.weights[0], counts / counts.sum(), atol=1e-6)
    scores = counts / (likelihoods[1] @ fits.weights[1]) @ likelihoods[1]
    assert scores.max() <= counts.sum() * (1 + 1e-8)
