"""How `shrink` does where the prior depends on the noise or on a covariate, in simulations.

python -m benchmarks.dependence [runs] [part of a case's name]
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special, stats

import jaxeb as eb
from jaxeb.samples.rows import take_rows
from jaxeb.shrinkage.prior import default_prior

# The oracle's τ, and how many units of each run it scores.
_GRID, _COMPARED = 0.2 * np.sinh(np.linspace(-5.5, 5.5, 401)), 2_000
_LAWS = {
    "t₅": (0.0, stats.t(5, scale=0.6)),
    "sparse": (0.8, stats.norm(0, 3)),
    "weak": (0.0, stats.norm(0, 0.3)),
    "normal": (0.0, stats.norm(0, 0.7)),
    "skew": (0.0, stats.gamma(2, -1, 0.7)),
}


class Case(NamedTuple):
    """link(μ) = shift + scale · τ. `on` is "se" for the log noise, or "x" for a covariate.

    Where τ is sparse its zeros stay at 0, and `odds` multiplies their odds.
    """

    law: str
    on: str
    shift: Callable[[np.ndarray], Any] = np.zeros_like
    log_scale: float = 0.0
    log_odds: float = 0.0
    family: str = "normal"


def _line(slope: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: slope * x


CASES = {
    **{f"{law}: none": Case(law, "se") for law in _LAWS},
    **{f"{law}: none, with x": Case(law, "x") for law in ("t₅", "sparse", "weak")},
    "t₅: mean 0.06 log se": Case("t₅", "se", _line(0.06)),
    "t₅: mean log se": Case("t₅", "se", _line(1)),
    "weak: mean 0.06 log se": Case("weak", "se", _line(0.06)),
    "sparse: mean 2 log se": Case("sparse", "se", _line(2)),
    "t₅: scale se^0.1": Case("t₅", "se", log_scale=0.1),
    "t₅: scale se": Case("t₅", "se", log_scale=1),
    "skew: scale se": Case("skew", "se", log_scale=1),
    "skew: scale 1 / se": Case("skew", "se", log_scale=-1),
    "sparse: scale se": Case("sparse", "se", log_scale=1),
    "sparse: null odds se^0.2": Case("sparse", "se", log_odds=0.2),
    "sparse: null odds se²": Case("sparse", "se", log_odds=2),
    "sparse: null odds 1 / se²": Case("sparse", "se", log_odds=-2),
    "t₅: mean 0.04 x": Case("t₅", "x", _line(0.04)),
    "t₅: mean 2 x": Case("t₅", "x", _line(2)),
    "t₅: mean sin 2x": Case("t₅", "x", lambda x: np.sin(2 * x)),
    "t₅: scale e^(0.07 x)": Case("t₅", "x", log_scale=0.07),
    "t₅: scale e^(0.7 x)": Case("t₅", "x", log_scale=0.7),
    "sparse: null odds e^(0.15 x)": Case("sparse", "x", log_odds=0.15),
    "sparse: null odds e^(1.5 x)": Case("sparse", "x", log_odds=1.5),
    **{
        f"{family}, {law}: {name}": Case(law, on, shift, log_scale, family=family)
        for family, law in [("poisson", "normal"), ("binomial", "t₅")]
        for name, on, shift, log_scale in [
            ("none", "se", _line(0), 0),
            ("mean 0.7 log noise", "se", _line(0.7), 0),
            ("scale noise^−0.5", "se", _line(0), -0.5),
            ("mean sin 2x", "x", lambda x: np.sin(2 * x), 0),
        ]
    },
}


class Figures(NamedTuple):
    squared_error: float
    """Over the oracle's."""
    independent: float
    """The same for one prior for all units."""
    coverage: np.ndarray
    """In each quarter of the noise."""
    false_signs: float
    """Their share among `svalue` < 0.05. Any sign is false where μ = 0."""


