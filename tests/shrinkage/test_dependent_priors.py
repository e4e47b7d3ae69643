import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import jaxeb as eb
from benchmarks import dependence
from jaxeb.samples.rows import take_rows


@pytest.fixture(scope="module")
def screen():
    """Sparse effects, whose size goes with se, their mean with x, and their share with group."""
    rng = np.random.default_rng(0)
    se, x, group = (
        np.exp(rng.uniform(-1, 1, 2000)),
        rng.normal(size=2000),
        rng.choice([*"ab"], 2000),
    )
    mu = (rng.random(2000) < np.where(group == "a", 0.1, 0.6)) * rng.normal(2 * x, 3 * se)
    data = eb.NormalSample(rng.normal(mu, se), se, covariates={"x": x, "group": group})
    return data, eb.shrink(data)


@pytest.mark.parametrize(
    "name",
    [
        "t₅: scale se",
        "sparse: null odds se²",
        "t₅: mean sin 2x",
        "poisson, normal: mean 0.7 log noise",
        "binomial, t₅: scale noise^−0.5",
    ],
)
def test_strong_dependence_is_learnt_nearly_as_the_oracle_knows_it(name):
    found = dependence.study(dependence.CASES[name], 3_000, runs=1)
    assert found.squared_error < 1.04 < 1.07 < found.independent
    assert found.coverage.min() > 0.9
    assert not found.false_signs > 0.06


def test_each_part_of_the_dependence_is_named(screen):
    assert "location on x; scale on se; share of zeros on group" in screen[1].describe()


def test_a_feature_of_a_prior_that_differs_by_unit_is_their_average():
    rng = np.random.default_rng(0)
    group = rng.random(4000) < 0.5
    mu = rng.normal(np.where(group, 2, -1), np.where(group, 0.5, 1.5))
    data = eb.NormalSample(rng.normal(mu), covariates={"group": np.where(group, "a", "b")})
    shares = eb.PriorProbability(lower=np.array([-2.0, 0.0]))(eb.shrink(data).prior)
    np.testing.assert_allclose(shares, [(mu >= -2).mean(), (mu >= 0).mean()], atol=0.03)


def test_targets_on_the_prior_agree_with_the_columns(screen):
    data, found = screen
    rows = take_rows(data, slice(40))
    assert_allclose(eb.LocalFalseSignRate(rows)(found.prior), found.lfsr[:40], rtol=1e-8)

    def mean(z):
        return eb.PosteriorMean(rows.replace(z=z))(found.prior)

    # Tweedie's formula: the slope of the mean is the variance over se².
    means, slopes = jax.jit(lambda z: jax.jvp(mean, (z,), (np.ones(40),)))(rows.z)
    assert_allclose(means, found.posterior_mean[:40], atol=1e-10)
    assert_allclose(slopes * rows.se**2, found.posterior_sd[:40] ** 2, rtol=1e-8)


def test_a_saved_fit_scores_new_rows(screen, tmp_path):
    data, found = screen
    eb.save(tmp_path / "fit.jaxeb", found.prior)
    prior = eb.load(tmp_path / "fit.jaxeb")
    pd.testing.assert_frame_equal(eb.shrink(data, prior).to_frame(), found.to_frame())
    # With no information, a row's posterior is its prior.
    new = eb.NormalSample(0, np.inf, covariates={"group": "b", "x": [-1, 1, np.nan]})
    means = eb.shrink(new, prior).posterior_mean
    assert means[1] - means[0] == pytest.approx(0.6 * 4, rel=0.2)
    assert means[2] == pytest.approx(means[:2].mean(), abs=0.1)
    with pytest.raises(ValueError, match="lack: 'x' and 'group'"):
        eb.shrink(eb.NormalSample(1.0), prior)


def test_student_rows_of_a_huge_df_are_scored_as_normal_ones(screen):
    data, found = screen
    rows = take_rows(data, slice(20))
    rows = eb.KnownScaleStudentSample(rows.z, rows.se, 1e7, covariates=rows.covariates)
    columns = eb.shrink(rows, found.prior).to_frame().drop(columns=["svalue", "qvalue"])
    assert_allclose(columns, found.to_frame().drop(columns=["svalue", "qvalue"])[:20], atol=1e-4)


