"""Simulated t-tests: false signs of `shrink`, and coverage of `confint`.

Run as `python -m benchmarks.estimated_errors signs|coverage RUNS`.
"""

import sys

import jax
import numpy as np
from scipy import stats

import jaxeb as eb
from jaxeb.families.moderation import moderated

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
CUTS = np.array([1.0, 2, 4])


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
    means, tails = eb.PosteriorMean(eb.StudentSample(Z, SE, DF)), eb.PriorProbability(lower=CUTS)
    truth, found = true_means(variances), []
    for seed in range(runs):
        analysis = eb.prepare(t_tests(variances, seed)[1], tol=1e-2)
        # Points that are moderated already get no margin.
        bare = moderated(means, analysis.summary.variances)
        found.append([analysis.confint(target) for target in (means, bare, tails)])
    truths = {
        "E[μ | z, se]": truth,
        "without the margin": truth,
        "P(μ ≥ cut)": (1 - NULL) * stats.norm.sf(CUTS / SLAB),
    }
    text = ""
    for (name, true), intervals in zip(truths.items(), zip(*found, strict=True), strict=True):
        held = np.mean([(ci.lower <= true) & (true <= ci.upper) for ci in intervals], axis=0)
        width = np.mean([ci.upper - ci.lower for ci in intervals])
        text += f"\n  {name}: coverage {held.mean():.3f}, worst {held.min():.3f}, width {width:.3f}"
    return text


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    study = {"signs": signs, "coverage": coverage}[sys.argv[1]]
    for name, law in VARIANCES.items():
        print(f"{name}: {study(law, int(sys.argv[2]))}", flush=True)
