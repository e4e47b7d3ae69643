"""Simulated t-tests: false signs of `shrink`, and coverage of `confint`.

Run as `python -m benchmarks.estimated_errors signs|coverage RUNS`.
"""

import sys

import jax
import numpy as np
from scipy import stats

import jaxeb as eb

UNITS, DF, NULL, SLAB = 4000, 4, 0.8, 3.0
_SHARES = (np.arange(UNITS) + 0.5) / UNITS
# Each law of the true variances, as equally likely values.
VARIANCES = {
    "equal": np.ones(UNITS),
    "inverse χ²(4)": 4 / stats.chi2.ppf(_SHARES, 4),
    "lognormal": np.exp(stats.norm.ppf(_SHARES)),
    "0.25 or 4": np.resize([0.25, 4.0], UNITS),
}
Z, SE = np.array([1.0, 2, 3, 5]), np.array([[0.5], [1.0]])


def t_tests(variances: np.ndarray, seed: int) -> tuple[np.ndarray, eb.StudentSample]:
    rng = np.random.default_rng(seed)
    mu = (rng.random(UNITS) > NULL) * rng.normal(0, SLAB, UNITS)
    own = rng.choice(variances, UNITS)
    se = np.sqrt(own * rng.chisquare(DF, UNITS) / DF)
    return mu, eb.StudentSample(rng.normal(mu, np.sqrt(own)), se, DF)


def true_means(variances: np.ndarray) -> np.ndarray:
    """E[μ | z, se] under the true priors of μ and of the variance."""
    v = variances[:, None, None]
    chance = stats.gamma.pdf(SE**2, DF / 2, scale=2 * v / DF)
    null = NULL * chance * stats.norm.pdf(Z, 0, np.sqrt(v))
    slab = (1 - NULL) * chance * stats.norm.pdf(Z, 0, np.sqrt(v + SLAB**2))
    return (slab * Z * SLAB**2 / (v + SLAB**2)).sum(0) / (null + slab).sum(0)


def signs(variances: np.ndarray, runs: int) -> str:
    listed = wrong = 0
    for seed in range(runs):
        mu, data = t_tests(variances, seed)
        found = eb.shrink(data)
        hits = np.asarray(found.svalue) < 0.05
        listed += hits.sum()
        wrong += (np.sign(found.posterior_mean) != np.sign(mu))[hits].sum()
    return f"{wrong} false signs among {listed} with svalue < 0.05: {wrong / listed:.3f}"


def coverage(variances: np.ndarray, runs: int) -> str:
    target, truth = eb.PosteriorMean(eb.StudentSample(Z, SE, DF)), true_means(variances)
    found = [eb.confint(target, t_tests(variances, seed)[1]) for seed in range(runs)]
    held = np.mean([(ci.lower <= truth) & (truth <= ci.upper) for ci in found], axis=0)
    return f"coverage {held.mean():.3f}, and {held.min():.3f} at the worst of {held.size} points"


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    study = {"signs": signs, "coverage": coverage}[sys.argv[1]]
    for name, law in VARIANCES.items():
        print(f"{name}: {study(law, int(sys.argv[2]))}", flush=True)
