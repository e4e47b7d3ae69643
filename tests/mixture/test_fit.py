from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxeb.mixture.fit
from jaxeb.core.status import Status
from jaxeb.families import NormalSample, PoissonSample
from jaxeb.mixture.fit import npmle
from jaxeb.priors import DiscretePriors, NormalLocationMixtures, NormalScaleMixtures
from jaxeb.summary import summarize
from jaxeb.targets import PosteriorMean

GRID = np.linspace(-4, 4, 25)
PRIORS = NormalLocationMixtures(GRID, 0.3)
RATES = DiscretePriors(np.arange(501) / 100)
BICHSEL = np.array([103704, 14075, 1766, 255, 45, 6, 2])


def simulate(n, seed=0):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.5, 1.5, n)
    return rng.choice([-2.0, 0.0, 0.0, 2.5], n) + se * rng.normal(size=n), se


def exact_log_likelihood(weights, z, se):
    return np.log(stats.norm.pdf(z[:, None], GRID, np.hypot(se, 0.3)[:, None]) @ weights).sum()


def test_bichsel_claims():
    fit = npmle(PoissonSample(np.arange(7), counts=BICHSEL), RATES)
    marginal = stats.poisson.pmf(np.arange(7)[:, None], np.arange(501) / 100) @ fit.prior.weights
    assert fit.status == Status.OK and not fit.binned
    assert_allclose(fit.log_likelihood, BICHSEL @ np.log(marginal), rtol=1e-12)
    assert_allclose(4 * marginal[4] / marginal[3], 0.69, atol=0.01)
    assert f"{fit.log_likelihood:.4f}" in repr(fit) and "501 components" in repr(fit)


def test_raw_counts_are_tabulated_across_blocks(monkeypatch):
    monkeypatch.setattr("jaxeb.samples.distinct._BLOCK", 1000)
    rng = np.random.default_rng(0)
    exposure = rng.choice([0.5, 1.0, 2.0], 120_000)
    claims = rng.poisson(exposure * rng.gamma(2, 0.2, exposure.size))
    pairs, counts = np.unique([claims, exposure], axis=1, return_counts=True)
    fit = npmle(PoissonSample(claims, exposure), RATES)
    table = npmle(PoissonSample(*pairs, counts=counts), RATES)
    assert not fit.binned
    assert_allclose(fit.log_likelihood, table.log_likelihood, rtol=1e-12)


def test_all_counts_zero_give_a_point_mass_at_zero():
    fit = npmle(PoissonSample(np.zeros(10)), RATES)
    assert_allclose([fit.prior.weights[0], fit.log_likelihood], [1, 0], atol=1e-12)


def test_airway_matches_ashr(shared_table):
    genes = shared_table("data/deseq2_airway.csv")
    scales = shared_table("reference/ashr_airway_prior.csv")["sd"]
    fit = npmle(NormalSample(genes["log2FoldChange"], genes["lfcSE"]), NormalScaleMixtures(scales))
    assert fit.status == Status.OK
    assert_allclose(fit.log_likelihood, -13891.9786, atol=1e-3)


def test_an_observation_whose_likelihood_underflows():
    z, se = simulate(200)
    z[0] = 883
    fit = npmle(NormalSample(z, se), PRIORS)
    weights = np.asarray(fit.prior.weights)
    outlier = np.log(weights[-1]) + stats.norm.logpdf(883, 4, np.hypot(se[0], 0.3))
    assert fit.status == Status.OK
    assert_allclose(fit.log_likelihood, outlier + exact_log_likelihood(weights, z[1:], se[1:]))


