"""What a user waits for who asks once: whole processes, and new data."""

import sys

import jax
import numpy as np

import jaxeb as eb
from benchmarks import inputs
from benchmarks.table import Check, Table, certified
from benchmarks.timing import timed, timed_command

_SCRIPT = """
import sys
import jax
jax.config.update("jax_enable_x64", True)
import numpy as np, jaxeb as eb
data = eb.NormalSample(np.loadtxt(sys.argv[1], skiprows=1))
print(eb.confint(eb.PosteriorMean(eb.NormalSample(np.linspace(-3, 3, 201))), data))
"""
_LATER_RUNS, _NEW_DATA_SETS = 3, 10


def _first_and_later(table: Table, name: str, *command: str) -> None:
    first = timed_command(*command)
    later = [timed_command(*command) for _ in range(_LATER_RUNS)]
    same = Check(all(run.result == first.result for run in later), "every run prints the same")
    table.add(name, first._replace(warm=min(run.cold for run in later)), same)


def first_answer(table: Table) -> None:
    """A script for 201 default AMARI intervals, as the first process ever and as a later one."""
    command = sys.executable, "-c", _SCRIPT, str(inputs.prostate_file())
    _first_and_later(table, "AMARI, prostate, 201 z, the whole process", *command)


def command_line(table: Table) -> None:
    """The same from the command line."""
    command = [sys.executable, "-c", "import jaxeb.cli; jaxeb.cli.main()", "intervals"]
    command += [str(inputs.prostate_file()), "--value", "z", "--method", "amari"]
    _first_and_later(table, "`jaxeb intervals prostate.csv`", *command)


def simulated_data_sets(count: int, seed: int) -> list[tuple[int, float, eb.NormalSample]]:
    """Normal priors of 1 to 4 standard errors, and n from 100 to 1e6: even in logs, shuffled."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation(np.geomspace(100, 1e6, count).round().astype(int))
    spreads = rng.permutation(np.geomspace(1, 4, count))
    pairs = zip(sizes, spreads, strict=True)
    return [(n, s, eb.NormalSample(rng.normal(0, np.hypot(1, s), n))) for n, s in pairs]


def new_data(table: Table) -> None:
    """How many of 10 new normal data sets compile again, after a first one and after 11."""
    compiled: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None
    )
    target = inputs.mean_at(np.linspace(-3, 3, 201))

    def compiles(n: int, spread: float, data: eb.NormalSample) -> bool:
        compiled.clear()
        timing = timed(lambda: eb.confint(target, data), once=True)
        name, note = f"n = {n:,}, spread {spread:.1f}", f"{len(compiled)} programs compiled"
        table.add(name, timing, certified(timing.result), note, alone=True)
        return bool(compiled)

    compiles(5000, 2.0, eb.NormalSample(np.random.default_rng(0).normal(0, np.hypot(1, 2), 5000)))
    for seed, name in enumerate(["new data sets", "and as many more"], 1):
        count = sum(compiles(*case) for case in simulated_data_sets(_NEW_DATA_SETS, seed))
        table.remark(name, f"{count} of {_NEW_DATA_SETS} compile again")
