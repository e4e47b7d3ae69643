"""Simulated t-tests, through the public functions and the commands."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxeb as eb
from jaxeb.cli import main
from jaxeb.families.moderation import moderated, with_variances
from jaxeb.families.variances import VariancePrior, fit_variances

N = 4000
PRIORS = eb.NormalScaleMixtures([0.0, 1.5, 3.0, 6.0])
LEVELS = np.array([0.25, 4.0])


def t_tests(seed):
    """80% of the effects are 0, and the true variances are of two kinds."""
    rng = np.random.default_rng(seed)
    mu, variance = (rng.random(N) < 0.2) * rng.normal(0, 3, N), rng.choice(LEVELS, N)
    se = np.sqrt(variance * rng.chisquare(4, N) / 4)
    return mu, eb.StudentSample(rng.normal(mu, np.sqrt(variance)), se, 4)


def true_mean(at, variances=LEVELS):
    v = variances[:, None]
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
    # With the prior of the variances taken as known, this draw misses at the third point.
    found = eb.confint(eb.PosteriorMean(at), DATA, priors)
    assert np.all((found.lower <= true_mean(at)) & (true_mean(at) <= found.upper))
    assert np.all(found.upper - found.lower < 1.5)


def test_nearby_priors_show_the_error_of_fitting_lognormal_variances():
    """The prior of μ is the true one, so all the error comes from that of the variances."""
    variances = np.exp(stats.norm.ppf((np.arange(N) + 0.5) / N))
    at = eb.StudentSample([2.0, 2.0, 3.0, 5.0], [0.5, 1.0, 1.0, 1.0], 4)
    target, prior = eb.PosteriorMean(at), PRIORS.with_weights([8, 0, 2, 0])
    misses, errors, rng = [], [], np.random.default_rng(0)
    for _ in range(30):
        se = np.sqrt(rng.choice(variances, N) * rng.chisquare(4, N) / 4)
        nearby = fit_variances([eb.StudentSample(0.0, se, 4)], for_intervals=True).nearby
        values = np.array(
            [target(with_variances(prior, each)) for each in map(VariancePrior, *nearby)]
        )
        misses.append(values[0] - true_mean(at, variances))
        errors.append(np.linalg.norm(values[::2] - values[1::2], axis=0))
    assert np.mean(np.abs(misses) < 1.96 * np.array(errors)) > 0.88
    ratios = np.linalg.norm(errors, axis=0) / np.linalg.norm(misses, axis=0)
    assert np.all((ratios > 0.7) & (ratios < 1.5))


def test_the_margin_stays_in_range_and_survives_saving_adding_and_jit(tmp_path):
    chances = eb.PosteriorProbability(eb.StudentSample([-3.0, 3.0, 9.0], 0.7, 4), lower=1.0)

    def ends(data, target=chances):
        found = eb.confint(
            target, data, eb.DiscretePriors([-4.0, 0.0, 4.0]), eb.FLocalization(), tol=1e-6
        )
        return jax.numpy.stack([found.lower, found.upper])

    data = eb.StudentSample(DATA.z[:200], DATA.se[:200], 4)
    summary = eb.summarize(data)
    wide, bare = ends(summary), ends(summary, moderated(chances, summary.variances))
    assert np.all((wide[0] <= bare[0]) & (bare[1] <= wide[1]) & (wide >= 0) & (wide <= 1))
    assert wide[1, 1] - wide[0, 1] > bare[1, 1] - bare[0, 1] + 0.01
    eb.save(tmp_path / "summary", summary)
    assert_allclose(ends(eb.load(tmp_path / "summary")), wide, atol=1e-6)
    assert_allclose(jax.jit(ends)(data), wide, atol=0.005)
    more = summary + eb.summarize(data, like=summary)
    assert_allclose(more.nearby_variances, summary.nearby_variances)


@pytest.mark.parametrize(
    "data",
    [
        eb.StudentSample(DATA.z, 1.0, 4),
        eb.StudentSample(DATA.z, DATA.se, np.inf),
        eb.KnownScaleStudentSample(DATA.z, DATA.se, 4),
    ],
    ids=["one se", "df=inf", "known scale"],
)
def test_known_standard_errors_get_no_margin(data):
    assert eb.summarize(data).nearby_variances is None


@pytest.mark.parametrize("units", [2, 3, 10])
def test_the_nearby_priors_of_a_few_units_are_laws(units):
    data = eb.StudentSample(0.0, np.geomspace(0.3, 3, units), 4)
    nearby = np.array(fit_variances([data], for_intervals=True).nearby)
    assert np.all(np.isfinite(nearby) & (nearby > 0))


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
