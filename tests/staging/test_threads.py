import os
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg  # noqa: F401
import threadpoolctl

from jaxeb.kernels.staging import batching
from jaxeb.kernels.staging.threads import one_blas_thread, workers

TWO_DEVICES = """
import jax
jax.config.update("jax_num_cpu_devices", 2)
from jaxeb.kernels.staging import threads
from jaxeb.kernels.staging.rows import eagerly
from jaxeb.kernels.staging.compiling import quick_jit

threads.cores = lambda: 2
double, (first, second) = quick_jit(lambda x: 2 * x), jax.devices()

def devices():
    return {found.device for found in threads.in_parallel(double, [1.0, 2.0, 3.0])}

assert devices() == {first}
with jax.default_device(second):
    assert devices() == {second}
    assert double(jax.device_put(1.0, first)).device == first
with eagerly(jax.device_put(1.0, second)):
    assert devices() == {second}
"""


def test_work_goes_to_the_callers_device_or_to_that_of_its_arrays():
    subprocess.run([sys.executable, "-c", TWO_DEVICES], check=True)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_there_are_no_more_workers_than_allowed_cores():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert workers() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_overlapping_threads_leave_blas_as_they_found_it():
    def blas_threads():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        }

    entered, leave = threading.Event(), threading.Event()

    def other():
        with one_blas_thread():
            entered.set()
            leave.wait()

    with threadpoolctl.threadpool_limits(2, "blas"):
        before, thread = blas_threads(), threading.Thread(target=other)
        with one_blas_thread():
            thread.start()
            entered.wait()
            during = min(blas_threads())
        leave.set()
        thread.join()
        assert (during, blas_threads()) == (1, before)


def test_cpu_work_is_guarded_where_the_default_device_is_an_accelerator(monkeypatch):
    monkeypatch.setattr(batching, "on_cpu", lambda: False)

    def factor(matrix):
        return batching.unthreaded(jnp.linalg.cholesky, 100_000, matrix[None])[0]

    matrices = np.arange(1.0, 7.0)[:, None, None] * np.eye(3)
    np.testing.assert_allclose(jax.jit(jax.vmap(factor))(matrices), np.sqrt(matrices))
    traced = jax.jit(jax.vmap(factor)).trace(matrices)
    # Only the CPU's program loops over small batches.
    assert "while" in traced.lower(lowering_platforms=("cpu",)).as_text()
    assert "while" not in traced.lower(lowering_platforms=("tpu",)).as_text()
