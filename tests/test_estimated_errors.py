"""Simulated t-tests, through the public functions and the commands."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxeb as eb
from jaxeb.cli import main

N = 4000
PRIORS = eb.NormalScaleMixtures([0.0, 1.5, 3.0, 6.0])
LEVELS = np.array([0.25, 4.0])


def t_tests(seed):
    """80% of the effects are 0, and the true variances are of two kinds."""
    rng = np.random.default_rng(seed)
    mu, variance = (rng.random(N) < 0.2) * rng.normal(0, 3, N), rng.choice(LEVELS, N)
    se = np.sqrt(variance * rng.chisquare(4, N) / 4)
    return mu, eb.StudentSample(rng.normal(mu, np.sqrt(variance)), se, 4)


def true_mean(at):
    v = LEVELS[:, None]
    chance = stats.gamma.pdf(at.se**2, 2, scale=v / 2)
    null, slab = (w * chance * stats.norm.pdf(at.z, 0, np.sqrt(v + t)) for w, t in [(4, 0), (1, 9)])
    return (slab * at.z * 9 / (v + 9)).sum(0) / (null + slab).sum(0)


DATA = t_tests(0)[1]


def test_few_of_the_listed_signs_are_false():
    wrong = []
    for mu, data in map(t_tests, range(3)):
        found = eb.shrink(data, PRIORS)
        wrong += [*(np.sign(found.posterior_mean) != np.sign(mu))[found.svalue < 0.05]]
    assert len(wrong) > 500
    assert stats.binomtest(int(sum(wrong)), len(wrong), 0.05, "greater").pvalue > 0.05


def test_any_rows_are_scored_by_the_variances_of_the_fitted_data(tmp_path):
    found = eb.shrink(DATA, PRIORS)
    assert np.std(found.posterior_mean - true_mean(DATA)) < 0.05
    eb.save(tmp_path / "prior", found.prior)
    prior, one = eb.load(tmp_path / "prior"), eb.StudentSample(DATA.z[7], DATA.se[7], 4)
    assert_allclose(eb.shrink(one, prior).posterior_mean, found.posterior_mean[7], rtol=1e-6)
    assert_allclose(eb.PosteriorMean(one)(prior), found.posterior_mean[7], rtol=1e-6)


def test_intervals_hold_the_true_posterior_mean():
    at = eb.StudentSample([1.0, 3.0, 3.0, 5.0], [0.1, 0.3, 1.0, 2.0], 4)
    priors = eb.DiscretePriors(np.arange(-24, 25) / 2)
    # One draw must hold at all four points, so each has a higher level.
    found = eb.confint(eb.PosteriorMean(at), DATA, priors, level=0.99)
    assert np.all((found.lower <= true_mean(at)) & (true_mean(at) <= found.upper))
    assert np.all(found.upper - found.lower < 1.5)


def test_a_fit_under_jit_is_the_eager_one():
    def means(data):
        priors = eb.DiscretePriors([-3.0, 0.0, 3.0])
        return eb.PosteriorMean(data)(eb.npmle(data, priors).prior)

    data = eb.StudentSample(DATA.z[:200], DATA.se[:200], 4)
    assert_allclose(jax.jit(means)(data), means(data), atol=1e-5)


@pytest.mark.parametrize("df", [np.inf, np.full(100, np.inf), 1e15], ids=["inf", "each", "1e15"])
def test_a_vast_df_is_the_normal_model(df):
    z, se, prior = DATA.z[:100], DATA.se[:100], PRIORS.with_weights([8, 0, 2, 0])
    found = eb.shrink(eb.StudentSample(z, se, df), prior).to_frame()
    assert_allclose(found, eb.shrink(eb.NormalSample(z, se), prior).to_frame(), atol=1e-6)


def test_the_command_line_scores_one_new_row_as_it_did_among_all(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"b": DATA.z, "s": DATA.se})
    table.to_csv("all.csv", index=False)
    table[7:8].to_csv("one.csv", index=False)
    for file, options in ("all", "--priors scale=0,1.5,3,6 --save f"), ("one", "--load f"):
        line = f"shrink {file}.csv --value b --se s --df 4 --out {file}-out.csv {options}"
        with pytest.raises(SystemExit, match="0"):
            main(line.split())
    every, one = (pd.read_csv(f"{file}-out.csv").posterior_mean for file in ("all", "one"))
    assert np.std(every - true_mean(DATA)) < 0.05
    assert one[0] == pytest.approx(every[7], rel=1e-5)
