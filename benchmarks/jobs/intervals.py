"""Intervals from raw data, beside general solvers that are handed the same matrices."""

import importlib
from collections.abc import Callable

import numpy as np
import pandas as pd

import jaxeb as eb
from benchmarks import inputs
from benchmarks.baselines import Optima, paper
from benchmarks.table import Table, certified, ends_of, same_ends
from benchmarks.timing import timed
from jaxeb.kernels.sets import Band
from jaxeb.localizations import Localization
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample
from jaxeb.targets import Target

# Each baseline's name, and its own tolerance that gives about the accuracy of ours.
_BASELINES = {"highs": ("HiGHS, kept warm along z", 1e-6), "clarabel": ("CVXPY + Clarabel", 1e-7)}
_Z = np.linspace(-3, 3, 2001)


def ranges(
    largest: Callable[..., Optima], constraint: tuple, terms: tuple[np.ndarray, ...], tol: float
) -> np.ndarray:
    """Both ends of every ratio, from one model."""
    values, weights = terms
    found = largest(constraint, np.vstack([-values, values]), np.vstack([weights, weights]), tol)
    return found.value.reshape(2, -1).T * [-1, 1]


def _localized(
    table: Table,
    run: str,
    target: Target,
    data: Sample,
    priors: PriorClass,
    localization: Localization,
    baseline: str,
) -> None:
    method = eb.FLocalization(localization)
    ours = timed(lambda: eb.confint(target, data, priors, method))
    table.add(run, ours, certified(ours.result))

    largest = importlib.import_module(f"benchmarks.baselines.{baseline}").largest_ratios
    analysis, (name, tol) = eb.prepare(data, priors, method), _BASELINES[baseline]
    constraint = inputs.confidence_set(analysis, localization, 0.05)
    terms = inputs.ratio_terms(target, analysis)
    theirs = timed(lambda: ranges(largest, constraint, terms, tol))
    ends = ends_of(ours.result)
    short = np.abs(ends - theirs.result) > 1e-3 * np.diff(ends)
    # A general solver can stop early in thin cells. Then a prior of the set must attain our end.
    attained = _attained(np.asarray(analysis.extremes(target)), constraint, terms)
    inside = np.all((theirs.result - ends) * [1, -1] > 0, where=short)
    table.add(
        name,
        theirs,
        same_ends(ends, np.where(short & inside, attained, theirs.result), 1e-3),
        *[f"stops short of a feasible prior at {short.sum()} ends"] * bool(short.any()),
    )


def _attained(weights: np.ndarray, constraint: tuple, terms: tuple[np.ndarray, ...]) -> np.ndarray:
    """The ratios at each target's two priors, or NaN at a prior outside the set."""
    fitted = weights @ constraint[0].T
    if isinstance(constraint, Band):
        strain = np.max(np.abs(fitted - constraint.centre) / constraint.radius, axis=-1)
    else:
        _, observed, n, threshold = constraint
        strain = n * np.sum((fitted - observed) ** 2 / fitted, axis=-1) / threshold
    mass = weights * terms[1][:, None]
    ratios = np.sum(mass * terms[0][:, None], axis=-1) / mass.sum(-1)
    return np.where(strain <= 1 + 1e-6, ratios, np.nan)


def floc(table: Table) -> None:
    """F-localization at 2,001 z, against HiGHS."""
    data, run = eb.NormalSample(inputs.prostate()), "DKW, prostate, 2,001 z"
    _localized(table, run, inputs.mean_at(_Z), data, inputs.location_class(), eb.DKW(), "highs")


def other_tables(table: Table) -> None:
    """The `floc` job on tables that no constant was tuned to, as z-scores."""
    for name, value, se in (
        ("gwas_bmi", "beta", "se"),
        ("ab_tests", "lift", "se"),
    ):
        rows = pd.read_csv(inputs.shared_file(f"{name}.csv"))
        z = (rows[value] / rows[se]).to_numpy()
        reach = np.quantile(np.abs(z), 0.995)
        priors = eb.NormalLocationMixtures(np.linspace(-reach, reach, 121), scale=0.25)
        table.first, target = None, inputs.mean_at(_Z)
        _localized(
            table, f"DKW, {name}, 2,001 z", target, eb.NormalSample(z), priors, eb.DKW(), "highs"
        )


