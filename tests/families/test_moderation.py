"""Estimated standard errors: the prior of the variances, and the noise that it leaves."""

import gzip
import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import jaxeb as eb
from jaxeb.cli.saved import typical_rows
from jaxeb.families import KnownScaleStudentSample
from jaxeb.families.moderation import moderated, variances_for
from jaxeb.families.student import t_laws
from jaxeb.families.variances import VariancePrior
from jaxeb.kernels.special import student_log_density, student_tail
from jaxeb.models import log_marginal
from jaxeb.storage import archive
from jaxeb.summary import t_laws as grouping

POINTS = eb.DiscretePriors([-1.0, 0.0, 2.5])
TWO_KINDS = VariancePrior(np.array([0.7, 0.3]), np.array([30.0, 5.0]), np.array([0.5, 2.0]))


def t_tests(variances, df, seed=0):
    rng = np.random.default_rng(seed)
    se = np.sqrt(variances * rng.chisquare(df, variances.size) / df)
    return eb.StudentSample(rng.normal(0, np.sqrt(variances)), se, df)


BIMODAL = t_tests(np.resize([0.25, 4.0], 2000), 4)


@pytest.mark.parametrize("df", [4, np.resize([2.0, 5, 12], 3000)], ids=["one df", "many"])
def test_one_inverse_chi_squared_law_gives_the_formulas_of_limma(df):
    data = t_tests(3 * 6 / np.random.default_rng(1).chisquare(6, 3000), df)
    e = np.log(data.se**2) - special.digamma(df / 2) + np.log(df / 2)
    excess = e.var(ddof=1) - np.mean(special.polygamma(1, df / 2))
    prior_df = 2 * optimize.brentq(lambda a: special.polygamma(1, a) - excess, 0.1, 100)
    prior_variance = np.exp(e.mean() + special.digamma(prior_df / 2) - np.log(prior_df / 2))
    rows = moderated(data, variances_for(data))
    assert_allclose(rows.df, df + prior_df, rtol=1e-3)
    squeezed = (prior_df * prior_variance + df * data.se**2) / (prior_df + df)
    assert_allclose(rows.se**2, squeezed, rtol=1e-3)


def test_the_moderated_likelihood_integrates_the_variance_out():
    data = eb.StudentSample([0.3, -4.0, 1.0, 9.0], [0.8, 0.2, 1e-6, 3.0], [4, 2, 3, 40])
    v = np.geomspace(1e-4, 1e6, 4001)[:, None]
    weights, df, scales = TWO_KINDS
    posterior = v * (stats.invgamma.pdf(v, df / 2, scale=df * scales**2 / 2) @ weights)[:, None]
    posterior = posterior * stats.gamma.pdf(data.se**2, data.df / 2, scale=2 * v / data.df)
    expected = [np.average(stats.norm.pdf(data.z, 0, np.sqrt(v + t)), 0, posterior) for t in (0, 4)]
    rows = moderated(data.replace(noise=[0.8, 0.2, 0, 3.0]), TWO_KINDS)
    assert_allclose(np.exp(log_marginal(rows, eb.NormalScaleMixtures([0, 2]))).T, expected, 1e-8)
    assert_allclose(np.exp(log_marginal(rows, POINTS))[:, 1], expected[0], 1e-8)


@pytest.mark.parametrize("kind", ["equal", "lognormal", "bimodal", "outliers", "few"])
def test_null_p_values_are_uniform_even_where_the_se_came_out_small(kind):
    rng, p = np.random.default_rng(2), []
    for seed in range(300 if kind == "few" else 1):
        variances = {
            "equal": np.ones(40_000),
            "lognormal": rng.lognormal(size=40_000),
            "bimodal": np.resize([0.25, 4.0], 40_000),
            "outliers": np.resize([1.0] * 9 + [25.0], 40_000),
            "few": rng.lognormal(size=4),
        }[kind]
        data = t_tests(variances, 4, seed)
        rows = moderated(data, variances_for(data))
        each = sum(w * 2 * stats.t.sf(abs(data.z) / se, df) for w, se, df in t_laws(rows))
        p += [*each[data.se <= np.quantile(data.se, 0.25)]]
    assert stats.binomtest(int(np.sum(np.array(p) < 0.05)), len(p), 0.05).pvalue > 0.001


