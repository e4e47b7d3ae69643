"""The rows that a job prints, and the checks in them."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import jaxeb as eb
from benchmarks.timing import Seconds, Timing

HEADER = (
    "| Job | Run | Cold, s (wall / CPU) | Warm, s (wall / CPU) | Peak, MB "
    "| Ratio to first row (wall / CPU) | Checks and notes |\n"
    "|---|---|--:|--:|--:|--:|---|"
)


class Unavailable(Exception):
    """A program or a data set is not there."""


class Check(NamedTuple):
    passed: bool
    text: str


def at_most(errors: Any, limit: float, name: str) -> Check:
    """NaN fails."""
    worst = float(np.max(errors))
    return Check(worst <= limit, f"{name} {worst:.1e} (limit {limit:g})")


def certified(result: Any) -> Check:
    failures = np.count_nonzero(np.asarray(result.status) != eb.Status.OK)
    return Check(not failures, f"{failures:,} not `OK`" if failures else "all `OK`")


def ends_of(interval: eb.ConfidenceInterval) -> np.ndarray:
    return np.stack([interval.lower, interval.upper], axis=-1)


def same_ends(ends: np.ndarray, others: np.ndarray, limit: float) -> Check:
    return at_most(np.abs(ends - others) / np.diff(ends), limit, "ends differ, in widths, by")


def _pair(numbers: Seconds | np.ndarray | None, unit: str = "") -> str:
    if numbers is None:
        return ""
    return " / ".join((f"{x:,.0f}" if x >= 100 else f"{x:.3g}") + unit for x in numbers)


class Table:
    """One job's rows. Each is compared with the first, unless it stands `alone`."""

    def __init__(self, job: str):
        self.job, self.passed = job, True
        self.first: Seconds | None = None

    def add(self, run: str, timing: Timing, *notes: Check | str, alone: bool = False) -> None:
        seconds = timing.warm or timing.cold
        ratio = None if alone or self.first is None else np.divide(seconds, self.first)
        self.first = self.first or seconds
        self._print(
            run,
            _pair(timing.cold),
            _pair(timing.warm),
            f"{timing.memory / 1e6:,.0f}",
            _pair(ratio, "×"),
            "; ".join(map(self._recorded, notes)),
        )

    def remark(self, run: str, text: str) -> None:
        self._print(run, "", "", "", "", text)

    @contextlib.contextmanager
    def optional(self) -> Iterator[None]:
        """Go on past a block that needs something which is not installed."""
        try:
            yield
        except ModuleNotFoundError as error:
            self.remark("skipped", f"{error.name} is not installed")
        except Unavailable as error:
            self.remark("skipped", str(error))

    def _recorded(self, note: Check | str) -> str:
        if isinstance(note, str):
            return note
        self.passed &= note.passed
        return note.text if note.passed else f"**FAILED: {note.text}**"

    def _print(self, *cells: str) -> None:
        print("| " + " | ".join((f"`{self.job}`", *cells)) + " |", flush=True)
