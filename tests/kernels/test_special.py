import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxeb.kernels.special import beta_binomial_tail, beta_tail, gamma_tail, normal_tail

SIZE = 2000
RNG = np.random.default_rng(0)
A, B = np.exp(RNG.uniform(np.log(0.02), np.log(3e5), (2, SIZE)))
# Whole-number shapes end the fractions early, which their derivatives must survive.
A[::2], B[::3] = np.ceil(A[::2]), np.ceil(B[::3])
LEVELS = special.ndtr(RNG.uniform(-5, 4, SIZE))
GAMMA_X = special.gammaincinv(A, LEVELS)
BETA_X = np.clip(special.betaincinv(A, B, LEVELS), 1e-200, 1 - 1e-4)


def test_normal_tail_far_beyond_underflow():
    x = np.array([-883, -40, -35.01, -34.99, -3, 0, 1e-3, 12, 883])
    lower, upper = jax.jit(lambda x: normal_tail(x).logs())(x)
    np.testing.assert_allclose(lower, special.log_ndtr(x), rtol=1e-13)
    np.testing.assert_allclose(upper, special.log_ndtr(-x), rtol=1e-13)


@pytest.mark.parametrize(
    ("tail", "lower", "upper", "arguments"),
    [
        (gamma_tail, special.gammainc, special.gammaincc, (A, GAMMA_X)),
        (
            lambda a, b, x: beta_tail(a, b, x, 1 - x),
            special.betainc,
            special.betaincc,
            (A, B, BETA_X),
        ),
    ],
    ids=["gamma", "beta"],
)
def test_incomplete_functions_and_their_derivatives(tail, lower, upper, arguments):
    def total(arguments):
        return tail(*arguments).log_mass.sum(), tail(*arguments)

    slopes, result = jax.jit(jax.grad(total, has_aux=True))(arguments)

    def exact(*arguments):
        return np.where(result.is_lower, lower(*arguments), upper(*arguments))

    np.testing.assert_allclose(np.exp(result.log_mass), exact(*arguments), rtol=2e-8, atol=1e-290)
    kept = exact(*arguments) > 1e-250
    for index, slope in enumerate(slopes):
        up, down = (
            exact(*(x * (1 + step * (i == index)) for i, x in enumerate(arguments)))[kept]
            for step in (1e-7, -1e-7)
        )
        actual = np.asarray(slope * arguments[index])[kept]
        np.testing.assert_allclose(actual, np.log(up / down) / 2e-7, rtol=1e-4, atol=1e-6)


def test_beta_binomial_tail():
    n = RNG.choice([1.0, 2, 20, 700], 200)
    z, (a, b) = np.floor(RNG.uniform(0, n)), np.exp(RNG.uniform(-4, 7, (2, 200)))
    cdf = jax.jit(lambda *x: beta_binomial_tail(*x).cdf())(z, n, a, b)
    np.testing.assert_allclose(cdf, stats.betabinom.cdf(z, n, a, b), rtol=1e-9, atol=1e-290)
