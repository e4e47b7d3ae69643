"""Intervals for normal priors that move with the noise or a covariate, so the truth is known."""

import functools

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxeb as eb
from jaxeb.samples.placement import Placement
from jaxeb.summary.summarize import summarize_for

METHOD = eb.FLocalization()
RNG = np.random.default_rng(0)
SE, X = np.exp(RNG.uniform(-1, 0.5, 6000)), RNG.uniform(-1, 1, 6000)


def prior(se, x):
    return 0.8 * np.log(se) + x, 0.7 * np.sqrt(se)


DATA = eb.NormalSample(RNG.normal(RNG.normal(*prior(SE, X)), SE), SE, covariates={"x": X})
AT = eb.NormalSample([-1, 0, 1, 2], [0.4, 1.5, 0.4, 1.5], covariates={"x": [-0.8, -0.8, 0.8, 0.8]})


def posterior(at):
    mean, sd = prior(at.se, at.covariates.columns[0])
    share = sd**2 / (sd**2 + at.se**2)
    return stats.norm(mean + share * (at.z - mean), np.sqrt(share) * at.se)


@functools.cache
def analysis():
    return eb.prepare(DATA, method=METHOD)


def covers(ci, truth):
    return np.all((ci.lower <= truth) & (truth <= ci.upper))


def test_each_unit_gets_its_own_prior():
    ci = analysis().confint(eb.PosteriorMean(AT))
    assert covers(ci, posterior(AT).mean()) and np.all(ci.upper - ci.lower < 0.8)
    assert_allclose(ci.estimate, posterior(AT).mean(), atol=0.12)
    assert "location on se and x; scale on se" in ci.describe()
    above = analysis().confint(eb.PosteriorProbability(AT, lower=0.5))
    assert covers(above, posterior(AT).sf(0.5)) and above.upper[0] < 0.02


def test_a_feature_of_the_prior_is_averaged_over_the_units():
    ci = analysis().confint(eb.PriorProbability(lower=1.0))
    assert covers(ci, stats.norm.sf(1, *prior(SE, X)).mean()) and ci.upper - ci.lower < 0.15


def test_the_units_that_stand_for_all_reach_the_tails():
    x = np.random.default_rng(1).normal(size=5000)
    data = eb.NormalSample(np.random.default_rng(2).normal(2 * x, 0.7), 0.5, covariates={"x": x})
    population, points = eb.default_priors(data).population, np.array([[0.0], [2], [4], [5.5]])
    every = stats.norm.sf(points, population.placed(data).covariates.columns[0], 0.5).mean(1)
    assert_allclose(stats.norm.sf(points, population.shifts, 0.5) @ population.shares, every, 0.1)


def test_the_error_of_the_fit_widens_most_where_the_data_are_thinnest():
    at = eb.NormalSample(0.0, [0.6, 1.6], covariates={"x": [0.0, 1.0]})
    population = analysis().priors.population
    scale = population.placed(at).covariates.columns[1]
    alone = eb.prepare(population.standardised(DATA), analysis().priors.common(), METHOD)
    known = alone.confint(eb.PosteriorMean(population.standardised(at)))
    ci = analysis().confint(eb.PosteriorMean(at))
    added = ci.upper - ci.lower - scale * (known.upper - known.lower)
    assert 0 < 2 * added[0] < added[1] < 0.4


def test_streams_and_files_give_the_same_intervals(tmp_path):
    parts = [jax.tree.map(lambda a, s=s: a[s], DATA) for s in (slice(4000), slice(4000, None))]
    first = eb.summarize(parts[0])
    eb.save(
        tmp_path / "a.jaxeb", eb.prepare(first + eb.summarize(parts[1], like=first), None, METHOD)
    )
    whole = analysis().confint(eb.PosteriorMean(AT))
    for other in eb.load(tmp_path / "a.jaxeb"), eb.prepare(iter(parts), None, METHOD):
        ci = other.confint(eb.PosteriorMean(AT))
        assert other.summary.n == 6000 and covers(ci, posterior(AT).mean())
        assert_allclose([ci.lower, ci.upper], [whole.lower, whole.upper], atol=0.08)


def test_an_end_has_a_derivative_in_a_covariate():
    def upper(x):
        return (
            analysis()
            .confint(eb.PosteriorMean(eb.NormalSample(1.0, 1.0, covariates={"x": x})))
            .upper
        )

    slope = jax.jit(jax.jacfwd(upper))(0.3)
    assert_allclose(slope, (upper(0.301) - upper(0.299)) / 0.002, rtol=0.02)


def test_a_rate_that_falls_with_exposure():
    exposure = RNG.uniform(0.2, 2, 20_000)
    data = eb.PoissonSample(RNG.poisson(np.sqrt(exposure) * RNG.gamma(3, 1 / 3, 20_000)), exposure)
    at = eb.PoissonSample([0, 2, 0, 2], [0.25, 0.25, 1.8, 1.8])
    truth = (3 + at.z) / (3 * np.sqrt(at.noise) + at.noise)
    ci = eb.confint(eb.PosteriorMean(at), data, method=METHOD)
    assert covers(ci, truth) and ci.lower[0] > ci.upper[2]


