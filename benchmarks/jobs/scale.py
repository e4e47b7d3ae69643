"""Large inputs, and how the cost grows with n, the number of z and the grid. Data are simulated."""

import functools

import numpy as np

import jaxeb as eb
from benchmarks import inputs
from benchmarks.jobs.intervals import ranges
from benchmarks.table import Check, Table, at_most, certified, ends_of, same_ends
from benchmarks.timing import timed

_ROWS = 1_000_000
_Z = np.linspace(-3, 3, 201)


def _near_truth(interval: eb.ConfidenceInterval) -> Check:
    """A right interval misses now and then, but not by much."""
    truth = np.asarray(interval.target(inputs.true_prior()))
    miss = np.abs(truth - np.clip(truth, interval.lower, interval.upper))
    return at_most(miss / (interval.upper - interval.lower), 0.5, "misses the truth, in widths, by")


def large_n(table: Table) -> None:
    """The pass over 1e8 values, against numpy.histogram and a tenth of the data."""
    z, _ = inputs.simulated(10**8)
    whole = timed(lambda: eb.summarize(eb.NormalSample(z)))
    cells = whole.result.cells(inputs.location_class())
    miscount = cells.counts[:, :101].sum() - np.count_nonzero(z <= cells.cuts[100])
    table.add("`summarize`, n = 1e8", whole, at_most(abs(miscount), 0, "a direct count differs by"))
    table.add("`numpy.histogram`, 2,000 bins", timed(lambda: np.histogram(z, 2000)))
    table.add("`summarize`, n = 1e7", timed(lambda: eb.summarize(eb.NormalSample(z[: 10**7]))))
    solve = timed(lambda: eb.confint(inputs.mean_at(_Z), whole.result))
    checks = certified(solve.result), _near_truth(solve.result)
    table.add("201 AMARI intervals from the summary of 1e8", solve, *checks, alone=True)


def unequal_noise(table: Table) -> None:
    """The NPMLE and 201 AMARI intervals, from 1e7 rows with distinct standard errors."""
    z, se = inputs.simulated(10**7, equal_noise=False)

    def analyse() -> tuple[eb.Fit, eb.ConfidenceInterval]:
        data = eb.NormalSample(z, se)
        return eb.npmle(data), eb.confint(inputs.mean_at(_Z), data)

    ours = timed(analyse)
    fit, interval = ours.result
    checks = Check(fit.status == eb.Status.OK, "NPMLE converged"), certified(interval)
    table.add("NPMLE and 201 AMARI intervals, n = 1e7", ours, *checks, _near_truth(interval))


def many_z(table: Table) -> None:
    """10,000 AMARI intervals, against 1,000."""
    analysis = eb.prepare(eb.NormalSample(inputs.prostate()), inputs.location_class())
    z = np.linspace(-3, 3, 10_000)
    few = timed(lambda: analysis.confint(inputs.mean_at(z[::10])))
    table.add("AMARI, prostate, 1,000 z", few, certified(few.result))
    many = timed(lambda: analysis.confint(inputs.mean_at(z)))
    check = same_ends(ends_of(few.result), ends_of(many.result)[::10], 0.02)
    table.add("10,000 z", many, certified(many.result), check)


def grid(table: Table) -> None:
    """F-localization over grids of 50, 200 and 2,000 points."""
    data, method = eb.NormalSample(inputs.prostate()), eb.FLocalization(eb.DKW())
    for size in (200, 50, 2000):
        arguments = data, inputs.location_class(size), method
        ours = timed(functools.partial(eb.confint, inputs.mean_at(_Z), *arguments))
        checks = [certified(ours.result)]
        with table.optional():
            from benchmarks.baselines import highs

            analysis = eb.prepare(*arguments)
            band = inputs.confidence_set(analysis, eb.DKW(), 0.05)
            terms = inputs.ratio_terms(inputs.mean_at(_Z[::100]), analysis)
            exact = ranges(highs.largest_ratios, band, terms, 1e-9)
            checks += [same_ends(ends_of(ours.result)[::100], exact, 1e-3)]
        table.add(f"DKW, prostate, 201 z, grid of {size:,}", ours, *checks)


def _per_row(table: Table, equal_noise: bool, tol: float) -> None:
    data = eb.NormalSample(*inputs.simulated(_ROWS, equal_noise))
    ours = timed(lambda: eb.confint(eb.PosteriorMean(data), data, tol=tol), once=True)
    run = f"AMARI for each of {_ROWS:,} rows, `tol={tol:g}`"
    table.add(run, ours, certified(ours.result), _near_truth(ours.result))


def rows(table: Table) -> None:
    """An interval for each of a million rows, with equal noise."""
    _per_row(table, equal_noise=True, tol=1e-3)


def unequal_rows(table: Table) -> None:
    """An interval for each of a million rows, at its own noise."""
    _per_row(table, equal_noise=False, tol=1e-2)
