"""Intervals under `jit`, `vmap` and `grad`, against eager calls and central differences."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeb as eb
from tests.methods import small
from tests.methods.small import METHODS, PRIORS, SUPPORT, analysis, mean_at

Z = np.array([-1.0, 0.5, 2.0])
VALUES, COUNTS = np.unique(np.round(small.simulated() * 4) / 4 + 0.01, return_counts=True)
DIRECTION = np.random.default_rng(0).normal(size=COUNTS.size) * np.sqrt(COUNTS)
each_method = pytest.mark.parametrize("method", METHODS)


def ends_of(ci):
    return jnp.stack([ci.lower, ci.upper], axis=-1)


def moved(method, by, tol=1e-7):
    """The analysis, with its counts, noise, class and level each moved by an entry of `by`."""
    data = eb.NormalSample(VALUES, 1 + by[0], counts=COUNTS + by[1] * DIRECTION)
    priors = eb.NormalLocationMixtures(SUPPORT * (1 + by[2]), scale=0.3 + by[3])
    level = (0.95 if method == "floc" else 0.94) + by[4] / 10
    return eb.prepare(data, priors, METHODS[method], level=level, tol=tol, rank=12)


def central_differences(function, count, step=1e-4):
    columns = [
        (function(step * unit) - function(-step * unit)) / (2 * step) for unit in np.eye(count)
    ]
    return np.stack(columns, axis=-1)


def assert_close_by_argument(derivatives, differences):
    scale = np.abs(differences).reshape(-1, differences.shape[-1]).max(0)
    assert scale.min() > 0
    assert_allclose(derivatives / scale, differences / scale, atol=1e-3)


@each_method
def test_derivatives_of_the_ends_match_central_differences(method):
    def ends(by):
        return ends_of(moved(method, by).confint(mean_at(Z + by[5])))

    mode = jax.jacfwd if method == "floc" else jax.jacrev
    assert_close_by_argument(jax.jit(mode(ends))(np.zeros(6)), central_differences(ends, 6))


@each_method
def test_slopes_in_a_long_batch_match_differences_of_exact_solves(method):
    exact = eb.prepare(eb.NormalSample(small.simulated()), PRIORS, METHODS[method], tol=1e-8)

    def ends(shift, prepared=exact):
        return ends_of(prepared.confint(mean_at(np.linspace(-3, 3, 128) + shift)))

    # A kink within the step, or rounding, spoils a difference. Two steps then disagree.
    fine, coarse = ((ends(step) - ends(-step)) / (2 * step) for step in (1e-5, 1e-4))
    is_known = np.abs(fine / coarse - 1) < 0.002
    slopes = jax.jacfwd(jax.jit(ends))(0.0, analysis(method))
    assert is_known.mean() > 0.9
    assert np.mean(np.abs(slopes / fine - 1)[is_known] < 0.005) >= 0.99


def test_derivatives_of_the_modulus_match_central_differences():
    def omega(by):
        target = eb.MarginalDensity(eb.NormalSample(Z + by[0]))
        return analysis("amari").modulus(target, 1.5 + by[1]).omega

    derivatives = jax.jit(jax.jacfwd(omega))(np.zeros(2))
    assert_close_by_argument(derivatives, central_differences(omega, 2))


def test_gradients_are_finite_at_degenerate_points_and_a_bad_member_spoils_no_other():
    def upper(z):
        ci = analysis("amari").confint(eb.PosteriorProbability(eb.NormalSample(z), lower=0.0))
        return ci.upper, ci.status

    z = np.array([0.0, 0.0, 12.0, -30.0, np.nan, 1.0])
    (ends, status), slopes = jax.jit(jax.vmap(jax.value_and_grad(upper, has_aux=True)))(z)
    good = ~np.isnan(z)
    assert np.array_equal(status == eb.Status.INVALID, ~good)
    assert np.isfinite(slopes[good]).all()
    assert_allclose(ends[good], upper(z[good])[0], atol=1e-3)


@each_method
def test_vmap_over_data_sets_and_levels_matches_eager_calls(method):
    def ends(z, level):
        ci = eb.confint(mean_at(Z), eb.NormalSample(z), PRIORS, METHODS[method], level=level)
        return ends_of(ci), ci.status

    rejected, broken = np.zeros(500), np.append(np.nan, np.ones(499))
    data = np.stack([small.simulated(500, 1), rejected, broken, small.simulated(500, 2)])
    levels = np.array([0.9, 0.95, 1.5])
    found, status = jax.jit(jax.vmap(jax.vmap(ends, (None, 0)), (0, None)))(data, levels)
    ok, empty, invalid = eb.Status.OK, eb.Status.EMPTY, eb.Status.INVALID
    expected = [[ok, ok, invalid], [empty, empty, invalid], [invalid] * 3, [ok, ok, invalid]]
    assert np.array_equal(status, np.repeat(np.array(expected)[..., None], Z.size, axis=2))
    assert np.array_equal(np.isnan(found).any(-1), status >= empty)
    for row, column in [(0, 0), (3, 1)]:
        assert_allclose(found[row, column], ends(data[row], levels[column])[0], atol=1e-3)


@each_method
def test_new_data_of_a_similar_size_is_not_traced_again(method):
    def run(n, count):
        data = eb.NormalSample(small.simulated(n, n))
        eb.confint(mean_at(np.linspace(-2, 2, count)), data, PRIORS, METHODS[method])

    traces = []

    def listener(event, *_, **__):
        traces.extend([event] * event.endswith("jaxpr_trace_duration"))

    run(1900, 9)
    jax.monitoring.register_event_duration_secs_listener(listener)
    run(1950, 11)
    repeated = len(traces)
    jax.jit(lambda x: x)(1.0)
    jax.monitoring.unregister_event_duration_listener(listener)
    assert (repeated, len(traces)) == (0, 1)


def test_derivatives_that_would_be_partial_are_refused():
    def lower(z):
        method = eb.FLocalization(eb.DKW([0.0]))
        return eb.confint(mean_at(1.0), eb.NormalSample(z), PRIORS, method).lower

    with pytest.raises(ValueError, match="observations"):
        jax.eval_shape(jax.grad(lower), small.simulated())
    with pytest.raises(ValueError, match="worst-case priors"):
        jax.eval_shape(jax.jacfwd(lambda at: analysis("floc").extremes(mean_at(at))), 1.0)
    with pytest.raises(ValueError, match="first derivatives only"):
        jax.eval_shape(jax.hessian(lambda at: analysis("floc").confint(mean_at(at)).lower), 1.0)


def test_neither_a_vmap_over_thousands_of_z_nor_two_solves_at_once_hang():
    script = """
import jax, numpy as np
jax.config.update("jax_enable_x64", True)
from tests.methods.small import analysis, mean_at
def upper(z, prepared=analysis("amari")):
    return prepared.confint(mean_at(z)).upper
z = np.random.default_rng(0).uniform(-3, 3, 4000)
np.testing.assert_allclose(jax.vmap(upper)(z)[:50], upper(z[:50]), atol=5e-3)

# Two solves at once, whose factorizations are large enough for LAPACK to want threads.
import jaxeb as eb
from concurrent.futures import ThreadPoolExecutor
wide = eb.DiscretePriors(np.linspace(-12, 12, 60))
rng = np.random.default_rng(0)
data = eb.NormalSample(rng.normal(rng.uniform(-11, 11, 10**5), 0.7), 0.7)
large = eb.prepare(data, wide, eb.FLocalization())
assert large.engine.region.left.shape[1] >= 40
solve = lambda shift: upper(z[:60] + shift, large)
first, again = solve(0.0), list(ThreadPoolExecutor(4).map(solve, np.zeros(4)))
np.testing.assert_allclose(again, [first] * 4)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=240)
