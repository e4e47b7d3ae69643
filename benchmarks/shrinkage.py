"""How `shrink` does on simulated data, beside an oracle that knows the prior.

python -m benchmarks.shrinkage [share of the runs] [part of a case's name]
"""

import sys
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special, stats

import jaxeb as eb

RUNS = {100: 200, 1_000: 60, 10_000: 20}
# The oracle scores this many units of each run.
_COMPARED = 2_000


class Case(NamedTuple):
    """A prior: `null` at exactly 0, and the rest shared among SciPy's `laws`."""

    family: str
    laws: list[tuple[float, Any]]
    null: float = 0.0


def _case(family: str, *laws: Any, shares: tuple[float, ...] = (1.0,), null: float = 0.0) -> Case:
    return Case(family, [(s * (1 - null), law) for s, law in zip(shares, laws, strict=True)], null)


def _gamma(shape: float, mean: float) -> Any:
    return stats.gamma(shape, scale=mean / shape)


_N, _BETA = stats.norm, stats.beta
CASES = {
    "normal: N(0, 0.2²)": _case("normal", _N(0, 0.2)),
    "normal: N(0, 0.3²)": _case("normal", _N(0, 0.3)),
    "normal: N(0, 0.7²)": _case("normal", _N(0, 0.7)),
    "normal: N(0, 2²)": _case("normal", _N(0, 2)),
    "normal: N(1, 0.5²)": _case("normal", _N(1, 0.5)),
    "normal: N(−2.3, 0.35²)": _case("normal", _N(-2.3, 0.35)),
    "normal: exponential, mean 1.5": _case("normal", _gamma(1, 1.5)),
    "normal: t₃": _case("normal", stats.t(3)),
    "normal: 0.3 t₃": _case("normal", stats.t(3, scale=0.3)),
    "normal: ±2, sd 0.3": _case("normal", _N(-2, 0.3), _N(2, 0.3), shares=(0.5, 0.5)),
    "normal: 90% N(0, 0.15²), N(0, 3²)": _case("normal", _N(0, 0.15), _N(0, 3), shares=(0.9, 0.1)),
    "normal: 98% zero, N(0, 3²)": _case("normal", _N(0, 3), null=0.98),
    "normal: 90% zero, N(0, 3²)": _case("normal", _N(0, 3), null=0.9),
    "normal: 80% zero, N(3, 1)": _case("normal", _N(3, 1), null=0.8),
    "normal: 50% zero, N(0, 2²)": _case("normal", _N(0, 2), null=0.5),
    "poisson: gamma(5), mean 0.02": _case("poisson", _gamma(5, 0.02)),
    "poisson: gamma(2), mean 0.15": _case("poisson", _gamma(2, 0.15)),
    "poisson: gamma(30), mean 3": _case("poisson", _gamma(30, 3)),
    "poisson: gamma(0.5), mean 2": _case("poisson", _gamma(0.5, 2)),
    "poisson: log-normal(0, 1)": _case("poisson", stats.lognorm(1)),
    "poisson: modes 2 and 11": _case("poisson", _gamma(9, 2), _gamma(40, 11), shares=(0.7, 0.3)),
    "binomial: beta(60, 170)": _case("binomial", _BETA(60, 170)),
    "binomial: beta(0.7, 12)": _case("binomial", _BETA(0.7, 12)),
    "binomial: beta(0.5, 0.5)": _case("binomial", _BETA(0.5, 0.5)),
    "binomial: uniform(0.35, 0.8)": _case("binomial", stats.uniform(0.35, 0.45)),
    "binomial: modes 0.2 and 0.7": _case(
        "binomial", _BETA(8, 32), _BETA(28, 12), shares=(0.6, 0.4)
    ),
}

# The edges of the oracle's cells.
_EDGES = {
    "normal": 0.5 * np.sinh(np.linspace(-6.5, 6.5, 1001)),
    "poisson": 0.01 * np.sinh(np.linspace(0, 12, 1501)),
    "binomial": np.sin(np.linspace(0, np.pi / 2, 1001)) ** 2,
}


class Figures(NamedTuple):
    coverage: float
    length: float
    """Over the oracle's, as is `squared_error`."""
    squared_error: float
    false_signs: float
    """Their expected share among `svalue` < 0.05, given z. Any sign is false where μ = 0."""
    lfdr: float
    """Its mean, which estimates the share of exact zeros."""


