import jax
import numpy as np
from scipy import stats

from jaxeb.kernels.chi_squared import upper_quantile


def test_quantile_and_its_derivative_match_scipy():
    alpha, freedom = (x.ravel() for x in np.meshgrid([1e-12, 0.01, 0.05, 0.99], [1, 2, 7, 1200]))
    both = jax.value_and_grad(lambda alpha, freedom: upper_quantile(alpha, freedom, 1200))
    value, slope = jax.jit(jax.vmap(both))(alpha, freedom)
    expected = stats.chi2.isf(alpha, freedom)
    np.testing.assert_allclose(value, expected, rtol=1e-9)
    np.testing.assert_allclose(slope, -1 / stats.chi2.pdf(expected, freedom), rtol=1e-7)
