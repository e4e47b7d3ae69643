"""Run one method on many simulated data sets, and count."""

import contextlib
import warnings
import zlib
from collections.abc import Iterator

import numpy as np
import pandas as pd

import jaxeb as eb
from benchmarks.coverage.cases import Case
from jaxeb.methods import Method
from jaxeb.verdicts import RejectedError

LEVEL = 0.95
_TOL = 1e-2
_ROUNDING = 1e-9


@contextlib.contextmanager
def _rejections_pass() -> Iterator[None]:
    """Empty and loose results are counted, not announced."""
    with warnings.catch_warnings(), contextlib.suppress(RejectedError):
        warnings.filterwarnings("ignore", "The data reject|.* results are LOOSE")
        yield


def _one_run(case: Case, method: Method, rng: np.random.Generator) -> np.ndarray:
    """Lower ends, upper ends and statuses, by question and z."""
    found = np.full((3, len(case.questions), len(case.questions[0].z)), np.nan)
    found[2] = eb.Status.EMPTY
    sample = case.simulate(rng)
    # A fixed rank keeps the solvers' compiled code from one data set to the next.
    rank = 32 if sample.discrete else 16 if isinstance(method, eb.AMARI) else 24
    with _rejections_pass():
        analysis = eb.prepare(sample, case.priors, method, level=LEVEL, tol=_TOL, rank=rank)
        for index, question in enumerate(case.questions):
            with _rejections_pass():
                interval = analysis.confint(question.target)
                found[:, index] = interval.lower, interval.upper, interval.status
    return found


def measure(case: Case, method: str, runs: int, seed: int = 0) -> pd.DataFrame:
    """A row for each target and z. An empty interval is a miss, and has no part in the length.

    `together` is the share of runs in which all of the case's intervals held at once. Every method
    sees the same data sets.
    """
    rngs = np.random.default_rng([seed, zlib.crc32(case.name.encode())]).spawn(runs)
    lower, upper, status = np.stack([_one_run(case, case.methods[method], rng) for rng in rngs], 1)
    truth = np.stack([question.truth for question in case.questions])
    held = (lower <= truth + _ROUNDING) & (truth - _ROUNDING <= upper)
    columns = {
        "target": np.repeat([question.name for question in case.questions], truth.shape[1]),
        "z": [question.z for question in case.questions],
        "truth": truth,
        "coverage": held.mean(0),
        "length": pd.DataFrame((upper - lower).reshape(runs, -1)).mean(),
        "empty": (status == eb.Status.EMPTY).mean(0),
        "loose": (status == eb.Status.LOOSE).mean(0),
    }
    labels = {"part": case.part, "case": case.name, "n": case.n, "method": method, "runs": runs}
    flat = {name: np.ravel(column) for name, column in columns.items()}
    return pd.DataFrame({**labels, **flat, "together": held.all((1, 2)).mean()})