def test_impossible_observations_are_named_by_their_original_rows():
    priors = DiscretePriors(np.zeros(501))
    with pytest.raises(ValueError, match=r"possible under some .*row 1 is 3, row 4 is 3\.$"):
        npmle(PoissonSample([0, 3, 0, 3, 3], counts=[1, 1, 1, 0, 1]), priors)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tol": -1}, "tol must"),
        ({"priors": GRID}, "priors must be a prior class"),
        ({"data": PoissonSample([0, 1])}, "cannot describe a PoissonSample"),
        ({"data": GRID}, "data must be a sample"),
        ({"data": iter([]), "binned": False}, "one sample"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        npmle(**{"data": NormalSample(GRID), "priors": PRIORS} | arguments)


def test_a_loose_fit_warns(monkeypatch):
    one_step = partial(jaxeb.mixture.model.mixture_weights, max_steps=1)
    monkeypatch.setattr(jaxeb.mixture.model, "mixture_weights", one_step)
    with pytest.warns(UserWarning, match="below the maximum"):
        fit = npmle(NormalSample(GRID), DiscretePriors([-9.0, -1.0, 0.0, 1.0]))
    assert fit.status == Status.LOOSE and fit.gap > 1e-6


def test_data_of_a_similar_size_is_not_traced_again(monkeypatch):
    npmle(NormalSample(*simulate(200)), PRIORS)
    traces = []
    monkeypatch.setattr(jaxeb.models, "log_marginal", lambda *arguments: traces.append(arguments))
    npmle(NormalSample(*simulate(231)), NormalLocationMixtures(GRID + 0.1, 0.2), tol=1e-3)
    npmle(NormalSample(np.arange(150) % 3), PRIORS)
    assert not traces


def test_a_binned_fit_of_new_data_is_not_traced_again(monkeypatch):
    npmle(NormalSample(*simulate(8000)), PRIORS, binned=True)
    monkeypatch.setattr(jaxeb.mixture.model, "mixture_weights", None)
    monkeypatch.setattr("jaxeb.summary.summary.noise_levels", None)
    assert npmle(NormalSample(*simulate(11_000, 1)), PRIORS, binned=True).status == Status.OK


def test_binned_fits_are_close_to_the_exact_one(monkeypatch):
    z, se = simulate(8000)
    exact = npmle(NormalSample(z, se), PRIORS)
    monkeypatch.setattr(jaxeb.mixture.fit, "_MOST_ENTRIES", 1000)
    chunks = (NormalSample(z[part], se[part]) for part in np.split(np.arange(8000), 2))
    for data in NormalSample(z, se), summarize(NormalSample(z, se)), chunks:
        fit = npmle(data, PRIORS)
        assert fit.binned and fit.status == Status.OK
        assert 0 <= exact.log_likelihood - exact_log_likelihood(fit.prior.weights, z, se) < 1
    with pytest.raises(ValueError, match="binned=False"):
        jax.eval_shape(jax.grad(lambda z: npmle(NormalSample(z, se), PRIORS).log_likelihood), z)


@pytest.mark.parametrize("spread", [0, 150])
def test_a_matrix_that_is_not_stored_gives_the_same_fit(monkeypatch, spread):
    # Widely spread units need more components than the sparse solver holds.
    z, se = simulate(3000)
    z += np.linspace(-spread, spread, 3000)
    data, priors = NormalSample(z, se), DiscretePriors(np.linspace(z.min(), z.max(), 100))
    stored = npmle(data, priors)
    monkeypatch.setattr(jaxeb.mixture.fit, "_MOST_ENTRIES", 1000)
    monkeypatch.setattr(jaxeb.mixture.fit, "_GUESS_ROWS", 256)
    monkeypatch.setattr("jaxeb.kernels.mixture.objective._STREAMED_SAMPLE", 4096)
    fit = npmle(data, priors, binned=False)
    assert fit.status == Status.OK and not fit.binned
    likelihood = stats.norm.pdf(z[:, None], priors.support, se[:, None])
    marginal = likelihood @ np.asarray(fit.prior.weights)
    assert float(fit.log_likelihood) == pytest.approx(np.log(marginal).sum(), abs=1e-7)
    assert 3000 * np.log((likelihood / marginal[:, None]).mean(0).max()) < 1.1e-6
    assert float(fit.log_likelihood) == pytest.approx(float(stored.log_likelihood), abs=2e-6)


def test_a_binned_fit_is_the_same_under_a_transform_and_has_a_derivative_in_the_noise():
    z, _ = simulate(2000)

    def log_likelihood(se, z):
        return npmle(NormalSample(z, se), PRIORS, binned=True).log_likelihood

    value, derivative = jax.jit(jax.value_and_grad(log_likelihood))(1.0, z)
    assert_allclose(value, log_likelihood(1.0, z), rtol=1e-10)
    expected = (log_likelihood(1 + 1e-5, z) - log_likelihood(1 - 1e-5, z)) / 2e-5
    assert_allclose(derivative, expected, rtol=1e-4)


def test_the_default_class_recovers_a_normal_prior():
    z = np.random.default_rng(0).normal(0, np.sqrt(2), 5000)
    fit = npmle(NormalSample(z))
    assert_allclose(PosteriorMean(NormalSample([-1.0, 1.5]))(fit.prior), [-0.5, 0.75], atol=0.08)


def outputs(z, se, counts, locations, scale):
    fit = npmle(NormalSample(z, se, counts=counts), NormalLocationMixtures(locations, scale))
    return jnp.stack([fit.log_likelihood, PosteriorMean(NormalSample(1.5))(fit.prior)]), fit.status


def test_reverse_derivatives_under_vmap_match_central_differences_and_isolate_failures():
    rng = np.random.default_rng(1)
    point = [*simulate(200), rng.uniform(0.5, 2, 200), GRID, np.array(0.3)]
    batch = [np.stack([value] * 3) for value in point]
    batch[1][0, 5], batch[4][2] = -1, np.nan
    derive = jax.jacrev(outputs, argnums=range(5), has_aux=True)
    jacobians, status = jax.jit(jax.vmap(derive))(*batch)
    assert status.tolist() == [Status.INVALID, Status.OK, Status.INVALID]

    for index, jacobian in enumerate(jacobians):
        direction = rng.normal(size=point[index].shape)
        up, down = (
            outputs(*point[:index], point[index] + step * direction, *point[index + 1 :])[0]
            for step in (1e-5, -1e-5)
        )
        derivative = np.tensordot(jacobian[1], direction, direction.ndim)
        assert_allclose(derivative, (up - down) / 2e-5, rtol=1e-3)


def test_forward_derivative_of_nested_vmaps_agrees_with_eager_calls():
    z, se = simulate(200)

    def values(shift, scale):
        return outputs(z + shift, se, None, GRID, scale)[0]

    def table(shifts):
        return jax.vmap(jax.vmap(values, (0, None)), (None, 0))(shifts, np.array([0.3, 0.5]))

    shifts = np.array([0.0, 0.2])
    found, derivative = jax.jit(lambda shifts: jax.jvp(table, [shifts], [np.ones(2)]))(shifts)
    assert_allclose(found[1, 1], values(0.2, 0.5), rtol=1e-9)
    expected = (values(0.2 + 1e-5, 0.5) - values(0.2 - 1e-5, 0.5)) / 2e-5
    assert_allclose(derivative[1, 1], expected, rtol=1e-3)


def test_optax_learns_how_far_two_laboratories_misstate_their_errors():
    rng = np.random.default_rng(0)
    laboratory, reported = rng.integers(3, size=2000), rng.uniform(0.3, 0.8, 2000)
    noise = np.array([1, 1.8, 0.7])[laboratory] * reported * rng.normal(size=2000)
    z = rng.choice([-2.0, 0.0, 0.0, 2.0], 2000) + noise
    optimiser = optax.adam(optax.cosine_decay_schedule(0.1, 60), b1=0.5)

    def loss(log_factors):
        se = reported * jnp.exp(jnp.append(0, log_factors))[laboratory]
        return -npmle(NormalSample(z, se), DiscretePriors(GRID)).log_likelihood

    @jax.jit
    def update(log_factors, state):
        change, state = optimiser.update(jax.grad(loss)(log_factors), state)
        return optax.apply_updates(log_factors, change), state

    log_factors = np.zeros(2)
    state = optimiser.init(log_factors)
    for _ in range(60):
        log_factors, state = update(log_factors, state)
    assert_allclose(np.exp(log_factors), [1.8, 0.7], rtol=0.1)
