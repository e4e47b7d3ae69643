"""The notebooks are executed by `make notebooks`. Here are their stored form and their figures."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import jaxeb as eb

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_small_and_ran_cleanly_in_order(path):
    assert path.stat().st_size < 400_000
    code = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    for output in (output for cell in code for output in cell["outputs"]):
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
        text = "".join(output.get("text") or output["data"]["text/plain"])
        assert not re.search(r"(^|[\s'\"])/\w+/", text)


def test_bichsels_prior_density_matches_empirikos(shared_table):
    theirs = shared_table("reference/empirikos_gamma_class.csv").query("method == 'floc_chisq'")
    smooth = eb.GammaMixtures(2, 10 ** np.linspace(-2, 0, 201))
    method = eb.FLocalization(eb.ChiSquared(np.arange(5)))
    ours = eb.confint(eb.PriorDensity(theirs.mu), eb.examples.bichsel(), smooth, method)
    misses = np.abs(np.array([ours.lower, ours.upper]) - theirs[["lower", "upper"]].values.T)
    assert np.all(misses < 1e-4 * (theirs.upper - theirs.lower).values)
