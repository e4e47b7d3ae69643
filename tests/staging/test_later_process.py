"""A second process finds every program of a default analysis on disk."""

import os
import subprocess
import sys

SCRIPT = """
import jax
events = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, fun_name="": events.append(fun_name) if "backend_compile" in event else None
)
jax.config.update("jax_enable_x64", True)
import numpy as np, jaxeb as eb, jaxeb.cli

data = eb.NormalSample(np.random.default_rng(0).normal(0, 1.5, 2000))
found = eb.confint(eb.PosteriorMean(eb.NormalSample(np.linspace(-3, 3, 9))), data)
print(found.lower.tolist(), found.upper.tolist())
try:
    jaxeb.cli.main(["intervals", "--example", "bichsel", "--method", "floc"])
finally:
    print("compiled:", *events)
"""


def test_a_later_process_compiles_nothing_and_prints_the_same(tmp_path):
    def run():
        settings = os.environ | {"JAXEB_CACHE_DIR": str(tmp_path), "JAXEB_CACHE_MB": "100"}
        command = [sys.executable, "-c", SCRIPT]
        done = subprocess.run(command, env=settings, cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().split("compiled:")

    (first, compiled), (later, compiled_again) = run(), run()
    assert first == later and compiled.split() and compiled_again.split() == []