def test_an_unseen_label_gets_a_prior_that_spans_the_known_ones():
    rng = np.random.default_rng(0)
    group = rng.integers(0, 30, 1500)
    rates = np.exp(stats.norm.ppf((np.arange(30) + 0.5) / 30))
    data = eb.PoissonSample(rng.poisson(3 * rates[group]), 3, covariates=group.astype(str))
    with pytest.warns(UserWarning, match="no effect for 'new'"):
        found = eb.shrink(
            eb.PoissonSample(0, 1e-6, covariates=["25", "new"]), eb.shrink(data).prior
        )
    assert found.credible_lower[0] < rates[25] < found.credible_upper[0] < 2 * rates[25]
    assert np.mean((found.credible_lower[1] < rates) & (rates < found.credible_upper[1])) > 0.8


def test_batting_averages_predict_the_second_half(shared_table):
    batters = shared_table("data/batting_2005.csv")
    later = batters[batters.AB2 > 10]

    def error(means):
        angles = np.arcsin(np.sqrt([(later.H2 + 0.25) / (later.AB2 + 0.5), means]))
        return np.sum((angles[0] - angles[1]) ** 2 - 0.25 / later.AB2)

    for covariates, most in [(None, 0.3), (batters.pitcher, 0.19)]:
        found = eb.shrink(eb.BinomialSample(batters.H, batters.AB, covariates=covariates))
        assert error(found.posterior_mean[later.index]) < most * error(later.H / later.AB)


def test_genes_with_hardly_a_read_keep_wide_intervals(shared_table):
    genes = shared_table("data/deseq2_airway.csv")
    found = eb.shrink(eb.NormalSample(genes.log2FoldChange, genes.lfcSE))
    assert np.min((found.credible_upper - found.credible_lower)[genes.lfcSE > 2]) > 0.3
    # ashr's, for one prior, is −13,892.
    assert found.log_likelihood > -13_400


def test_the_plot_follows_the_prior(screen):
    data, found = screen
    ax = eb.plot_dependence(data, found, "x", Figure().subplots())
    x, mean = ax.lines[0].get_data()
    group = np.where(np.mean(data.covariates.columns[1]) > 0.5, "b", "a")
    assert np.polyfit(x, mean, 1)[0] == pytest.approx(1.2 if group == "b" else 0.2, rel=0.3)
    ax = eb.plot_dependence(data, found, "group", Figure().subplots())
    assert ax.patches[1].get_height() > 2 * ax.patches[0].get_height()
    with pytest.raises(ValueError, match="along must be one of 'se', 'x', 'group'"):
        eb.plot_dependence(data, found, "y")


def test_one_prior_is_had_by_asking(screen):
    data = take_rows(screen[0], slice(300)).replace(noise=1.0)
    with pytest.warns(UserWarning, match="does not depend on covariates"):
        found = eb.shrink(data, eb.default_priors(data, independent=True))
    assert found.dependence is None
    assert_allclose(found.to_frame(), eb.shrink(data.replace(covariates=None)).to_frame())


def test_the_npmle_of_the_default_class_scores_each_row_under_its_own_prior(screen):
    data = take_rows(screen[0], slice(300))
    data = data.replace(z=data.z + 3 * data.covariates.columns[0])
    fit = eb.npmle(data, eb.default_priors(data))
    found, (shift, scale) = eb.shrink(data, fit), fit.prior.priors.population.dependence(data)
    mu = shift[:, None] + scale[:, None] * np.asarray(fit.prior.priors.components().mean())
    masses = stats.norm.pdf(data.z[:, None], mu, data.se[:, None]) * np.asarray(fit.prior.weights)
    assert_allclose(found.posterior_mean, np.average(mu, 1, masses), atol=1e-8)
    assert found.log_likelihood == pytest.approx(np.log(masses.sum(1)).sum())
    x, mean = eb.plot_dependence(data, fit, "x", Figure().subplots()).lines[0].get_data()
    assert np.polyfit(x, mean, 1)[0] == pytest.approx(3, abs=0.4)
