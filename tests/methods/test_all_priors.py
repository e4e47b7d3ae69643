"""The default class stands for every prior, and a unit's own z bounds its posterior."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxeb as eb
from benchmarks.coverage.truths import Mixture
from jaxeb.kernels.envelopes import constrained_maximum
from jaxeb.priors import AllPriors

METHODS = {"floc": eb.FLocalization(), "amari": eb.AMARI()}
Z = np.array([-3.0, -1.0, 0.0, 1.0, 2.0, 3.5, 7.0, 40.0])
AT = eb.NormalSample(Z)
BELL = Mixture([1.0], 0.0, 1.0)


def draw(prior, n, seed=0):
    rng = np.random.default_rng(seed)
    return eb.NormalSample(rng.normal(prior.draw(rng, n)))


@functools.cache
def bell(method="floc"):
    return eb.prepare(draw(BELL, 2000), method=METHODS[method])


def holds(ci, truth):
    assert np.all(ci.status == eb.Status.OK)
    return np.all((ci.lower <= truth) & (truth <= ci.upper))


def widths_in_errors(analysis, rows, se):
    """At 64 rows, among them the outermost."""
    z, noise, se = np.broadcast_arrays(rows.z, rows.noise, se)
    some = np.argsort(z / noise)[np.r_[:20, np.linspace(20, z.size - 21, 24, dtype=int), -20:0]]
    ci = analysis.confint(eb.PosteriorMean(rows.replace(z=1.0 * z[some], noise=noise[some])))
    assert np.all(ci.status == eb.Status.OK)
    return np.asarray(ci.upper - ci.lower) / se[some], ci


@pytest.mark.parametrize("method", METHODS)
def test_a_window_between_grid_points_is_covered(method):
    truth = BELL.probability(AT, 0.48) - BELL.probability(AT, 0.52)
    assert_allclose(truth[3], 0.0226, atol=1e-4)
    assert holds(bell(method).confint(eb.PosteriorProbability(AT, 0.48, 0.52)), truth)
    assert holds(bell(method).confint(eb.PosteriorMean(AT)), Z / 2)


@pytest.mark.parametrize("method", METHODS)
def test_a_point_mass_on_a_threshold_is_covered_from_either_side(method):
    analysis = eb.prepare(draw(Mixture([1.0], 1.0), 2000), method=METHODS[method])
    assert holds(analysis.confint(eb.PosteriorProbability(AT, lower=1.0)), 1.0)
    assert holds(analysis.confint(eb.PosteriorProbability(AT, lower=1 + 1e-9)), 0.0)


def test_a_fair_coin_is_covered():
    data = eb.BinomialSample(np.random.default_rng(0).binomial(10, 0.5, 2000), 10)
    at = eb.BinomialSample(np.arange(11), 10)
    analysis = eb.prepare(data, method=eb.FLocalization())
    assert holds(analysis.confint(eb.PosteriorProbability(at, lower=0.5)), 1.0)
    assert holds(analysis.confint(eb.PosteriorProbability(at, 0.5, 0.5)), 1.0)


def test_mass_that_the_data_never_showed_is_allowed_for():
    rare = Mixture([1 - 1e-4, 1e-4], [0.0, 12.0])
    assert_allclose(rare.mean(AT)[6], 11.3, atol=0.05)
    analysis = eb.prepare(draw(Mixture([1.0], 0.0), 2000), method=eb.FLocalization())
    assert holds(analysis.confint(eb.PosteriorMean(AT)), rare.mean(AT))
    far = analysis.confint(eb.PriorProbability(lower=np.array([12.0, 1e3, 1e30])))
    # That none of 2,000 units is so far out does not rule out a share of 3 / 2,000.
    assert np.all(far.lower == 0) and np.all((far.upper > 3 / 2000) & (far.upper < 15 / 2000))


@pytest.mark.parametrize("method", METHODS)
def test_a_finer_and_wider_grid_moves_no_end_outward(method):
    support = bell(method).priors.support
    fine = np.interp(np.arange(4 * support.size - 3) / 4, np.arange(support.size), support)
    wide = np.union1d(fine, np.outer(support[[0, -1]], np.linspace(1, 2, 9)))
    finer = eb.prepare(draw(BELL, 2000), AllPriors(wide, -np.inf, np.inf), METHODS[method])
    for target in eb.PosteriorMean(AT), eb.PosteriorProbability(AT, lower=0.5):
        ours, theirs = bell(method).confint(target), finer.confint(target)
        outward = np.maximum(ours.lower - theirs.lower, theirs.upper - ours.upper)
        width = ours.upper - ours.lower
        # Another grid gives AMARI another plug-in, and so an estimate that shifts both ends.
        assert np.all(outward <= (0.01 if method == "floc" else 0.02) * width)
        assert np.all(theirs.upper - theirs.lower <= 1.01 * width)


def test_the_ends_are_those_of_a_linear_program_on_a_fine_grid():
    data, z = draw(BELL, 2000), 2.0
    mu = np.linspace(-15, 15, 1501)
    band = eb.Multiscale().constraint(eb.summarize(data).cells(eb.DiscretePriors(mu)), 0.048)
    rows = -np.asarray(band.matrix)
    f = stats.norm.pdf(z - mu)
    lower, upper = (
        sign * optimize.linprog(sign * mu * f, rows, np.zeros(len(rows)), [f], [1]).fun
        for sign in (1, -1)
    )
    ci = bell().confint(eb.PosteriorMean(AT))
    assert_allclose([ci.lower[4], ci.upper[4]], [lower, upper], atol=0.005 * (upper - lower))
    assert ci.lower[4] <= lower and upper <= ci.upper[4]


def test_an_end_that_no_data_can_bound_is_infinite():
    mean, square, bounded = (
        bell().confint(eb.PriorExpectation(h)) for h in (lambda x: x, jnp.square, jnp.tanh)
    )
    assert (mean.lower, mean.upper) == (-np.inf, np.inf) and abs(mean.estimate) < 0.1
    assert 0.3 < square.lower < 1 and square.upper == np.inf
    assert -0.3 < bounded.lower < 0 < bounded.upper < 0.3
    vague = bell().confint(eb.PosteriorMean(eb.NormalSample(Z, np.inf)))
    assert np.all(vague.lower == -np.inf) and np.all(vague.upper == np.inf)
    with pytest.warns(UserWarning, match="no data can bound a density"):
        density = bell().confint(eb.PriorDensity([0.0, 1.0]))
    assert np.all(density.lower == 0) and np.all(density.upper == np.inf)


def test_a_target_far_noisier_than_the_data_allows_for_far_mass():
    at = eb.NormalSample(0.0, 10.0 ** np.arange(8))
    far = [Mixture([0.99, 0.01], [0.0, se], 1.0).mean(eb.NormalSample([0.0], se)) for se in at.se]
    assert holds(bell().confint(eb.PosteriorMean(at)), np.ravel(far))


def test_selection_counts_whichever_way_it_is_nested_with_censoring():
    z = stats.norm.isf(stats.norm.sf(6) * np.random.default_rng(0).random(500))
    censored = eb.CensoredSample.beyond(eb.NormalSample(z), at_least=10)
    analysis = eb.prepare(eb.SelectedSample(censored, 6), method=eb.FLocalization())
    ci = analysis.confint(eb.PosteriorMean(eb.NormalSample(z[:8])))
    assert holds(ci, 0.0) and np.all(ci.estimate < 2)


def test_summaries_add_up_in_a_scan():
    z = draw(BELL, 9000).z.reshape(3, -1)
    first = eb.summarize(eb.NormalSample(z[0]))

    def add(total, more):
        return total + eb.summarize(eb.NormalSample(more), like=first), None

    total = jax.lax.scan(add, jax.jit(lambda more: add(first, more)[0])(z[0]), z[1:])[0]
    assert total.n == 12_000 and np.isin(total.observed.z, z).all()


def test_an_open_range_has_no_upper_bound():
    counts = eb.PoissonSample(np.random.default_rng(0).poisson(3, 2000))
    data = eb.CensoredSample.beyond(counts, at_least=5)
    target = eb.PosteriorMean(eb.CensoredSample.beyond(eb.PoissonSample([2, 5]), at_least=5))
    ci = eb.confint(target, data, method=eb.FLocalization())
    assert holds(ci, 3.0) and ci.upper[0] < 3.3 and ci.upper[1] == np.inf and ci.lower[1] > 2.5


def test_targets_that_are_no_ratio_are_covered_too():
    spread = np.sqrt(0.5)
    assert holds(bell().confint(eb.PosteriorVariance(AT)), 0.5)
    assert holds(bell().confint(eb.PosteriorQuantile(AT, 0.9)), stats.norm.ppf(0.9, Z / 2, spread))
    assert holds(bell().confint(eb.LocalFalseSignRate(AT)), stats.norm.sf(abs(Z) / 2 / spread))
    exact = bell().confint(eb.PosteriorQuantile(eb.NormalSample(Z, 0.0), 0.9))
    assert_allclose([exact.lower, exact.upper], [Z, Z], atol=1e-9)
    # A spike at 0 cannot be told from a narrow bump, and a tail z cannot rule it out.
    null = bell().confint(eb.LocalFalseDiscoveryRate(AT))
    assert np.all(null.lower == 0) and np.all(null.upper > 1e-3)
    sharp = eb.NormalSample(Z + 0.0123, 0.001)
    assert np.all(bell().confint(eb.MarginalDensity(sharp)).upper > 3 / 2000 / 0.001 * 0.39)


def test_a_loaded_analysis_or_a_stream_is_still_over_all_priors(tmp_path):
    eb.save(tmp_path / "bell.jaxeb", bell())
    data, target = draw(BELL, 2000), eb.PosteriorMean(AT)
    direct = eb.confint(target, data, method=eb.FLocalization())
    loaded = eb.load(tmp_path / "bell.jaxeb").confint(target)
    assert_allclose([loaded.lower, loaded.upper], [direct.lower, direct.upper], rtol=1e-9)
    chunks = (eb.NormalSample(z) for z in np.split(data.z, 2))
    streamed = eb.confint(target, chunks, method=eb.FLocalization())
    assert holds(streamed, Z / 2) and np.all(streamed.upper < 1.1 * direct.upper + 0.2)


def test_ends_have_derivatives_where_a_unit_sets_them():
    def ends(z):
        ci = bell().confint(eb.PosteriorMean(eb.NormalSample(z)))
        return jnp.stack([ci.lower, ci.upper]).sum(0)

    z, step = np.array([1.0, 12.0]), np.array([1e-4, 2.0])
    slopes = jax.grad(lambda z: ends(z).sum())(z)
    assert_allclose(slopes, (ends(z + step) - ends(z - step)) / (2 * step), rtol=0.15)


def test_a_prior_far_wider_than_the_noise_keeps_short_intervals():
    prior = Mixture([1.0], 0.0, 300.0)
    data = draw(prior, 2000)
    widths, ci = widths_in_errors(eb.prepare(data, method=METHODS["floc"]), data, 1.0)
    assert widths.max() < 13 and holds(ci, prior.mean(ci.target.at))
    assert_allclose(ci.estimate, ci.target.at.z, atol=1)


def test_counts_near_a_million_keep_short_intervals():
    rng = np.random.default_rng(0)
    data = eb.PoissonSample(rng.poisson(rng.gamma(25, 4e4, 2000)))
    widths, ci = widths_in_errors(eb.prepare(data, method=eb.FLocalization()), data, data.z**0.5)
    assert widths.max() < 13 and holds(ci, (25 + ci.target.at.z) / (1 + 1 / 4e4))


def test_clear_winners_of_real_tests_stay_clear(shared_table):
    table = shared_table("data/ab_tests.csv")
    data = eb.NormalSample(table.lift, table.se)
    widths, ci = widths_in_errors(eb.prepare(data, method=eb.FLocalization()), data, data.se)
    strongest = np.argsort(-abs(ci.target.at.z / ci.target.at.se))[:7]
    assert widths.max() < 12 and np.all((ci.lower * ci.upper)[strongest] > 0)


def test_published_z_close_to_the_tolerance(shared_table):
    data = eb.NormalSample(shared_table("data/political_science_z.csv").z.dropna())
    analysis = eb.prepare(data, method=eb.FLocalization())
    assert widths_in_errors(analysis, data, 1.0)[0].max() < 14
    ci = analysis.confint(eb.PosteriorMean(eb.NormalSample([2.0, 2.1])))
    assert np.all(ci.status == eb.Status.OK)
    # A linear program over the DKW band gives these, and the default band is tighter.
    dkw = eb.confint(ci.target, data, method=eb.FLocalization(eb.DKW()))
    assert_allclose([dkw.lower[0], dkw.upper[0]], [1.67, 2.07], atol=0.07)
    assert np.all((dkw.lower < ci.lower) & (ci.upper < dkw.upper))


def test_an_estimate_between_far_units_is_not_snapped_to_one(shared_table):
    table = shared_table("data/gwas_bmi.csv")
    z = np.array([13.0, 14, 15, 16, 17, 18, 19, 25])
    data = eb.NormalSample(table.beta / table.se)
    ci = eb.confint(eb.PosteriorMean(eb.NormalSample(z)), data, method=eb.FLocalization())
    assert_allclose(ci.estimate, z, atol=2)
    assert_allclose(ci.estimate[2], 15, atol=0.5)


def test_an_outlier_keeps_its_estimate():
    z = np.append(draw(BELL, 2000).z, [9.0, 15.0])
    ci = eb.confint(
        eb.PosteriorMean(eb.NormalSample(z[-8:])), eb.NormalSample(z), None, METHODS["floc"]
    )
    assert_allclose(ci.estimate[-2:], [9, 15], atol=0.5)


@pytest.mark.parametrize("seed", range(5))
def test_the_one_row_program_agrees_with_highs(seed):
    rng = np.random.default_rng(seed)
    values, logs, is_credit = rng.normal(size=(2, 60)), rng.normal(0, 3, 60), rng.random(60) < 0.2
    row = np.where(is_credit, -1, 1) * np.exp(logs)
    expected = [-optimize.linprog(-v, [row], [0], [np.ones(60)], [1]).fun for v in values]
    found = np.asarray(
        jax.jit(constrained_maximum)(values, logs, is_credit, np.zeros((2, 2), bool))
    )
    assert np.all(found >= np.array(expected) - 1e-9)
    assert_allclose(found, expected, atol=1e-4)