@pytest.mark.parametrize(
    "se", [1.0, [1.0] * 200, np.linspace(0.9, 1.1, 200), [0.5] + [np.nan] * 199]
)
def test_standard_errors_that_are_not_separate_estimates_are_taken_as_known(se):
    data = eb.StudentSample(np.zeros(200), se, 4)
    rows = moderated(data, variances_for(data))
    assert_array_equal(rows.se, data.se)
    assert (rows.df, rows.parts) == (4, ())


def test_counts_repeat_rows_and_awkward_rows_stay_out_of_the_prior():
    z, se = BIMODAL.z, BIMODAL.se
    twice = variances_for(eb.StudentSample(np.tile(z, 2), np.tile(se, 2), 4))
    data = eb.StudentSample(
        [*z, np.nan, 1, 1, 1, 1, 1],
        [*se, 50, np.nan, np.inf, 50, 0, 0],
        [4] * 2003 + [np.inf, np.inf, 4],
        counts=2,
    )
    assert_allclose(variances_for(data), twice, rtol=1e-3)
    rows = moderated(data, twice)
    assert_allclose(rows.se[-5:], [np.nan, np.inf, 50, 0, 0.5], rtol=0.1)


@pytest.mark.parametrize("df", [0.3, 39, 41, 1e3, 1e6, 1e9, 1e12, 1e15, 1e100, np.inf])
def test_every_df_is_accurate(df):
    x, small = np.array([-9.0, -1.8, -1.7, -1e-3, -1e-7]), df < 1e9
    # Beyond 1e9 the first correction to the normal law is exact to 1e-12.
    density = stats.norm.pdf(x) * (1 + (x**4 - 2 * x**2 - 1) / (4 * df))
    below = stats.norm.cdf(x) - stats.norm.pdf(x) * (x**3 + x) / (4 * df)
    found = jax.jit(_student)(float(df), x)
    assert_allclose(found[0], stats.t.pdf(x, df) if small else density, rtol=1e-9)
    assert_allclose(found[1], special.stdtr(df, x) if small else below, rtol=1e-9)
    if df >= 1e12:
        rows = KnownScaleStudentSample(x, 1, df)
        slab = log_marginal(rows, eb.NormalScaleMixtures([2.0]))[:, 0]
        assert_allclose(slab, stats.norm.logpdf(x, 0, 5**0.5), rtol=1e-9)


def _student(df, x):
    return jax.numpy.exp(student_log_density(df, x)), student_tail(df, x).cdf()


@pytest.mark.parametrize("tau", [1e-9, 0.01, 0.2, 1, 10])
def test_the_bounds_on_how_the_t_law_bends_in_its_df(tau):
    step = 0.0005 + tau / 50
    x, df = np.geomspace(1e-2, 1e12, 3000)[:, None], 1 / (tau + step * np.arange(5))
    assert abs(np.diff(special.stdtr(df, -x), 2)).max() < grouping.SECOND * step**2
    assert abs(np.diff(special.stdtr(df, -x), 4)).max() < grouping.FOURTH * step**4
    assert abs(np.diff(x * stats.t.pdf(x, df))).max() < grouping.MIXED * step


@pytest.mark.parametrize(
    ("data", "most_error"),
    [
        (eb.StudentSample(BIMODAL.z, 1, np.resize([1, np.inf], 2000)), 1e-12),
        (eb.StudentSample(BIMODAL.z, 1, np.linspace(2, 50, 2000)), 5e-4),
        (BIMODAL, 1e-4),
        (t_tests(np.resize([0.25, 4.0], 2000), np.resize([3, 4, 9], 2000)), 2e-3),
    ],
    ids=["two df", "many df", "mixture", "both"],
)
def test_cells_are_within_their_error_bound_of_the_per_unit_sums(data, most_error):
    summary = eb.summarize(data)
    cells = summary.cells(POINTS).pooled()
    known = np.isfinite(cells.cuts)
    gaps = (np.asarray(cells.cuts)[known, None] - POINTS.support)[::8, :, None]
    laws = t_laws(moderated(data, summary.variances))
    below = sum(w * special.stdtr(df, gaps / se) for w, se, df in laws).mean(-1)
    found = np.cumsum(cells.probabilities[0], axis=0)[:-1][known][::8]
    assert np.all(abs(found - below) <= np.asarray(cells.cut_errors)[0, known][::8, None] + 1e-12)
    assert cells.cut_errors.max() < most_error
    assert not cells.identical