def simulated(case: Case, n: int, run: int) -> tuple[Any, np.ndarray]:
    """A sample and its μ. In odd runs each unit has its own noise."""
    rng, unequal = np.random.default_rng([n, run]), run % 2
    shares, laws = zip(*case.laws, strict=True)
    draws = np.array([*(law.rvs(n, random_state=rng) for law in laws), np.zeros(n)])
    mu = draws[rng.choice(len(draws), n, p=[*shares, case.null]), np.arange(n)]
    if case.family == "normal":
        se = 2 ** rng.uniform(-1, 1, n) if unequal else np.ones(n)
        return eb.NormalSample(rng.normal(mu, se), se), mu
    if case.family == "poisson":
        exposure = rng.integers(1, 13, n) / 6 if unequal else np.ones(n)
        return eb.PoissonSample(rng.poisson(exposure * mu), exposure), mu
    trials = rng.integers(5, 41, n) if unequal else np.full(n, 20)
    return eb.BinomialSample(rng.binomial(trials, mu), trials), mu


def oracle(case: Case, z: np.ndarray, noise: np.ndarray, sign: np.ndarray) -> list[np.ndarray]:
    """The true posterior's mean, variance, 95% length, and chance that `sign` is false."""
    edges = _EDGES[case.family]
    prior = sum(share * np.diff(law.cdf(edges)) for share, law in case.laws)
    zero = np.abs(edges).argmin()
    edges, prior = np.insert(edges, zero, 0.0), np.insert(prior, zero, case.null)
    cells = np.flatnonzero(prior > 1e-14)
    starts, widths, prior = edges[cells], np.diff(edges)[cells], prior[cells]
    mu, z, noise = starts + widths / 2, z[:, None], noise[:, None]
    if case.family == "normal":
        logs = -0.5 * ((z - mu) / noise) ** 2
    elif case.family == "poisson":
        logs = z * np.log(mu) - noise * mu
    else:
        logs = z * np.log(mu) + (noise - z) * np.log1p(-mu)
    masses = special.softmax(logs + np.log(prior), axis=1)
    mean, below, rows = masses @ mu, masses.cumsum(1), np.arange(len(z))

    def quantile(q: float) -> np.ndarray:
        cell = (below < q).sum(1)
        return starts[cell] + widths[cell] * (1 - (below[rows, cell] - q) / masses[rows, cell])

    false = np.where(sign > 0, masses @ (mu < 1e-12), masses @ (mu > -1e-12))
    return [mean, masses @ mu**2 - mean**2, quantile(0.975) - quantile(0.025), false]


def study(case: Case, n: int, runs: int) -> Figures:
    totals = np.zeros(8)
    for run in range(runs):
        data, mu = simulated(case, n, run)
        found, some = eb.shrink(data), slice(_COMPARED)
        lower, upper, estimate = found.credible_lower, found.credible_upper, found.posterior_mean
        mean, variance, length, false = oracle(case, data.z[some], data.noise[some], estimate[some])
        listed = np.zeros(false.size) if found.svalue is None else found.svalue[some] < 0.05
        totals += [
            np.mean((lower <= mu) & (mu <= upper)),
            np.sum((upper - lower)[some]),
            length.sum(),
            np.sum((estimate[some] - mean) ** 2),
            variance.sum(),
            listed @ false,
            listed.sum(),
            np.nan if found.lfdr is None else found.lfdr.mean(),
        ]
    covered, length, best_length, regret, risk, wrong, called, lfdr = totals
    # Where there is hardly a discovery, their share says nothing.
    false_signs = wrong / called if called >= runs else np.nan
    return Figures(
        covered / runs, length / best_length, 1 + regret / risk, false_signs, lfdr / runs
    )


def main(share: str = "1", part: str = "") -> None:
    jax.config.update("jax_enable_x64", True)
    sizes = ", ".join(f"{n:,}" for n in RUNS)
    print(f"| prior | coverage at n = {sizes} | false signs, % | length | squared error | lfdr |")
    print("|---|---|---|--:|--:|--:|")
    for name, case in CASES.items():
        if part in name:
            found = [study(case, n, round(float(share) * runs)) for n, runs in RUNS.items()]
            coverage = ", ".join(f"{each.coverage:.3f}" for each in found)
            signs = ", ".join(f"{100 * each.false_signs:.1f}" for each in found)
            signs = signs.replace("nan, nan, nan", "").replace("nan", "–")
            ratios = f"{found[-1].length:.2f} | {found[-1].squared_error:.3f}"
            lfdr = f"{found[-1].lfdr:.2f}" if case.null else ""
            print(f"| {name} | {coverage} | {signs} | {ratios} | {lfdr} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
