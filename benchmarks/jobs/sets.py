"""Questions about sets of units, on few and on many. Data are simulated."""

import functools

import numpy as np

import jaxeb as eb
from benchmarks.coverage.sets import CUT, effects
from benchmarks.table import Table
from benchmarks.timing import timed


def _shipped(
    analysis: eb.Analysis, data: eb.NormalSample, cuts: list[float]
) -> eb.ConfidenceInterval:
    return analysis.confint(eb.Exaggeration(eb.Among(data, np.c_[cuts], standardized=True)))


def sets(table: Table) -> None:
    """After `prepare`, with the default class and each unit's own se."""
    rng = np.random.default_rng(0)
    at, base = (eb.PosteriorMean(eb.NormalSample(z)) for z in (np.linspace(2, 4, 8), 1.5))
    for n in 1000, 10**6:
        se = np.exp(rng.normal(0, 0.5, n))
        data = eb.NormalSample(rng.normal(effects(rng, n), se), se)
        amari = eb.prepare(data)
        for name, call in {
            "one set": functools.partial(_shipped, amari, data, [CUT]),
            "4 sets": functools.partial(_shipped, amari, data, [CUT, 2.5, 3, 4]),
            "the longest list, from the rows": functools.partial(eb.longest_list, data),
            "8 relativities": functools.partial(amari.confint, eb.Relativity(at, base)),
        }.items():
            table.add(f"{name}, {n:,} units", timed(call), alone=True)
