"""Arrays that are too large to fetch give the summary that the host gives, and stay put."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeb as eb
from jaxeb.kernels.staging.tuning import CPU, tuned_as
from jaxeb.samples import rows

N, FETCHED = 300_000, 1 << 17
RNG = np.random.default_rng(0)
SE = RNG.uniform(0.5, 2, N)
Z = np.append([np.nan, 883.0], RNG.normal(SE + RNG.normal(size=N), SE)[2:])


@pytest.fixture
def fetches(monkeypatch):
    """The sizes of JAX's arrays that NumPy is given."""
    sizes = []

    def watched(function):
        def call(*arguments, **options):
            sizes.extend(x.size for x in jax.tree.leaves(arguments) if isinstance(x, jax.Array))
            return function(*arguments, **options)

        return call

    for name in ("asarray", "array", "broadcast_to", "concatenate", "flatnonzero", "nditer"):
        monkeypatch.setattr(np, name, watched(getattr(np, name)))
    monkeypatch.setattr(rows, "_FEWEST_IN_A_BLOCK", 150_000)
    with tuned_as(CPU._replace(host_rows=FETCHED)):
        yield sizes


def observed(summary):
    table = np.array([summary.observed.z, summary.observed.noise, summary.observed.counts])
    return table[:, table[2] > 0]


@pytest.mark.parametrize("per_unit", [False, True])
def test_a_large_device_array_is_summarized_in_place(per_unit, fetches):
    summaries = []
    for place in (np.asarray, jnp.asarray):
        with pytest.warns(UserWarning, match="1 of 300,000 rows is missing"):
            summaries.append(eb.summarize(eb.NormalSample(place(Z), place(SE) if per_unit else 1)))
    assert 0 < max(fetches) <= FETCHED
    host, device = summaries
    for a, b in zip(*(jax.tree.leaves(each.tally) for each in summaries), strict=True):
        assert_allclose(a, b, rtol=1e-9, atol=1e-9)
    assert_allclose(observed(device), observed(host), atol=1e-9)
    assert observed(device)[0].max() == 883
    if per_unit:
        at = eb.NormalSample(0.0, np.array([0.6, 1.0, 1.8]))
        shifts = [each.population.dependence(at)[0] for each in summaries]
        assert_allclose(np.diff(shifts[1]), [0.4, 0.8], atol=0.03)
        assert_allclose(*shifts, atol=3e-3)


def test_bad_values_on_a_device_are_still_named(fetches):
    with pytest.raises(ValueError, match="row 1 is inf"):
        eb.NormalSample(jnp.where(Z == 883, np.inf, Z))


def test_traced_rows_are_condensed_as_known_ones_are():
    def summary(z, exposure):
        return eb.summarize(eb.PoissonSample(z, exposure))

    data = RNG.poisson(40 * SE[:2000]), np.round(SE[:2000], 1)
    assert_allclose(observed(jax.jit(summary)(*data)), observed(summary(*data)))


@pytest.mark.parametrize("given", ["se", "covariate"])
def test_a_large_device_array_is_shrunk_in_place(given, fetches):
    def shrunk(place):
        more = {"se": place(SE)} if given == "se" else {"covariates": place(SE)}
        with pytest.warns(UserWarning, match="1 of 300,000 rows is missing"):
            return eb.shrink(eb.NormalSample(place(Z), **more))

    device = shrunk(jnp.asarray)
    assert 0 < max(fetches) <= FETCHED and isinstance(device.svalue, jax.Array)
    assert float(device.posterior_mean[1]) == pytest.approx(883, abs=1)
    host = eb.shrink(jax.device_get(device.data), device.prior)
    assert_allclose(device.to_frame(), host.to_frame(), rtol=1e-6, atol=1e-9)
    assert device.log_likelihood == pytest.approx(host.log_likelihood)
    if given == "se":
        best = (SE**3 + Z) / (1 + SE**2)
        assert np.sqrt(np.mean((host.posterior_mean - best)[2:] ** 2)) < 0.02


@pytest.mark.parametrize("binned", [True, False])
def test_a_large_device_array_is_fitted_in_place(binned, fetches, monkeypatch):
    monkeypatch.setattr("jaxeb.mixture.fit._MOST_ENTRIES", 10**6)
    priors = eb.NormalLocationMixtures([0, 1, 2, 3, 883], 1)
    fit = eb.npmle(eb.NormalSample(jnp.asarray(Z[1:]), jnp.asarray(SE[1:])), priors, binned=binned)
    assert 0 < max(fetches) <= FETCHED and fit.status == eb.Status.OK
    assert float(fit.prior.weights[-1]) == pytest.approx(1 / N, rel=1e-3)
