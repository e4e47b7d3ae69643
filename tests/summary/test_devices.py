"""Sharded data and targets, in subprocesses since JAX fixes its devices when it starts."""

import socket
import subprocess
import sys

SCRIPT = """
import sys
import jax
import numpy as np

jax.config.update("jax_enable_x64", True)
if len(sys.argv) > 1:
    address, rank = sys.argv[1:]
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
else:
    jax.config.update("jax_num_cpu_devices", 2)

from jaxeb.families import NormalSample
from jaxeb.summary import passes, summarize

passes.HOST_ROWS = 100
rng = np.random.default_rng(0)
z, se = rng.standard_normal(1000), rng.uniform(1, 2, 1000)
mesh = jax.make_mesh((2,), ("rows",))
sharding = jax.NamedSharding(mesh, jax.P("rows"))
spread = jax.make_array_from_callback(z.shape, sharding, z.__getitem__)
for sharded, plain in [
    (NormalSample(z, np.append(np.inf, se[1:])), NormalSample(z[1:], se[1:])),
    (NormalSample(spread), NormalSample(z)),
]:
    tallies = summarize(sharded, mesh=mesh).tally, summarize(plain).tally
    for a, b in zip(*map(jax.tree.leaves, tallies)):
        np.testing.assert_allclose(a, b, rtol=1e-12, atol=1e-12)

import jaxeb as eb
from tests.methods.small import METHODS, PRIORS, mean_at, simulated

job = mean_at(np.linspace(3, -3, 21)), NormalSample(simulated()), PRIORS, METHODS["floc"]
sharded, plain = eb.confint(*job, mesh=mesh), eb.confint(*job)
assert not sharded.status.any()
np.testing.assert_allclose([sharded.lower, sharded.upper], [plain.lower, plain.upper], atol=1e-4)
"""


def run(*argument_lists):
    processes = [
        subprocess.Popen([sys.executable, "-c", SCRIPT, *arguments], stderr=subprocess.PIPE)
        for arguments in argument_lists
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=240)[1]
            assert process.returncode == 0, errors.decode()
    finally:
        for process in processes:
            process.kill()


def test_two_devices_match_one():
    run([])


def test_two_processes_match_one():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    run([address, "0"], [address, "1"])
