"""What takes an accelerator's time and can be counted anywhere: steps in sequence, and kernels."""

import collections
import re

import jax
import numpy as np

import jaxeb as eb
from benchmarks import inputs
from benchmarks.table import Check, Table, certified
from benchmarks.timing import timed
from jaxeb.kernels.conic.problems import Minimax
from jaxeb.kernels.conic.solver import each_side
from jaxeb.kernels.staging.tuning import ACCELERATOR, tuned_as

_MOST_STEPS = 100
_counts: collections.Counter = collections.Counter()


class _CountedNewton(eb.Newton):
    def run(self, frame, shared, problems, wanted, *rest):
        jax.debug.callback(lambda count: _counts.update(problems=int(count)), wanted.sum())
        return super().run(frame, shared, problems, wanted, *rest)

    def advance(self, *arguments):
        jax.debug.callback(lambda: _counts.update(steps=1))
        return super().advance(*arguments)


def steps(table: Table) -> None:
    """The steps in sequence for 10,000 AMARI intervals, with an accelerator's batch sizes."""
    data, target = eb.NormalSample(inputs.prostate()), inputs.mean_at(np.linspace(-3, 3, 10_000))
    analysis = eb.prepare(data, inputs.location_class(), solver=_CountedNewton())
    with tuned_as(ACCELERATOR):
        ours = timed(lambda: analysis.confint(target), once=True)
    jax.effects_barrier()
    said = f"{_counts['steps']} `Newton` steps in sequence, over {_counts['problems']:,} problems"
    checks = certified(ours.result), Check(_counts["steps"] <= _MOST_STEPS, said)
    table.add("AMARI, prostate, 10,000 z", ours, *checks)

    (fold,) = analysis.engine.folds
    frame = Minimax.frame(fold.region, fold.design)
    problems = Minimax(np.ones((2, 2, fold.design.shape[1])), np.ones((2, 2)))
    for solver in (eb.Newton(), eb.Projected()):
        table.remark(f"one `{type(solver).__name__}` step", _operations(solver, frame, problems))


def _operations(solver, frame, problems) -> str:
    """The kernels in the compiled code of `advance`. That of a loop in it is counted once."""
    shared, programs = solver.setup(frame), each_side(lambda one: one.program(frame))(problems)
    states = each_side(lambda program: solver.start(shared, program))(programs)

    def advance(shared, programs, states):
        return each_side(lambda *own: solver.advance(shared, *own, 1e-6))(programs, states)

    text = jax.jit(advance).lower(shared, programs, states).compile().as_text()
    count = len(re.findall(r" (?:fusion|custom-call|dot|reduce-window)\(", _outside_fusions(text)))
    return f"{count} compiled kernels for a minimax problem"


def _outside_fusions(text: str) -> str:
    fused = set(re.findall(r"calls=(%\S+?),?\s", text))
    return "".join(part for part in text.split("\n\n") if part.split(" ", 1)[0] not in fused)
