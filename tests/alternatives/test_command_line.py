"""The minimum-distance prior on the command line."""

import numpy as np
import pandas as pd
import pytest

import jaxeb as eb
from jaxeb.cli import main


def run(*options):
    with pytest.raises(SystemExit) as stop:
        main(["intervals", "--example", "bichsel", "--at", "0,1,2,3", *options])
    return stop.value.code


def test_as_estimate_and_plug_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("--method", "ks", "--method", "amari,plug-in=ks", "--out", "out.csv") == 0
    fit = eb.minimum_distance(eb.examples.bichsel(), eb.DiscretePriors(np.arange(501) / 100))
    table, expected = pd.read_csv("out.csv"), eb.PosteriorMean(eb.PoissonSample(np.arange(4)))
    np.testing.assert_allclose(table.ks, expected(fit.prior))
    np.testing.assert_allclose(table.estimate, table.ks)


def test_unknown_plug_in(capsys):
    assert run("--method", "amari,plug-in=em") == 1
    assert "plug-in must be one of npmle, ks" in capsys.readouterr().err
