"""Intervals for the posterior variance and quantile, against searches over linear programs."""

import functools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq, minimize_scalar

import jaxeb as eb
from tests.methods import small

ALPHA, Q = 0.05, np.array([0.1, 0.5])


class Case(NamedTuple):
    """`posterior(z)` gives the components' posteriors as one SciPy law, and their weights."""

    data: object
    priors: object
    bins: np.ndarray
    cdf: np.ndarray
    posterior: object
    z: np.ndarray

    @property
    def at(self):
        return type(self.data)(self.z)

    @property
    def rows(self):
        z = np.asarray(self.data.z)
        deviation = self.cdf - (z <= self.bins[:, None]).mean(1, keepdims=True)
        return np.sqrt(np.log(2 / ALPHA) / (2 * z.size)) + np.vstack([deviation, -deviation])

    def largest(self, values, z):
        weights = self.posterior(z)[1]
        return small.largest(values * weights, weights, self.rows)


def normal(scale):
    spread, shrunk = np.hypot(1, scale), scale**2 / (1 + scale**2)
    priors = eb.NormalLocationMixtures(small.SUPPORT, scale) if scale else small.PRIORS

    def posterior(z):
        law = stats.norm(small.SUPPORT + shrunk * (z - small.SUPPORT), np.sqrt(shrunk) or 1e-12)
        return law, stats.norm.pdf(z, small.SUPPORT, spread)

    cdf = stats.norm.cdf(small.BINS[:, None], small.SUPPORT, spread)
    data = eb.NormalSample(small.simulated())
    return Case(data, priors, small.BINS, cdf, posterior, np.array([-0.4, 2.5]))


def gamma():
    rng, scales, bins = np.random.default_rng(0), np.geomspace(0.05, 5, 25), np.arange(11.0)
    marginal = stats.nbinom(3, 1 / (1 + scales))

    def posterior(z):
        return stats.gamma(3 + z, scale=scales / (1 + scales)), marginal.pmf(z)

    data = eb.PoissonSample(rng.poisson(rng.gamma(3, rng.choice(scales[[10, 17]], 2000))))
    priors = eb.GammaMixtures(3, scales)
    return Case(data, priors, bins, marginal.cdf(bins[:, None]), posterior, np.array([0.0, 6.0]))


CASES = {"discrete": normal(0), "location": normal(0.3), "gamma": gamma()}


@functools.cache
def localized(name):
    case = CASES[name]
    return eb.prepare(case.data, case.priors, eb.FLocalization(eb.DKW(case.bins)))


def least(function, means):
    """The minimum of a function of m that may have several dips."""
    grid = np.linspace(means.min(), means.max(), 41)
    best = np.argmin([function(m) for m in grid])
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, 40)]
    return minimize_scalar(function, bounds=bounds, options={"xatol": 1e-7}).fun


def variance_range(case, z):
    law = case.posterior(z)[0]
    mean, variance = law.mean(), law.var()
    return [
        least(lambda m, s=s: s * case.largest(s * (variance + (mean - m) ** 2), z), mean)
        for s in (-1, 1)
    ]


def quantile_range(case, z, q):
    law = case.posterior(z)[0]
    return [
        brentq(lambda x, s=s: s * case.largest(s * law.cdf(x), z) - q, -9, 60, xtol=1e-8)
        for s in (1, -1)
    ]


def assert_tight(ci, exact):
    """Never inside the exact range, and within the tolerance of it."""
    lower, upper = np.transpose(exact)
    outside = np.array([lower - ci.lower, ci.upper - upper])
    assert np.all(ci.status == eb.Status.OK)
    assert np.all(outside > -1e-6) and np.all(outside < 1e-4 * (upper - lower) + 1e-6)


def assert_attained(analysis, target, ci):
    extremes = analysis.extremes(target)
    for row, side in np.ndindex(2, 2):
        value = target(analysis.priors.with_weights(extremes[row, side]))[row]
        width = ci.upper[row] - ci.lower[row]
        assert abs(value - (ci.lower, ci.upper)[side][row]) <= 2e-4 * width


@pytest.mark.parametrize("name", CASES)
def test_the_variance_has_its_exact_range(name):
    case, analysis = CASES[name], localized(name)
    ci = analysis.confint(target := eb.PosteriorVariance(case.at))
    assert_tight(ci, [variance_range(case, z) for z in case.z])
    assert_attained(analysis, target, ci)


@pytest.mark.parametrize("name", CASES)
def test_a_quantile_has_its_exact_range(name):
    case, analysis = CASES[name], localized(name)
    ci = analysis.confint(target := eb.PosteriorQuantile(case.at, Q))
    assert_tight(ci, [quantile_range(case, z, q) for z, q in zip(case.z, Q, strict=True)])
    assert_attained(analysis, target, ci)


def test_amari_inverts_its_intervals_for_the_distribution_function():
    case = CASES["location"]
    analysis = eb.prepare(case.data, case.priors, small.METHODS["amari"])
    ci = analysis.confint(eb.PosteriorQuantile(case.at, Q))
    below = [
        analysis.confint(eb.PosteriorProbability(case.at, upper=x)) for x in (ci.lower, ci.upper)
    ]
    np.testing.assert_allclose([below[0].upper, below[1].lower], [Q, Q], atol=2e-4)


def test_amari_covers_in_a_simulation():
    truth = small.PRIORS.with_weights(np.interp(small.SUPPORT, [-3, 0, 3], [0, 1, 0]))
    at, rng = CASES["discrete"].at, np.random.default_rng(1)
    targets = eb.PosteriorVariance(at), eb.PosteriorQuantile(at, Q)
    covered = []
    for _ in range(6):
        mu = rng.choice(small.SUPPORT, 2000, p=truth.weights / truth.weights.sum())
        data = eb.NormalSample(rng.normal(mu))
        analysis = eb.prepare(data, small.PRIORS, small.METHODS["amari"])
        for target in targets:
            ci = analysis.confint(target)
            covered.append((ci.lower <= target(truth)) & (target(truth) <= ci.upper))
    assert np.mean(covered) >= 0.9


def test_a_compiled_search_gives_the_same_ends():
    def ends(z):
        ci = localized("discrete").confint(eb.PosteriorQuantile(eb.NormalSample(z), Q))
        return ci.lower, ci.upper

    z = CASES["discrete"].z
    np.testing.assert_allclose(jax.jit(ends)(z), ends(z))


@pytest.mark.parametrize("target", [eb.PosteriorVariance, lambda at: eb.PosteriorQuantile(at, 0.4)])
def test_the_ends_have_derivatives_in_a_batch(target):
    def ends(z):
        ci = localized("location").confint(target(eb.NormalSample(z)))
        return jax.numpy.stack([ci.lower, ci.upper], -1)

    z, step = CASES["location"].z, 0.005
    differences = (ends(z + step) - ends(z - step)) / (2 * step)
    found = jax.jit(jax.vmap(jax.jacrev(ends)))(z)
    np.testing.assert_allclose(found, differences, rtol=0.02, atol=2e-3)
