"""A network is trained through AMARI's lower bound, on simulated experiments."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import jaxeb as eb

PRIORS = eb.DiscretePriors(np.linspace(-4, 4, 25))
PAIRS = 4


def experiments(seed, n=1000):
    """The covariates and the outcomes of treated and control subjects."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2, n, PAIRS))
    y = 2.5 * np.tanh(x) + rng.normal(size=x.shape)
    y[0] += rng.normal(size=(n, 1))
    return x, y


def lower_bound(model, x, y):
    treated, control = y - jnp.vectorize(model)(x)
    differences = treated - control
    se = jnp.sqrt(differences.var(1, ddof=1).mean() / PAIRS)
    data = eb.NormalSample(differences.mean(1), se)
    return eb.confint(
        eb.PosteriorMean(eb.NormalSample(2.0, se)), data, PRIORS, tol=1e-7, rank=16
    ).lower


def test_a_covariate_adjustment_raises_the_bound_on_fresh_data():
    model = eqx.nn.MLP("scalar", "scalar", 8, 1, jnp.tanh, key=jax.random.key(0))
    weights, rest = eqx.partition(model, eqx.is_array)
    start, unravel = ravel_pytree(weights)
    bound = jax.jit(
        jax.value_and_grad(lambda w, *a: lower_bound(eqx.combine(unravel(w), rest), *a))
    )

    training, optimiser = experiments(0), optax.adam(0.05)
    weights, state = start, optimiser.init(start)
    for _ in range(30):
        change, state = optimiser.update(-bound(weights, *training)[1], state)
        weights += change

    # E[μ | z = 2] is 4/3 with the best adjustment, and about 0.7 with none.
    before, after = ([bound(w, *experiments(s))[0] for s in range(1, 6)] for w in (start, weights))
    assert np.min(np.subtract(after, before)) > 0.3
    assert 0.85 < np.mean(after) < 4 / 3

    # Kinks limit the step from above, and the solver's error from below.
    slopes = bound(start, *training)[1]
    for direction in slopes, *np.random.default_rng(0).normal(size=(3, start.size)):
        unit, steps = direction / np.linalg.norm(direction), np.array([3e-6, 1e-5, 3e-5, 1e-4])
        ends = [[bound(start + s * h * unit, *training)[0] for h in steps] for s in (-1, 1)]
        errors = np.diff(ends, axis=0)[0] / (2 * steps) - slopes @ unit
        assert np.abs(errors).min() < 1e-3 * np.linalg.norm(slopes)