def simulated(case: Case, n: int, run: int) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """A sample and its μ; and for the first units, the true posterior's mean and variance."""
    rng, (null, law) = np.random.default_rng([n, run]), _LAWS[case.law]
    noise, x = np.exp(rng.uniform(np.log(0.3), np.log(3), n)), rng.normal(size=n)
    if case.family == "binomial":
        noise = np.rint(20 * noise) / 20
    v, covariates = (np.log(noise), None) if case.on == "se" else (x, x)
    shift, scale = case.shift(v), np.exp(case.log_scale * v)
    null = special.expit(special.logit(null) + case.log_odds * v)
    link = (rng.random(n) >= null) * (shift + scale * law.rvs(n, random_state=rng))

    some, edges = slice(_COMPARED), np.r_[-np.inf, (_GRID[1:] + _GRID[:-1]) / 2, np.inf]
    points = np.pad(shift[some, None] + scale[some, None] * _GRID, [(0, 0), (0, 1)])
    prior = np.column_stack([np.outer(1 - null[some], np.diff(law.cdf(edges))), null[some]])
    if case.family == "normal":
        mu, data = link, eb.NormalSample(rng.normal(link, noise), noise, covariates=covariates)
        logs = -0.5 * ((data.z[some, None] - points) / noise[some, None]) ** 2
    elif case.family == "poisson":
        mu, points = np.exp(link), np.exp(np.minimum(points, 20))
        data = eb.PoissonSample(rng.poisson(2 * noise * mu), 2 * noise, covariates=covariates)
        logs = data.z[some, None] * np.log(points) - data.noise[some, None] * points
    else:
        mu, trials = special.expit(link - 1), np.rint(20 * noise).astype(int)
        data = eb.BinomialSample(rng.binomial(trials, mu), trials, covariates=covariates)
        logs = data.z[some, None] * (points - 1) - trials[some, None] * np.logaddexp(0, points - 1)
        points = special.expit(points - 1)
    masses = special.softmax(logs + np.log(np.maximum(prior, 1e-300)), axis=1)
    mean = (masses * points).sum(1)
    return data, mu, mean, (masses * points**2).sum(1) - mean**2


def study(case: Case, n: int, runs: int) -> Figures:
    totals, coverage = np.zeros(5), np.zeros(4)
    for run in range(runs):
        data, mu, mean, variance = simulated(case, n, run)
        found, plain = eb.shrink(data), data.replace(covariates=None)
        pooled = eb.shrink(
            take_rows(plain, slice(_COMPARED)), default_prior(plain, independent=True)
        )
        inside = (found.credible_lower <= mu) & (mu <= found.credible_upper)
        coverage += [inside[rows].mean() for rows in np.array_split(np.argsort(data.noise), 4)]
        listed = np.zeros(n, bool) if found.svalue is None else found.svalue < 0.05
        totals += [
            *(np.sum((each.posterior_mean[:_COMPARED] - mean) ** 2) for each in (found, pooled)),
            variance.sum(),
            np.sum(listed & (found.posterior_mean * mu <= 0)),
            listed.sum(),
        ]
    regret, pooled_regret, risk, wrong, called = totals
    false_signs = wrong / called if called >= 10 * runs else np.nan
    return Figures(1 + regret / risk, 1 + pooled_regret / risk, coverage / runs, false_signs)


def main(runs: str = "12", part: str = "") -> None:
    jax.config.update("jax_enable_x64", True)
    print(
        "| τ: dependence | squared error | with one prior | coverage by quarter | false signs, % |"
    )
    print("|---|--:|--:|---|--:|")
    for name, case in CASES.items():
        if part in name:
            found = study(case, 5_000, int(runs))
            coverage = ", ".join(f"{each:.3f}" for each in found.coverage)
            signs = f"{100 * found.false_signs:.1f}".replace("nan", "")
            errors = f"{found.squared_error:.3f} | {found.independent:.3f}"
            print(f"| {name} | {errors} | {coverage} | {signs} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
