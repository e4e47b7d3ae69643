import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

import jaxeb as eb
from jaxeb.kernels.staging.compiling import known_options, quick_jit
from tests.methods import small


def test_it_works_eagerly_and_under_transforms_and_traces_once_for_each_shape():
    shapes = []

    def cube(x):
        shapes.append(x.shape)
        return (x**3).sum()

    quick, x = quick_jit(cube, heavy=lambda x: x.size > 1), np.array([1.0, 2.0])
    assert [quick(x), quick(2 * x), quick(x[1:])] == [9, 72, 8]
    assert jax.jit(lambda shift: quick(x) + shift)(1.0) == 10
    assert jax.grad(quick)(x).tolist() == [3, 12]
    assert shapes == [(2,), (1,)]


def test_static_arguments_choose_the_program():
    def head(x, count, doubled=False):
        return x[:count] * (1 + doubled)

    quick, x = quick_jit(head, static=("count", "doubled")), np.arange(1.0, 4.0)
    assert quick(x, 1).tolist() == [1]
    assert quick(x, count=2, doubled=True).tolist() == [2, 4]
    assert jax.vmap(lambda row: quick(row, 2))(x[None]).tolist() == [[1, 2]]


def test_threads_that_ask_at_once_compile_once():
    traces, start = [], threading.Barrier(4)

    @quick_jit
    def double(x):
        traces.append(x)
        time.sleep(0.05)
        return 2 * x

    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda x: (start.wait(), double(x))[1], [1.0, 2.0, 3.0, 4.0])
    assert [*found] == [2, 4, 6, 8] and len(traces) == 1


def test_a_callers_switch_to_run_without_jit_holds():
    with jax.disable_jit():
        assert quick_jit(lambda x: x if x > 0 else -x)(-2.0) == 2


def test_an_unknown_compiler_option_leaves_the_others():
    options = {"xla_no_such_option": True, "xla_backend_optimization_level": 1}
    assert known_options(options) == {"xla_backend_optimization_level": 1}


def test_optimised_code_gives_the_numbers_of_unoptimised_code():
    def numbers():
        z = np.linspace(-3, 3, 100)
        amari = small.analysis("amari").confint(small.mean_at(z))
        fit = eb.npmle(eb.NormalSample(small.simulated(6000)), small.PRIORS, binned=False)
        assert not amari.status.any() and not fit.status
        # A caller's own jit gets every optimisation.
        upper = jax.value_and_grad(lambda floc, z: floc.confint(small.mean_at(z)).upper, 1)
        end, slope = jax.jit(upper)(small.analysis("floc"), 1.0)
        return amari.lower, amari.upper, fit.prior.weights, end, slope

    assert jax.config.read("jax_disable_most_optimizations")
    unoptimised = numbers()
    jax.config.update("jax_disable_most_optimizations", False)
    try:
        optimised = numbers()
    finally:
        jax.config.update("jax_disable_most_optimizations", True)
    for found, expected in zip(optimised, unoptimised, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, equal_nan=False)
