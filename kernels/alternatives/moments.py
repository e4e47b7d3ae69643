"""Functions of one unit whose means are f(z) and E[μ^m | z] f(z), with no model of the prior."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlog1py, xlogy
from jaxtyping import Array, ArrayLike, Float

Values = Float[Array, "..."]

_BANDWIDTHS = np.geomspace(0.25, 4.0, 48)
_STEP = 0.02
_FREQUENCIES = np.arange(_STEP / 2, 24, _STEP)
# The density at which the bandwidth balances bias and noise.
_TYPICAL_DENSITY = 0.1


def log_rising(z: ArrayLike, m: ArrayLike) -> Values:
    """log (z + m)! / z!."""
    return gammaln(jnp.add(z, m) + 1.0) - gammaln(z + 1.0)


def _log_choose(n: Values, k: Values) -> Values:
    possible = (k >= 0) & (k <= n)
    n, k = jnp.where(possible, n, 0), jnp.where(possible, k, 0)
    return jnp.where(possible, log_rising(n - k, k) - gammaln(k + 1.0), -jnp.inf)


def thinned(z: Values, count: Values, kept: Values) -> Values:
    """The chance that z of `count` events remain, if each does with probability `kept`."""
    lost = jnp.maximum(count - z, 0)
    return jnp.exp(_log_choose(count, z) + xlogy(z, kept) + xlog1py(lost, -kept))


def subsampled(z: Values, drawn: Values, successes: Values, trials: Values) -> Values:
    """The chance of z successes among `drawn` of a unit's trials; 0 if it has too few."""
    ways = _log_choose(successes, z) + _log_choose(trials - successes, drawn - z)
    return jnp.exp(ways - _log_choose(jnp.maximum(trials, drawn), drawn))


def regressed(z: Values, trials: Values, m: Values, size: int) -> Float[Array, " size"]:
    """q for which Σ q_j P(j of N | μ) is nearest in L² to P(z + m of N + m | μ); N + m < size.

    The rest is orthogonal to every polynomial density of degree N. Lowering the degree in L² is
    least squares on the Bernstein coefficients, which is well conditioned as the integrals are not.
    """
    index = jnp.arange(size, dtype=float)
    design = subsampled(index, trials, index[:, None], trials + m)
    gram = design.T @ design + jnp.diag(index > trials)
    return jax.scipy.linalg.solve(gram, (index == z + m) @ design, assume_a="pos")


def derivative_weights(z: Values, m: Values, most: int) -> Float[Array, " most+1"]:
    """The c with (d/dz + z)^m f = Σ c_k f^(k), for m ≤ most."""
    orders, weights = np.arange(most + 1), jnp.zeros(most + 1).at[0].set(1)
    for step in range(most):
        # c is the polynomial E (z + t + N(0, 1))^m in t, and z and t enter it alike.
        raised = z * weights + jnp.pad(weights[:-1], (1, 0)) + jnp.roll(orders * weights, -1)
        weights = jnp.where(step < m, raised, weights)
    return weights


def _passed(bandwidth: ArrayLike, terms: int) -> Float[Array, "... frequencies"]:
    """The Fourier transform of a Gaussian kernel with `terms` terms, whose order is twice that."""
    x = (jnp.asarray(bandwidth)[..., None] * _FREQUENCIES) ** 2 / 2
    return jnp.exp(-x) * sum(x**j / math.factorial(j) for j in range(terms))


def normal_bias(weights: Float[Array, " orders"], bandwidth: ArrayLike, terms: int) -> Values:
    """For every prior, a bound on the bias: f's transform is at most exp(−t²/2) in size."""
    symbol = jnp.abs(jnp.polyval(weights[::-1], 1j * _FREQUENCIES))
    lost = jnp.abs(1 - _passed(bandwidth, terms)) * np.exp(-(_FREQUENCIES**2) / 2)
    return lost @ symbol * _STEP / np.pi


def normal_bandwidth(n: Values, terms: int) -> Values:
    """The one at which bias + 2 se of f′ + f is least. It does not depend on the values."""
    energy = _passed(_BANDWIDTHS, terms) ** 2 @ (1 + _FREQUENCIES**2) * _STEP / np.pi
    bias = normal_bias(jnp.ones(2), _BANDWIDTHS, terms)
    return jnp.asarray(_BANDWIDTHS)[jnp.argmin(bias + 2 * jnp.sqrt(_TYPICAL_DENSITY * energy / n))]


def normal_kernel(
    weights: Float[Array, " orders"], x: Values, noise: Values, bandwidth: Values, terms: int
) -> Values:
    """Σ c_k K^(k)(x) at x = z − Z, smoothed further as if each `noise` ≤ 1 were 1."""
    corrections = jnp.stack([(-(bandwidth**2) / 2) ** j / math.factorial(j) for j in range(terms)])
    series = jnp.convolve(jnp.zeros(2 * terms - 1).at[::2].set(corrections), weights)
    precision = 1 / (bandwidth**2 + 1 - noise**2)
    # Clenshaw's sum over the derivatives of a normal density, where d₊ = −(x d + k d₋) precision.
    x = jnp.clip(x, -200, 200)
    total = later = jnp.zeros_like(x)
    for order in reversed(range(len(series))):
        total, later = series[order] - precision * (x * total + (order + 1) * later), total
    return total * jnp.exp(-precision * x**2 / 2) * jnp.sqrt(precision / (2 * np.pi))
