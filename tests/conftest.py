import gc
import os
from pathlib import Path

import jax
import pandas as pd
import pytest

from jaxeb.kernels.staging.compiling import forget_programs

CHECKOUT = Path(__file__).resolve().parents[1]
SHARED = CHECKOUT.parent / "shared"

# Compiling is most of the suite's time, so it is done with less effort, and workers and
# subprocesses share what they compile.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
jax.config.update("jax_disable_most_optimizations", True)
CACHE = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(CHECKOUT / ".jax_cache"))
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
jax.config.update("jax_compilation_cache_dir", CACHE)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
# Tests patch jaxeb, which turns its own cache off anyway. Those of that cache give it a folder.
os.environ["JAXEB_CACHE_MB"] = "0"
os.environ["JAXEB_CACHE_DIR"] = CACHE
jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True)
def room_for_programs():
    """Linux allows a process 65,530 memory maps, and the suite's programs together take more."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        forget_programs()
        gc.collect()


@pytest.fixture(scope="session")
def shared_path():
    """The path of a third-party file beside the checkout, or a skip where it is absent."""

    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"../shared/{name} is not beside this checkout")
        return SHARED / name

    return find


@pytest.fixture(scope="session")
def shared_table(shared_path):
    return lambda name: pd.read_csv(shared_path(name))
