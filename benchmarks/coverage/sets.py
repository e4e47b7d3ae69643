"""`python -m benchmarks.coverage.sets`: targets about sets of units, relativities and lists.

Data are simulated, from priors that lie on no grid. True values use none of jaxeb.
"""

import re
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import numpy as np
import pandas as pd
import typer
from scipy import stats

import jaxeb as eb
from benchmarks.coverage.cases import Case, Question, Rng
from benchmarks.coverage.study import measure
from jaxeb.samples import Sample
from jaxeb.targets import Target

CUT = stats.norm.isf(0.025)
_AMARI = {"AMARI": eb.AMARI()}
_SLAB, _NULLS, _NODES = stats.laplace(0.3, 1.7), 0.6, 2000
_SHAPE, _SCALE = 1.3, 0.12


def effects(rng: Rng, n: int) -> np.ndarray:
    return _SLAB.rvs(n, rng) * (rng.random(n) > _NULLS)


def true_values(se: np.ndarray, scale: np.ndarray, cut: float = CUT) -> dict[str, float]:
    """For units with μ = scale · effect, among those with |z| ≥ cut · se; the mean is for z > 0."""
    slab = _SLAB.ppf((np.arange(_NODES) + 0.5) / _NODES)
    weights = np.append(_NULLS, np.full(_NODES, (1 - _NULLS) / _NODES))
    mu, se = np.append(0, slab) * scale[:, None], se[:, None]
    up, down = stats.norm.sf(cut - mu / se), stats.norm.sf(cut + mu / se)
    signed = (up - down) * mu
    curse = se * (stats.norm.pdf(cut - mu / se) + stats.norm.pdf(cut + mu / se))

    def ratio(top: np.ndarray, bottom: np.ndarray) -> float:
        return (top @ weights).sum() / (bottom @ weights).sum()

    return {
        "mean": ratio(up * mu, up),
        "exaggeration": ratio(signed + curse, signed),
        "false signs": ratio(up * (mu <= 0) + down * (mu >= 0), up + down),
        "replication": ratio(up**2 + down**2, up + down),
    }


class SetQuestion(NamedTuple):
    name: str
    kind: Callable[[eb.Among], Target]
    truth: float
    z: np.ndarray = np.array([CUT])

    def ask(self, sample: Sample) -> tuple[Target, np.ndarray]:
        among = eb.Among(sample, [[CUT]], absolute=self.name != "mean", standardized=True)
        return self.kind(among), np.array([self.truth])


def _questions(se: np.ndarray, scale: np.ndarray) -> list:
    kinds = eb.PosteriorMean, eb.Exaggeration, eb.FalseSignRate, eb.ReplicationProbability
    truths = true_values(se, scale).items()
    return [SetQuestion(name, kind, x) for kind, (name, x) in zip(kinds, truths, strict=True)]


def _experiments(name: str, n: int, dependent: bool) -> Case:
    """If `dependent`, effects grow with the se, and are larger in one of two groups."""
    se, group = np.geomspace(0.4, 2.5, n), np.arange(n) % 2
    scale = (np.sqrt(se) * 1.5**group) ** dependent
    covariates = {"group": group} if dependent else None

    def simulate(rng: Rng) -> Sample:
        return eb.NormalSample(rng.normal(scale * effects(rng, n), se), se, covariates=covariates)

    return Case("sets", name, n, simulate, None, _questions(se, scale), _AMARI)


def _published(rng: Rng) -> Sample:
    z = abs(rng.normal(effects(rng, 1000)))
    return eb.SelectedSample(eb.FoldedNormalSample(z[z >= CUT]), CUT)


def _claims(rng: Rng) -> Sample:
    exposure = rng.uniform(0.1, 1, 50_000)
    return eb.PoissonSample(rng.poisson(exposure * rng.gamma(_SHAPE, _SCALE, 50_000)), exposure)


def cases() -> list[Case]:
    z, one = np.array([1.0, 2.0]), np.ones(1)
    at, base = (eb.PosteriorMean(eb.PoissonSample(claims)) for claims in (z, 0))
    comparisons = [
        Question("relativity", eb.Relativity(at, base), z, 1 + z / _SHAPE),
        Question("difference", eb.Difference(at, base), z, z * _SCALE / (1 + _SCALE)),
    ]
    return [
        _experiments("own se", 300, False),
        _experiments("covariate", 1000, True),
        Case("sets", "published", 1000, _published, None, _questions(one, one)[1:], _AMARI),
        Case("sets", "claims", 50_000, _claims, None, comparisons, _AMARI),
    ]


def lists(runs: int, seed: int, n: int = 3000, rate: float = 0.05) -> pd.Series:
    """How often the list's true rate holds, and its own share of wrong signs does."""
    rows, levels = [], np.geomspace(0.4, 2.5, 30)
    se = np.resize(levels, n)
    for rng in np.random.default_rng(seed).spawn(runs):
        mu = np.sqrt(se) * effects(rng, n)
        z = rng.normal(mu, se)
        found, true = eb.longest_list(eb.NormalSample(z, se), rate), 0.0
        if found.rows.size:
            true = true_values(levels, np.sqrt(levels), found.threshold)["false signs"]
        wrong = np.sum((mu * z)[found.rows] <= 0) / max(found.rows.size, 1)
        rows.append((true <= rate, wrong <= rate, true, found.rows.size))
    return pd.DataFrame(rows, columns=["rate holds", "share holds", "true rate", "length"]).mean()


def main(
    runs: Annotated[int, typer.Option(min=1, help="Data sets for each case.")] = 400,
    only: Annotated[str, typer.Option(help="A pattern in a case's name, or 'lists'.")] = "",
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    jax.config.update("jax_enable_x64", True)
    shown = ["case", "n", "runs", "target", "z", "truth", "coverage", "length", "unbounded"]
    for case in (case for case in cases() if re.search(only, case.name)):
        typer.echo(measure(case, "AMARI", runs, seed)[shown].round(3).to_string(index=False))
    if re.search(only, "lists"):
        typer.echo(f"lists, {runs} runs\n{lists(runs, seed).round(3).to_string()}")


if __name__ == "__main__":
    typer.run(main)
