"""One small simulated analysis, which tests share so that they share its compiled solvers."""

import functools

import numpy as np
from scipy.optimize import linprog
from scipy.stats import norm

import jaxeb as eb

SUPPORT = np.linspace(-3, 3, 25)
PRIORS = eb.DiscretePriors(SUPPORT)
BINS = np.linspace(-3, 3, 11)
METHODS = {"floc": eb.FLocalization(eb.DKW(BINS)), "amari": eb.AMARI(eb.DKW(BINS), bins=BINS)}


def simulated(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(rng.choice([-1.0, 0.0, 1.5], n, p=[0.2, 0.5, 0.3]))


def mean_at(z):
    return eb.PosteriorMean(eb.NormalSample(z))


@functools.cache
def analysis(method):
    return eb.prepare(eb.NormalSample(simulated()), PRIORS, METHODS[method])


def cdf_matrix():
    return norm.cdf(BINS[:, None] - SUPPORT)


def dkw_rows(alpha):
    """The rows G of the band G w ≥ 0, from its definition alone."""
    z = simulated()
    deviation = cdf_matrix() - (z <= BINS[:, None]).mean(1, keepdims=True)
    return np.sqrt(np.log(2 / alpha) / (2 * z.size)) + np.vstack([deviation, -deviation])


def largest(numerator, denominator, rows):
    """The largest ratio over the band, as Charnes and Cooper's linear program."""
    exact = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    found = linprog(-numerator, -rows, np.zeros(len(rows)), denominator[None], [1.0], options=exact)
    return -found.fun
