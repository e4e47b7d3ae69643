"""Intervals against those in print: Ignatiadis and Wager's, and Lord and Cressie's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxeb as eb
from jaxeb.kernels.critical import critical_value

CELLS = np.arange(5)
BAND = eb.DensityBand(-3, 3)
# The method, and the share of the authors' width by which an end may differ from theirs.
LOCALIZED = {
    "chi_squared": (eb.ChiSquared(CELLS), 0.01),
    "dkw": (eb.DKW(), 0.03),
    "density_band": (BAND, 0.08),
}


@pytest.fixture
def beside_authors(shared_table):
    def both(case, name, method, level=0.95):
        table = shared_table("reference/authors_intervals.csv")
        table = table[(table.case == case) & (table.method == name)]
        if case == "bichsel":
            data, priors = eb.examples.bichsel(), eb.DiscretePriors(np.linspace(0, 5, 501))
        else:
            data = eb.NormalSample(shared_table("data/prostate.csv").z)
            priors = eb.NormalLocationMixtures(np.linspace(-3, 3, 121), scale=0.25)
        analysis = eb.prepare(data, priors, method, level=level)
        for kind, rows in table.groupby("target"):
            at = type(data)(rows.z)
            is_mean = kind == "posterior_mean"
            ci = analysis.confint(
                eb.PosteriorMean(at) if is_mean else eb.PosteriorProbability(at, lower=0.0)
            )
            yield np.stack([ci.lower, ci.upper]), np.stack([rows.lower, rows.upper])

    return both


@pytest.mark.parametrize("name", LOCALIZED)
def test_f_localization_matches_the_authors(name, beside_authors):
    localization, share = LOCALIZED[name]
    case = "bichsel" if name == "chi_squared" else "prostate_locmix"
    for ours, theirs in beside_authors(case, name, eb.FLocalization(localization)):
        assert np.max(np.abs(ours - theirs) / np.diff(theirs, axis=0)) <= share


@pytest.mark.parametrize(
    ("case", "method"),
    [("bichsel", eb.AMARI(eb.ChiSquared(CELLS), bins=CELLS)), ("prostate_locmix", eb.AMARI(BAND))],
    ids=["bichsel", "prostate"],
)
def test_amari_is_close_to_the_authors_and_no_longer(case, method, beside_authors):
    # The authors do not count the pilot's error of 0.01.
    for ours, theirs in beside_authors(case, "amari", method, level=0.94):
        width = np.diff(theirs, axis=0)
        assert np.median(np.abs(ours - theirs) / width) <= 0.1
        assert np.mean(np.diff(ours, axis=0) / width) <= 1


def test_lord_and_cressie(shared_table):
    table = shared_table("reference/lord_cressie_1975.csv").dropna(subset="Lower1")
    ci = eb.confint(
        eb.PosteriorMean(eb.BinomialSample(table.x, 20)),
        eb.examples.lord_cressie(),
        eb.DiscretePriors(np.linspace(0, 1, 300)),
        eb.FLocalization(eb.ChiSquared(np.arange(20))),
    )
    assert_allclose([ci.lower, ci.upper], [table.Lower1, table.Upper1], atol=0.005)


def test_armstrong_and_kolesars_critical_values(shared_table):
    table = shared_table("reference/ak_2018_table1.csv").set_index("b")
    ours = critical_value(table.index.to_numpy()[:, None], table.columns.to_numpy(float))
    assert_allclose(ours, table, atol=5e-4, rtol=0)
