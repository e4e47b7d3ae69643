"""Each recipe runs as docs/recipes.md prints it, and gives what that page says."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from jaxeb.cli import main

PAGE = Path(__file__).parents[1] / "docs" / "recipes.md"


@pytest.fixture
def cook(tmp_path, monkeypatch, shared_path):
    """Run the recipe with this picture. It gives its table, or the names that it defined."""

    def run(name):
        (section,) = [s for s in PAGE.read_text().split("\n## ") if f"images/{name}.png" in s]
        language, code = re.search(r"```(\w+)\n(.*?)```", section, re.S).groups()
        table = re.search(r"\w+\.csv", code)[0]
        (tmp_path / table).symlink_to(shared_path(f"data/{table}"))
        monkeypatch.chdir(tmp_path)
        if language == "python":
            exec(code, found := {})
            pyplot.close("all")
        else:
            for line in code.replace("\\\n", "").splitlines():
                with pytest.raises(SystemExit, match=r"^0$"):
                    main(shlex.split(line)[1:])
            found = pd.read_csv(f"{name}.csv")
        assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (PAGE.parent / "images" / f"{name}.png").exists()
        return found

    return run


def test_what_to_ship(cook):
    tests = cook("ship")
    shipped = tests.query("svalue <= 0.05 and posterior_mean > 0")
    assert len(shipped) == 12
    assert list(shipped[["lift", "posterior_mean"]].mean()) == pytest.approx([1.2, 1.13], abs=0.01)
    wins = tests[tests.lift / tests.se > 1.96]
    worth = pd.read_csv("worth.csv").iloc[0]
    assert (worth.units, worth.mean_z) == pytest.approx((len(wins), wins.lift.mean()))
    assert (worth.lower, worth.estimate, worth.upper) == pytest.approx((0.9, 1.1, 1.4), abs=0.1)


def test_the_best_third(cook):
    zones = cook("zones")
    best = zones.nlargest(198, "prob_top")
    assert zones.prob_top.sum() == pytest.approx(198)
    assert best.prob_top.mean() == pytest.approx(0.82, abs=0.03)
    assert best.cz.isin(zones.nlargest(198, "theta25").cz).sum() == pytest.approx(125, abs=10)


def test_the_forecast(cook):
    batters = cook("forecast").query("AB2 > 0")
    errors = [
        np.average((guess - batters.H2 / batters.AB2) ** 2, weights=batters.AB2) ** 0.5
        for guess in (batters.posterior_mean, batters.H / batters.AB)
    ]
    assert errors == pytest.approx([0.039, 0.054], abs=0.001)


def test_the_winners_curse(cook):
    hits = cook("hits").dropna(subset="posterior_mean")
    excess = [
        np.mean(np.sign(hits.beta) * (guess - hits.beta_replicate) / hits.se_replicate)
        for guess in (hits.beta, hits.posterior_mean)
    ]
    assert len(hits) == 69
    assert excess == pytest.approx([0.44, 0], abs=0.1)


def test_the_gene_list(cook):
    genes = cook("genes")
    assert genes.listed.sum() == pytest.approx(2600, rel=0.05)
    assert genes.stat[genes.listed].abs().min() > genes.stat[~genes.listed].abs().max()


def test_power_replication_and_exaggeration(cook):
    found = cook("trials")
    said = {"power": (0.29, 0.36), "replication": (0.64, 0.73), "exaggeration": (1.03, 1.5)}
    for name, ends in said.items():
        first = found[name].to_frame().iloc[0]
        assert (first.lower, first.upper) == pytest.approx(ends, rel=0.08)
    # The mean power is the share of significant results.
    assert found["power"].estimate == pytest.approx(np.mean(found["data"].z > 1.96), abs=0.01)


def test_the_relativities(cook):
    rates = cook("rates").set_index(["z", "exposure"])
    one = rates.loc[1, 1]
    assert (one.lower, one.estimate, one.upper) == pytest.approx((1.2, 1.4, 1.7), abs=0.1)
    assert rates.lower[0, 0.25] > 1