def test_a_sorted_stream_is_moderated_as_one_sample():
    whole, pieces = eb.summarize(BIMODAL), np.split(np.argsort(BIMODAL.se), [1, 900, 1999])
    chunks = [eb.StudentSample(BIMODAL.z[rows], BIMODAL.se[rows], 4) for rows in pieces]
    assert_allclose(eb.summarize(iter(chunks)).variances, whole.variances, rtol=1e-3)
    added = sum(eb.summarize(chunk, like=whole) for chunk in chunks)
    assert_allclose(added.tally.moments, whole.tally.moments, atol=1e-9)
    with pytest.raises(ValueError, match="one family"):
        eb.summarize([KnownScaleStudentSample(0, 1, 4), eb.StudentSample(0, 1, 4)])


def test_a_stream_too_long_to_hold_warns_only_if_its_standard_errors_drift(monkeypatch):
    monkeypatch.setattr(sys.modules["jaxeb.summary.summarize"], "_HELD_ROWS", 2000)
    assert eb.summarize(iter([BIMODAL] * 3)).n == 6000
    with pytest.warns(UserWarning, match="later standard errors are unlike"):
        eb.summarize(iter([BIMODAL, BIMODAL.replace(noise=2 * BIMODAL.se)]))


def test_censoring_and_selection_keep_the_model():
    censored = eb.summarize(eb.CensoredSample.beyond(BIMODAL, at_least=3))
    assert_allclose(censored.tally.moments, eb.summarize(BIMODAL).tally.moments)
    z = BIMODAL.z[BIMODAL.z > 2]
    selected = eb.SelectedSample(eb.StudentSample(z, 1, np.full(z.size, 4)), 2)
    expected = np.sum(stats.t.logpdf(z, 4) - stats.t.logsf(2, 4))
    assert eb.npmle(selected, eb.DiscretePriors([0])).log_likelihood == pytest.approx(expected)


def test_traced_standard_errors_are_moderated_as_known_ones_are():
    def laws(data):
        rows = moderated(data, variances_for(data))
        return sum(w * se for w, se, _ in t_laws(rows)), rows.se

    for data in (BIMODAL, eb.StudentSample(BIMODAL.z, np.ones(2000), 4)):
        assert_allclose(jax.jit(laws)(data), laws(data))
    with pytest.raises(ValueError, match="Cannot differentiate the prior of the variances"):
        jax.grad(lambda se: laws(BIMODAL.replace(noise=se))[1].sum())(BIMODAL.se)


def test_a_saved_fit_or_summary_keeps_the_prior_of_the_variances(tmp_path):
    eb.save(tmp_path / "fit", eb.npmle(BIMODAL, POINTS))
    eb.save(tmp_path / "summary", summary := eb.summarize(BIMODAL))
    loaded = eb.load(tmp_path / "summary")
    for variances in (eb.load(tmp_path / "fit").prior.variances, loaded.variances):
        assert_array_equal(variances, variances_for(BIMODAL))
    assert_array_equal(loaded.tally.moments, summary.tally.moments)
    assert typical_rows(loaded).df == 4


def test_in_version_1_a_student_family_has_a_known_scale(tmp_path):
    kept = Path(__file__).parents[1] / "storage" / "version_1"
    summary = archive.read(kept / "student.jaxeb").value.summary
    assert (type(summary.template), summary.variances) == (KnownScaleStudentSample, None)
    document = json.loads(gzip.decompress((kept / "shrink.jaxeb").read_bytes()))
    document["columns"] = {"family": "student", "noise": ["df", "se"]}
    text = json.dumps(document, separators=(",", ":"))
    (tmp_path / "old").write_bytes(gzip.compress(text.encode()))
    assert archive.read(tmp_path / "old").columns["family"] == "known-scale"