def chi_squared(table: Table) -> None:
    """χ² intervals for Lord and Cressie's scores, against Clarabel."""
    target = eb.PosteriorMean(eb.BinomialSample(np.arange(21), 20))
    priors, run = eb.DiscretePriors(np.linspace(0, 1, 300)), "χ², Lord–Cressie, 21 z"
    _localized(table, run, target, eb.examples.lord_cressie(), priors, eb.ChiSquared(), "clarabel")


def poisson(table: Table) -> None:
    """χ² intervals for simulated counts with exposures, against Clarabel."""
    rng = np.random.default_rng(11)
    exposure = rng.integers(1, 13, 300_000) / 12
    data = eb.PoissonSample(rng.poisson(exposure * 12 * rng.beta(2, 5, exposure.size)), exposure)
    target = eb.PosteriorMean(eb.PoissonSample(np.arange(16)))
    priors, run = eb.DiscretePriors(np.linspace(0, 12, 500)), "χ², simulated, n = 3e5, 16 z"
    _localized(table, run, target, data, priors, eb.ChiSquared(), "clarabel")


def binomial(table: Table) -> None:
    """DKW intervals for simulated successes in unequal trials, against HiGHS."""
    rng = np.random.default_rng(12)
    trials = rng.integers(100, 201, 20_000)
    data = eb.BinomialSample(rng.binomial(trials, rng.beta(1.5, 2.5, trials.size)), trials)
    target = eb.PosteriorMean(eb.BinomialSample(np.arange(151), 150))
    priors, run = eb.DiscretePriors(np.linspace(0, 1, 200)), "DKW, simulated, n = 2e4, 151 z"
    _localized(table, run, target, data, priors, eb.DKW(), "highs")


def _against_paper(table: Table, z: np.ndarray, some: list[int]) -> None:
    data, priors = eb.NormalSample(inputs.prostate()), inputs.location_class()
    # The paper's pilot, whose error of 0.01 it does not count.
    method = eb.AMARI(eb.DensityBand())
    ours = timed(lambda: eb.confint(inputs.mean_at(z), data, priors, method, level=0.94))
    table.add(f"AMARI, prostate, {z.size:,} z", ours, certified(ours.result))

    from benchmarks.baselines import clarabel

    analysis, (name, tol) = eb.prepare(data, priors), _BASELINES["clarabel"]
    band, cells = (
        inputs.confidence_set(analysis, eb.DensityBand(), 0.01),
        inputs.cell_design(analysis),
    )
    terms = inputs.ratio_terms(inputs.mean_at(z[some]), analysis)
    modulus = clarabel.modulus_solver(band, cells[0], 1e-6)
    modulus(terms[1][0], 1.0)  # CVXPY compiles on the first solve.

    def baseline() -> np.ndarray:
        pilots = ranges(clarabel.largest_ratios, band, terms, tol)
        return np.array(
            [paper.interval(modulus, cells, *one) for one in zip(pilots, *terms, strict=True)]
        )

    theirs, ends = timed(baseline, once=True), ends_of(ours.result)[some]
    table.add(
        f"the paper's 28 δ on {name}",
        theirs.scaled(z.size / len(some)),
        # Ours is tuned for length and the paper's for squared error, so they are only close.
        same_ends(ends, theirs.result, 0.1),
        f"ours is {np.mean(np.diff(ends) / np.diff(theirs.result)):.3f} times as long",
        *[f"scaled from {len(some)} z"] * (z.size > 1),
    )


def amari(table: Table) -> None:
    """AMARI at 2,001 z, against the paper's algorithm."""
    _against_paper(table, _Z, [200, 1200])


def amari_one(table: Table) -> None:
    """AMARI at one z, against the paper's algorithm."""
    _against_paper(table, np.array([2.0]), [0])
