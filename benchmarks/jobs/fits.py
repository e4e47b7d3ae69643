"""The NPMLE and what is built on it."""

import jax
import numpy as np

import jaxeb as eb
from benchmarks import inputs
from benchmarks.baselines import r
from benchmarks.table import Table, at_most, certified, ends_of
from benchmarks.timing import timed
from jaxeb.priors import PriorClass

_ASHR_ROWS = 100_000


def _against_mixsqp(
    table: Table, run: str, priors: PriorClass, locations: np.ndarray, scales: np.ndarray
) -> None:
    z, se = inputs.simulated(100_000, equal_noise=False)
    ours = timed(lambda: eb.npmle(eb.NormalSample(z, se), priors))
    table.add(run, ours, certified(ours.result), at_most(ours.result.gap, 0.01, "gap"))
    theirs = r.mixsqp(z, se, locations, scales)
    lead = theirs.result - float(ours.result.log_likelihood)
    table.add("mixsqp, tuned", theirs, at_most(lead, 0.01, "its log-likelihood less ours is"))


def npmle_locations(table: Table) -> None:
    """The NPMLE over 100 locations, against mixsqp."""
    grid, run = np.linspace(-8, 8, 100), "NPMLE, n = 1e5, unequal noise, 100 locations"
    _against_mixsqp(table, run, eb.DiscretePriors(grid), grid, 0 * grid)


def npmle_scales(table: Table) -> None:
    """The NPMLE over 20 scales, against mixsqp."""
    grid, run = np.geomspace(0.05, 20, 20), "NPMLE, n = 1e5, unequal noise, 20 scales"
    _against_mixsqp(table, run, eb.NormalScaleMixtures(grid), 0 * grid, grid)


def shrink(table: Table) -> None:
    """Posterior summaries of a million rows, against ashr."""
    z, se = inputs.simulated(1_000_000, equal_noise=False)
    ours = timed(lambda: eb.shrink(eb.NormalSample(z, se)))
    table.add("`shrink`, n = 1e6, unequal noise", ours)
    theirs = r.ash(z[:_ASHR_ROWS], se[:_ASHR_ROWS])
    difference = np.abs(theirs.result - ours.result.posterior_mean[:_ASHR_ROWS]).mean()
    table.add(
        "`ashr::ash`, normal mixture",
        theirs.scaled(z.size / _ASHR_ROWS),
        at_most(difference, 0.02, "posterior means differ on average by"),
        "without credible intervals",
        f"times scaled from {_ASHR_ROWS:,} rows",
    )


def on_device(table: Table) -> None:
    """`shrink` and the exact NPMLE of 1e7 rows that are on the default device, and stay there."""
    z, se = map(jax.numpy.asarray, inputs.simulated(10**7, equal_noise=False))
    ours = timed(lambda: eb.shrink(eb.NormalSample(z, se)))
    some = eb.NormalSample(np.asarray(z[:_ASHR_ROWS]), np.asarray(se[:_ASHR_ROWS]))
    truth = eb.PosteriorMean(some)(inputs.true_prior())
    miss = np.abs(ours.result.posterior_mean[:_ASHR_ROWS] - truth).mean()
    check = at_most(miss, 0.01, "posterior means miss the true prior's on average by")
    table.add("`shrink`, n = 1e7 on the device", ours, check)
    priors = eb.DiscretePriors(np.linspace(-8, 8, 100))
    ours = timed(lambda: eb.npmle(eb.NormalSample(z, se), priors, binned=False))
    checks = certified(ours.result), at_most(ours.result.gap, 0.01, "gap")
    table.add("exact NPMLE, n = 1e7 on the device, 100 locations", ours, *checks, alone=True)


def covariates(table: Table) -> None:
    """Posterior summaries of a million rows whose prior depends on the noise, or on covariates."""
    z, se = inputs.simulated(1_000_000, equal_noise=False)
    ours = timed(lambda: eb.shrink(eb.NormalSample(z + np.log(se), se)))
    table.add("`shrink`, n = 1e6, a mean of log se", ours, ours.result.dependence.describe())
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(4, z.size)), rng.choice([*"abcdefgh"], z.size)
    given = {"group": group} | {f"x{j}": column for j, column in enumerate(x)}
    z += np.sin(2 * x[0]) + 0.3 * x[1] + (group == "a") + np.exp(x[2] / 2) * rng.normal(size=z.size)
    ours = timed(lambda: eb.shrink(eb.NormalSample(z, se, covariates=given)))
    table.add(
        "`shrink`, n = 1e6, 5 covariates", ours, ours.result.dependence.describe(), alone=True
    )


def bootstrap(table: Table) -> None:
    """5,000 bootstrap refits of the NPMLE of Bichsel's claims."""
    target, data = eb.PosteriorMean(eb.PoissonSample(3)), eb.examples.bichsel()
    priors = eb.DiscretePriors(np.linspace(0, 5, 501))
    ours = timed(lambda: eb.confint(target, data, priors, eb.Bootstrap(5000)))
    check = at_most(np.abs(ends_of(ours.result) - [0.55, 0.80]), 0.015, "off [0.55, 0.80] by")
    table.add("bootstrap, Bichsel, 5,000 draws", ours, certified(ours.result), check)
