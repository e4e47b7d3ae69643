"""Run one method on many simulated data sets, and count."""

import contextlib
import time
import warnings
import zlib
from collections.abc import Iterator

import numpy as np
import pandas as pd

import jaxeb as eb
from benchmarks.coverage.cases import Case
from jaxeb.methods import Method
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample
from jaxeb.statuses import RejectedError

LEVEL = 0.95
_TOL = 1e-2
_ROUNDING = 1e-9


@contextlib.contextmanager
def _rejections_pass() -> Iterator[None]:
    """Empty and loose results are counted, not announced."""
    with warnings.catch_warnings(), contextlib.suppress(RejectedError):
        warnings.filterwarnings("ignore", "The data reject|.* results are LOOSE")
        yield


def _as_published(sample: Sample, priors: PriorClass | None, method: Method) -> tuple:
    """The class, method and level that the authors would take in place of the defaults."""
    priors = priors or eb.default_priors(sample, independent=True)
    band = eb.ChiSquared() if sample.discrete else eb.DensityBand()
    if isinstance(method, eb.AMARI) and not method.simultaneous:
        return priors, eb.AMARI(band), LEVEL - 0.01
    if isinstance(method, eb.FLocalization) and not method.localization and sample.clusters is None:
        method = eb.FLocalization(band if sample.discrete else eb.DKW())
    return priors, method, LEVEL


def _one_run(case: Case, method: Method, rng: np.random.Generator, published: bool) -> np.ndarray:
    """Lower ends, upper ends, statuses and true values, by question and z."""
    found = np.full((4, len(case.questions), len(case.questions[0].z)), np.nan)
    found[2] = eb.Status.EMPTY
    sample = case.simulate(rng)
    # A fixed rank keeps the solvers' compiled code from one data set to the next.
    rank = None if case.priors is None or case.priors.continuum() else 32
    asked = [question.ask(sample) for question in case.questions]
    found[3] = [truth for _, truth in asked]
    with _rejections_pass():
        priors, level = case.priors, LEVEL
        if published:
            priors, method, level = _as_published(sample, priors, method)
        analysis = eb.prepare(sample, priors, method, level=level, tol=_TOL, rank=rank)
        for index, (target, _) in enumerate(asked):
            with _rejections_pass():
                interval = analysis.confint(target)
                found[:3, index] = interval.lower, interval.upper, interval.status
    return found


def measure(
    case: Case, method: str, runs: int, seed: int = 0, published: bool = False
) -> pd.DataFrame:
    """A row for each target and z. An empty interval is a miss. Only finite ones have a length.

    `together` is the share of runs in which all of the case's intervals held at once; for
    simultaneous AMARI, all of one call's. Every method sees the same data sets.
    """
    rngs = np.random.default_rng([seed, zlib.crc32(case.name.encode())]).spawn(runs)
    found, clock = [], [time.process_time()]
    for rng in rngs:
        found.append(_one_run(case, case.methods[method], rng, published))
        clock.append(time.process_time())
    lower, upper, status, truth = np.stack(found, 1)
    held = (lower <= truth + _ROUNDING) & (truth - _ROUNDING <= upper)
    length = upper - lower
    by_call = getattr(case.methods[method], "simultaneous", False)
    together = held.all(2).mean(0) if by_call else held.all((1, 2)).mean()

    def finite_mean(values: np.ndarray) -> pd.Series:
        return pd.DataFrame(np.where(np.isinf(values), np.nan, values).reshape(runs, -1)).mean()

    columns = {
        "target": np.repeat([question.name for question in case.questions], truth.shape[2]),
        "z": [question.z for question in case.questions],
        "truth": truth.mean(0),
        "coverage": held.mean(0),
        "length": finite_mean(length),
        "lower": finite_mean(lower),
        "upper": finite_mean(upper),
        "unbounded": np.isinf(length).mean(0),
        "empty": (status == eb.Status.EMPTY).mean(0),
        "loose": (status == eb.Status.LOOSE).mean(0),
    }
    name = method + ", published" * published
    labels = {"part": case.part, "case": case.name, "n": case.n, "method": name, "runs": runs}
    flat = {name: np.ravel(column) for name, column in columns.items()}
    whole = {"together": together.min(), "seconds": np.median(np.diff(clock))}
    return pd.DataFrame(labels | flat | whole)