@pytest.mark.parametrize(("trials", "guides"), [((90, 96), 12), ((2000, 2003), 150)])
def test_cells_of_shifted_successes_are_within_their_bound(trials, guides):
    rng = np.random.default_rng(1)
    trials, shifts = rng.integers(*trials, 300), rng.normal(0, 0.5, 300)
    z = rng.binomial(trials, special.expit(shifts + rng.normal(size=300)))
    data = eb.BinomialSample(z, trials, covariates=Placement(0 * shifts, np.exp(shifts)))
    # A layout from a few rows has wide levels, so that the bound has work to do.
    first = summarize_for(jax.tree.map(lambda a: a[:guides], data), None, independent=True)
    summary, tau = eb.summarize(data, like=first), np.array([0, 0.02, 0.3, 0.5, 0.9, 1])
    cells, layout = summary.cells(eb.DiscretePriors(tau)), summary.layout
    level = layout.shifts.level(layout.noise_edges, trials, shifts)[:, None]
    cuts = np.minimum(cells.cuts, 1e9)
    moved = special.expit(special.logit(cuts.clip(0, 1)) + layout.shifts.centres[level])
    limits = np.where(cuts < 1, moved, cuts) / layout.rescale[level] if layout.by_rate else cuts
    limits, own = np.floor(limits + 0 * level), np.eye(16)[layout.stratum[level[:, 0]]]
    assert_allclose(cells.counts.cumsum(1)[:, :-1], own.T @ (z[:, None] <= limits))
    mu = special.expit(special.logit(tau) + shifts[:, None, None])
    exact = np.tensordot(own.T, stats.binom.cdf(limits[..., None], trials[:, None, None], mu), 1)
    error = abs(cells.probabilities.cumsum(1)[:, :-1] - exact / 300).max(2)
    assert np.all(error <= cells.cut_errors + 1e-7) and cells.cut_errors.sum(0).max() < 0.02


def test_odds_that_move_with_a_covariate(tmp_path):
    rng = np.random.default_rng(2)
    x, tau = rng.uniform(-1, 1, 4000), stats.norm.ppf((np.arange(400) + 0.5) / 400, -1, 0.5)
    z = rng.binomial(20, special.expit(1.5 * x + rng.choice(tau, 4000)))
    data = eb.BinomialSample(z, 20, covariates={"x": x})
    parts = [
        eb.BinomialSample(z[s], 20, covariates={"x": x[s]})
        for s in np.split(np.arange(4000), [3000])
    ]
    first = eb.summarize(parts[0])
    eb.save(tmp_path / "a.jaxeb", first + eb.summarize(parts[1], like=first))
    found = eb.prepare(eb.load(tmp_path / "a.jaxeb"), method=METHOD)

    at = eb.BinomialSample([2, 5, 5, 14], 20, covariates={"x": [-0.8, -0.8, 0.8, 0.8]})
    mu = special.expit(1.5 * at.covariates.columns[0][:, None] + tau)
    truth = np.average(mu, 1, stats.binom.pmf(at.z[:, None], 20, mu))
    ci = found.confint(eb.PosteriorMean(at))
    assert covers(ci, truth) and np.all(ci.upper - ci.lower < np.array([0.03, 0.08, 0.3, 0.1]))
    assert_allclose(ci.estimate, truth, atol=0.03)
    fit, everyone = eb.npmle(data), special.expit(1.5 * x[:, None] + tau)
    known = np.log(stats.binom.pmf(z[:, None], 20, everyone).mean(1)).sum()
    assert abs(fit.log_likelihood - known) < 10
    assert_allclose(eb.PriorExpectation(lambda mu: mu)(fit.prior), z.mean() / 20, atol=0.002)


def test_the_npmle_of_the_class_has_the_likelihood_of_z():
    fit = eb.npmle(DATA)
    assert_allclose(np.log(eb.MarginalDensity(DATA)(fit.prior)).sum(), fit.log_likelihood)
    mean, sd = prior(SE, X)
    assert abs(fit.log_likelihood - stats.norm.logpdf(DATA.z, mean, np.hypot(sd, SE)).sum()) < 20


def test_one_prior_for_all_units_says_what_it_leaves_out():
    with pytest.warns(UserWarning) as caught:
        eb.prepare(DATA, eb.default_priors(DATA, independent=True), METHOD)
    assert ["not used" in str(caught[0].message), "not fit" in str(caught[1].message)] == [True] * 2
    with pytest.raises(ValueError, match="covariates that these rows lack: 'x'"):
        analysis().confint(eb.PosteriorMean(eb.NormalSample(0.0)))


def test_zeros_beside_shifted_effects_are_allowed_for(tmp_path):
    rng = np.random.default_rng(0)
    se = np.exp(0.6 * rng.normal(size=16_000))
    mu = (rng.random(se.size) < 0.4) * rng.normal(1.3 * np.log(se), 2)
    found = eb.prepare(eb.NormalSample(rng.normal(mu, se), se), method=METHOD)
    noise = np.array([[0.3], [1.0], [2.5]])
    z = noise * np.arange(-3, 4)
    centre, share = 1.3 * np.log(noise), 4 / (4 + noise**2)
    slab = 0.4 * stats.norm.pdf(z, centre, np.hypot(2, noise))
    slab /= slab + 0.6 * stats.norm.pdf(z, 0, noise)
    below = slab * stats.norm.cdf(0, centre + share * (z - centre), np.sqrt(share) * noise)
    target = eb.PosteriorProbability(eb.NormalSample(z, noise), lower=0.0)
    ci = found.confint(target)
    shifted = eqx.tree_at(lambda own: own.priors.population.with_zeros, found, None)
    assert covers(ci, 1 - below) and not covers(shifted.confint(target), 1 - below)
    assert covers(found.confint(eb.PriorProbability(lower=0.0)), (mu >= 0).mean())
    eb.save(tmp_path / "zeros.jaxeb", found)
    assert_allclose(eb.load(tmp_path / "zeros.jaxeb").confint(target).upper, ci.upper)
    assert analysis().priors.population.with_zeros is None
