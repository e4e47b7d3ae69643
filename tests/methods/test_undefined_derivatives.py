"""A member with no answer has NaN derivatives, and leaves those of the others as they are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxeb as eb
from tests.methods import small
from tests.methods.small import METHODS, SUPPORT, analysis, mean_at

GOOD = small.simulated(500, 1)
# Data that are fine, that the class cannot give, and that hold a NaN.
DATA = np.stack([GOOD, np.zeros(500), np.append(np.nan, GOOD[1:])])


def jacobians(function, point):
    """By forward and by reverse mode. A row of the second is the gradient of a masked loss."""

    @jax.jit
    def both(point):
        values, forward = jax.linearize(function, point)
        reverse = jax.linear_transpose(forward, point)
        columns = jax.lax.map(forward, jnp.eye(point.size))
        return values, columns.T, jax.lax.map(reverse, jnp.eye(values.size))[0]

    return both(point)


def moved(z, by):
    return eb.NormalSample(z, 1 + by[0]), eb.NormalLocationMixtures(SUPPORT, 0.3 + by[1])


def assert_only_the_bad_are_nan(function, bad):
    members = jax.vmap(function, (0, None))
    values, forward, reverse = jacobians(lambda by: members(jnp.asarray(DATA), by), np.zeros(3))
    assert_array_equal(np.isnan(values), bad)
    assert np.isnan(forward[np.array(bad)]).all() and np.isnan(reverse[np.array(bad)]).all()
    assert_allclose(reverse[0], forward[0], rtol=1e-5)
    assert np.all(np.abs(forward[0]) > 1e-4)
    return forward[0]


def test_intervals_of_empty_and_invalid_data_sets():
    def upper(z, by):
        return eb.confint(mean_at(1 + by[2]), *moved(z, by), METHODS["floc"], rank=12).upper

    assert_only_the_bad_are_nan(upper, [False, True, True])


@pytest.mark.parametrize("binned", [False, True])
def test_the_npmle_and_its_plug_in_targets(binned):
    def plug_in(z, by):
        fit = eb.npmle(*moved(z, by), binned=binned)
        return mean_at(1 + by[2])(fit.prior) + fit.log_likelihood / 500

    slopes = assert_only_the_bad_are_nan(plug_in, [False, False, True])
    if not binned:
        steps = 1e-5 * np.eye(3)
        differences = [(plug_in(GOOD, step) - plug_in(GOOD, -step)) / 2e-5 for step in steps]
        assert_allclose(slopes, differences, rtol=1e-3)


def test_a_bad_point_of_a_plug_in_target():
    def means(by):
        prior = eb.NormalScaleMixtures(by[:1]).with_weights([1.0])
        return eb.PosteriorMean(eb.NormalSample(3.0, by[1:]))(prior)

    _, forward, reverse = jacobians(means, np.array([2.0, 1.0, -1.0]))
    # The mean is 3 s² / (s² + se²).
    assert_allclose([forward[0], reverse[0]], [[12 / 25, -24 / 25, 0]] * 2)
    assert np.isnan(forward[1]).all()
    assert_array_equal(reverse[1], [np.nan, 0, np.nan])


def test_a_bad_delta_of_the_modulus():
    def modulus(delta):
        return analysis("amari").modulus(eb.MarginalDensity(eb.NormalSample(0.5)), delta)

    deltas = np.array([1.5, -1.0])
    _, forward, reverse = jacobians(lambda delta: modulus(delta).omega, deltas)
    # The modulus rises at the rate of its estimator's standard error.
    assert_allclose([forward[0], reverse[0]], [[modulus(1.5).se, 0]] * 2, rtol=1e-2)
    assert np.isnan(forward[1]).all()
    assert_array_equal(reverse[1], [0, np.nan])
