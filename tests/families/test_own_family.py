"""The family that docs/models.md defines, outside the package."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxeb as eb
from jaxeb.cli.source import Source
from jaxeb.samples.registry import COMMANDS, SAVED

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
Z = np.random.default_rng(0).logistic(np.resize([-1.0, 2.0], 400), 0.5)


@pytest.fixture(scope="module")
def logistic():
    code = re.search(r"## Adding a family.*?```python\n(.*?)```", PAGE.read_text(), re.S)[1]
    names = {"eb": eb, "np": np, "jax": jax, "__name__": "own"}
    exec(code, names)
    yield names["LogisticSample"]
    del SAVED["LogisticSample"], COMMANDS["logistic"]


def test_a_saved_summary_has_the_familys_probabilities(logistic, tmp_path):
    eb.save(tmp_path / "own", eb.summarize(logistic(Z, 0.5)))
    summary = eb.load(tmp_path / "own")
    assert type(summary.template) is logistic
    cells = summary.cells(eb.DiscretePriors([-1.0, 2.0]))
    expected = stats.logistic.cdf(np.asarray(cells.cuts)[:, None], [-1, 2], 0.5)
    assert_allclose(np.cumsum(cells.probabilities[0], 0)[:-1], expected, atol=1e-12)
    support = eb.default_priors(summary).support
    assert support.min() < -1 and support.max() > 2


def test_the_command_line_reads_it(logistic, tmp_path):
    (tmp_path / "z.csv").write_text("z,s\n0.5,1\n1.5,2\n")
    given = {"file": tmp_path / "z.csv", "value": "z", "noise": {"se": "s"}, "family": "logistic"}
    data = Source(**dict.fromkeys(Source._fields) | Source._field_defaults | given).read().data
    assert type(data) is logistic
    assert_allclose(data.noise, [1, 2])


def test_a_name_is_neither_taken_over_nor_inherited(tmp_path):
    with pytest.raises(ValueError, match="'normal' belongs to NormalSample"):

        class Rival(eb.NormalSample):
            command_name = "normal"

    class Child(eb.NormalSample):
        pass

    with pytest.raises(ValueError, match="give it a saved_name"):
        eb.save(tmp_path / "child", eb.summarize(Child(Z)))
