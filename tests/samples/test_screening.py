"""Data that are not what their sample says. All but the shared tables are simulated."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import jaxeb as eb
from jaxeb.samples.screening import warn_of_misreading

RNG = np.random.default_rng(0)
N = 20_000
MU, SE, NOISE = RNG.normal(0, 3, N), RNG.lognormal(0, 0.5, N), RNG.normal(size=N)
Z, ESTIMATES = MU + NOISE, MU + SE * NOISE
EVENTS = RNG.poisson(RNG.gamma(2, 2, N))
TRIALS = RNG.integers(10, 40, N)
HITS = RNG.binomial(TRIALS, RNG.beta(2, 8, N))
PRIORS = eb.DiscretePriors(np.linspace(-12, 12, 25))


def kept(family, rule, *columns, n=1000):
    return family(*(column[rule][:n] for column in columns))


CUTS = {
    "genome-wide": (kept(eb.NormalSample, abs(Z) > 5.45, Z, n=200), "--selected-abs", 5.45, None),
    "small": (kept(eb.NormalSample, abs(Z) > 0.5, Z), "--selected-abs", 0.5, None),
    "positive": (kept(eb.NormalSample, Z > 1.645, Z), "--selected", 1.645, None),
    "negative": (kept(eb.NormalSample, Z < -3, Z), "--selected", None, -3),
    "no outliers": (kept(eb.NormalSample, abs(Z) < 2, Z), "--selected-abs", None, 2),
    "one se": (eb.NormalSample(Z[abs(Z) > 3] / 100, 0.01), "--selected-abs", 0.03, None),
    "ratio to se": (
        kept(eb.NormalSample, abs(ESTIMATES) > 4 * SE, ESTIMATES, SE),
        *("--selected-abs", 4, None),
    ),
    "estimate": (kept(eb.NormalSample, ESTIMATES > 2, ESTIMATES, SE), "--selected", 2, None),
    "favoured": (
        kept(eb.NormalSample, (abs(Z) > 1.96) | (np.arange(N) % 10 == 0), Z),
        *("--selected-abs", 1.96, None),
    ),
    "p-values": (
        kept(eb.FoldedNormalSample.from_p_values, abs(Z) > norm.isf(5e-4), 2 * norm.sf(abs(Z))),
        *("--selected-abs", 3.29, None),
    ),
    "no zeros": (eb.PoissonSample([1, 2, 3], counts=[900, 300, 100]), "--selected", 1, None),
    "five or more": (kept(eb.PoissonSample, EVENTS >= 5, EVENTS), "--selected", 5, None),
    "three at most": (kept(eb.PoissonSample, EVENTS <= 3, EVENTS), "--selected", None, 3),
    "successes": (kept(eb.BinomialSample, HITS >= 3, HITS, TRIALS), "--selected", 3, None),
    "sorted and long": (eb.NormalSample(np.repeat(np.sort(Z[Z > 2]), 20)), "--selected", 2, None),
}


@pytest.mark.parametrize("case", CUTS)
def test_a_cut_is_found_where_it_is(case):
    data, option, *ends = CUTS[case]
    with pytest.warns(UserWarning, match="look cut") as caught:
        warn_of_misreading(data)
    named, *found, by_se = re.search(
        r"(--\S+) (\S*):(\S*)( --standardized)?$", str(caught[0].message)
    ).groups()
    assert named == option and bool(by_se) == (case == "ratio to se")
    assert_allclose([float(end or "nan") for end in found], np.array(ends, float), rtol=0.03)


@pytest.mark.parametrize("entry", [eb.summarize, eb.shrink, lambda data: eb.npmle(data, PRIORS)])
def test_the_library_notices_a_cut_and_arrays_that_cross(entry):
    with pytest.warns(UserWarning, match="look cut"):
        entry(CUTS["genome-wide"][0])
    with pytest.raises(ValueError, match=r"z has shape \(300, 1\) and se has shape \(300,\)"):
        entry(eb.NormalSample(Z[:300, None], SE[:300]))


def test_a_frame_of_one_column_beside_a_column_gives_its_units():
    table = pd.DataFrame({"z": Z[:300], "se": SE[:300]})
    for sample in eb.NormalSample(table[["z"]], table.se), eb.NormalSample(table.z, table[["se"]]):
        assert_array_equal([sample.z, sample.se], table.T)
    assert eb.PosteriorMean(eb.NormalSample(Z[:3, None], SE[:2])).shape == (3, 2)
    assert eb.summarize(eb.NormalSample(Z[:300].reshape(100, 3), SE[:3])).n == 300


@pytest.mark.parametrize("n", [100, 1000, N])
def test_honest_data_get_no_warning(n):
    rng, noise, se = np.random.default_rng(n), NOISE[:n], SE[:n]
    signs = rng.choice([-1, 1], n)
    for data in [
        eb.NormalSample(noise),
        eb.NormalSample(6 + noise),
        eb.NormalSample(5 * signs + noise),
        eb.NormalSample(8 * signs + se * noise, se),
        eb.NormalSample(rng.uniform(5, 30, n) + noise),
        eb.NormalSample(3 + 0.1 * se * noise, 0.1 * se),
        eb.NormalSample(Z[:n].round()),
        eb.NormalSample(Z[:n].round(1)),
        eb.NormalSample(Z[:n] * (rng.random(n) < 0.7)),
        eb.FoldedNormalSample(abs(4 + noise)),
        eb.SelectedSample(CUTS["positive"][0], 1.645),
        eb.PoissonSample(rng.poisson(0.02, n)),
        eb.PoissonSample(rng.poisson(20, n)),
        eb.PoissonSample(rng.poisson(1e4 * se), se),
        eb.BinomialSample(rng.binomial(TRIALS[:n], 0.9), TRIALS[:n]),
    ]:
        assert warn_of_misreading(data) is None


def test_of_the_real_tables_only_the_selected_get_a_warning(shared_table):
    def read(name, family, *columns):
        table = shared_table(f"data/{name}.csv")
        return family(*(table[column] for column in columns))

    for case in [
        ("prostate", eb.NormalSample, "z"),
        ("deseq2_airway", eb.NormalSample, "log2FoldChange", "lfcSE"),
        ("cochrane_pairwise70_z", eb.NormalSample, "z"),
        ("cochrane_pairwise70_z", eb.NormalSample, "estimate", "se"),
        ("political_science_z", eb.NormalSample, "z"),
        ("ab_tests", eb.NormalSample, "lift", "se"),
        ("neighbourhoods", eb.NormalSample, "theta25", "se25"),
        ("gwas_bmi", eb.NormalSample, "beta", "se"),
        ("insurance_aus_auto", eb.PoissonSample, "ClaimNb", "Exposure"),
        ("surgery", eb.BinomialSample, "s", "n"),
        ("batting_2005", eb.BinomialSample, "H", "AB"),
    ]:
        warn_of_misreading(read(*case))
    with pytest.warns(UserWarning, match=r"family is folded.*--selected 1\.9"):
        warn_of_misreading(read("published_z_osc2015", eb.NormalSample, "z"))


@pytest.mark.parametrize(("size", "least"), [(0.01, 0), (0.1, 0), (0.3, 0), (0.03, 5.45)])
def test_ratios_with_the_se_of_their_logarithm_get_a_warning(size, least):
    logs, se = size * (MU / 2 + SE * NOISE), size * SE
    data = kept(eb.NormalSample, abs(logs) > least * se, np.exp(logs), se)
    with pytest.warns(UserWarning, match="odds, risk or hazard ratios"):
        warn_of_misreading(data)
    warn_of_misreading(eb.NormalSample(logs, se))


def test_a_stream_is_searched_as_a_whole():
    with pytest.warns(UserWarning, match=r"--selected-abs 3(\.0\d)?:"):
        eb.summarize(map(eb.NormalSample, np.array_split(Z[abs(Z) > 3], 50)))
    for z in Z, NOISE:
        assert eb.summarize(map(eb.NormalSample, np.array_split(np.sort(z), 5))).n == N
