import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxeb.kernels.conic.sensitivity import moving_maximum
from jaxeb.kernels.npmle import mixture_weights


@pytest.mark.parametrize("failure", [0.0, np.nan])
def test_a_bound_with_no_solution_has_a_nan_derivative_and_spoils_no_other(failure):
    x = jnp.array([[0.25, 0.75], [failure, failure]])

    def bounds(scale):
        values = scale * jnp.array([[0.0, 1.0]] * 2)
        rows = jnp.zeros((2, 1)), jnp.ones((1, 2))
        return moving_maximum(jnp.array([0.75, 1.0]), x, *rows, values, jnp.ones((2, 2)))

    for mode in jax.jacfwd, jax.jacrev:
        assert_array_equal(jax.jit(mode(bounds))(1.0), [0.75, np.nan])


def test_an_invalid_mixture_has_nan_derivatives_and_spoils_no_other():
    def first_weight(count, likelihood):
        return mixture_weights(likelihood, jnp.array([count, 3.0])).weights[0]

    # The weight is count / (count + 3), unless a row is impossible.
    likelihoods = jnp.array([np.eye(2), np.diag([1.0, 0.0])])
    for mode in jax.jacfwd, jax.jacrev:
        slopes = jax.jit(mode(jax.vmap(first_weight, (None, 0))))(1.0, likelihoods)
        np.testing.assert_allclose(slopes, [3 / 16, np.nan], rtol=1e-6)
