from pathlib import Path

import jax
import pandas as pd
import pytest

jax.config.update("jax_enable_x64", True)

SHARED = Path(__file__).resolve().parents[2] / "shared"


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
