"""How `shrink` predicts on real tables whose effects go with their noise.

python -m benchmarks.dependence_tables
"""

from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import jaxeb as eb
from benchmarks import inputs
from benchmarks.baselines import r
from jaxeb.shrinkage.prior import default_prior


def _table(name: str) -> pd.DataFrame:
    return pd.read_csv(inputs.shared_file(name))


def batting() -> None:
    """The squared error for the second half-season, as a share of that of the raw averages.

    It is on the arcsine scale, less its noise (Brown 2008). The first share is of H / AB, and the
    second of Brown's (H + 1/4) / (AB + 1/2).
    """
    batters = _table("batting_2005.csv")
    later = batters[batters.AB2 > 10]

    def angle(hits: Any, tries: Any) -> np.ndarray:
        return np.arcsin(np.sqrt((hits + 0.25) / (tries + 0.5)))

    def error(predicted: np.ndarray) -> float:
        return np.sum((angle(later.H2, later.AB2) - predicted) ** 2 - 0.25 / later.AB2)

    data = eb.BinomialSample(batters.H, batters.AB)
    means = {
        "one prior": eb.shrink(data, default_prior(data, independent=True)).posterior_mean,
        "default": eb.shrink(data).posterior_mean,
        "with pitcher": eb.shrink(data.replace(covariates=batters.pitcher)).posterior_mean,
        "beta-binomial regression": _beta_binomial(data, np.log(batters.AB)),
        "the same with pitcher": _beta_binomial(data, np.log(batters.AB), batters.pitcher),
    }
    raw = np.array([error(np.arcsin(np.sqrt(later.H / later.AB))), error(angle(later.H, later.AB))])
    for name, mean in means.items():
        print(f"batting, {name}: {(error(np.arcsin(np.sqrt(mean[later.index]))) / raw).round(3)}")


def _beta_binomial(data: Any, *columns: Any) -> np.ndarray:
    """Posterior means under beta priors of one size, whose log odds are linear in the columns."""

    def shapes(x: np.ndarray) -> np.ndarray:
        log_odds = x[1] + x[2:] @ np.array(columns)
        return np.exp(x[0]) * special.expit([log_odds, -log_odds])

    def loss(x: np.ndarray) -> float:
        return -stats.betabinom.logpmf(data.z, data.trials, *shapes(x)).sum()

    a, b = shapes(optimize.minimize(loss, np.r_[5, -1, np.zeros(len(columns))]).x)
    return (a + data.z) / (a + b + data.trials)


def airway() -> None:
    """The log-likelihood of a random half of the genes, under a fit to the other half."""
    genes = _table("deseq2_airway.csv")
    z, se = genes.log2FoldChange.to_numpy(), genes.lfcSE.to_numpy()
    held = np.random.default_rng(0).random(z.size) < 0.5
    prior = eb.shrink(eb.NormalSample(z[~held], se[~held])).prior
    print(f"airway: {eb.shrink(eb.NormalSample(z[held], se[held]), prior).log_likelihood:.1f}")
    for alpha in (0, 1):
        print(f"airway, ashr with alpha = {alpha}: {r.ash_held_out(z, se, held, alpha).round(1)}")


def neighbourhoods(splits: int = 100) -> None:
    """Zones are ranked by z + se·ε/3, and the top third is judged by the independent z − 3 se·ε."""
    zones = _table("neighbourhoods.csv").dropna()
    z, se, x = zones[["theta25", "se25", "stayer25"]].to_numpy().T
    rng, noise, gains = np.random.default_rng(0), se * np.hypot(1, 1 / 3), []
    for _ in range(splits):
        errors = se * rng.normal(size=z.size)
        seen, judge = z + errors / 3, z - 3 * errors
        ours = eb.shrink(eb.NormalSample(seen, noise, covariates=x)).posterior_mean
        tops = np.argsort([ours, _normal_shrinkage(seen, noise, x), seen])[:, -z.size // 3 :]
        gains.append(judge[tops].mean(1) - judge.mean())
    ours, normal, raw = np.transpose(gains)
    print(
        f"neighbourhoods, the top third's gain: {ours.mean():.3f}; by normal shrinkage "
        f"{normal.mean():.3f} (the difference's se is {stats.sem(ours - normal):.3f}); "
        f"by z {raw.mean():.3f}"
    )


def _normal_shrinkage(z: np.ndarray, se: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Posterior means under μ ~ N(a + b x, s²), fitted by maximum likelihood."""

    def fit(sd: float) -> tuple[float, np.ndarray]:
        total = np.hypot(sd, se)
        line = np.polyval(np.polyfit(x, z, 1, w=1 / total), x)
        return stats.norm.logpdf(z, line, total).sum(), line + (sd / total) ** 2 * (z - line)

    return max(map(fit, np.geomspace(0.01, 1, 40)), key=lambda found: found[0])[1]


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    batting()
    neighbourhoods()
    airway()
