"""Every job. Each is a function that adds rows to a table."""

import os
import tempfile
from contextlib import AbstractContextManager

import jax

from benchmarks import timing
from benchmarks.jobs import (
    files,
    first_answers,
    fits,
    intervals,
    modulus,
    random_problems,
    rates,
    scale,
    sets,
    steps,
    transforms,
)
from benchmarks.table import Table

JOBS = {
    job.__name__.replace("_", "-"): job
    for job in (
        intervals.floc,
        intervals.other_tables,
        intervals.chi_squared,
        intervals.poisson,
        intervals.binomial,
        intervals.amari,
        intervals.amari_one,
        modulus.modulus,
        modulus.first_order_peers,
        fits.npmle_locations,
        fits.npmle_scales,
        fits.shrink,
        fits.on_device,
        fits.covariates,
        fits.bootstrap,
        first_answers.first_answer,
        first_answers.command_line,
        first_answers.new_data,
        files.results_file,
        transforms.vmap,
        transforms.data_sets,
        transforms.gradient,
        transforms.data_gradient,
        sets.sets,
        scale.large_n,
        scale.unequal_noise,
        scale.many_z,
        scale.grid,
        rates.kernels,
        steps.steps,
        random_problems.random_problems,
        scale.rows,
        scale.unequal_rows,
    )
}
QUICK = ("modulus", "amari", "many-z", "gradient", "floc", "chi-squared", "shrink", "bootstrap")


def run(name: str, turn: AbstractContextManager) -> None:
    """Run one job as the whole of this process's work. Jobs take turns for their warm calls."""
    jax.config.update("jax_enable_x64", True)
    table, timing.turn = Table(name), turn
    with tempfile.TemporaryDirectory() as cache, table.optional():
        os.environ["JAXEB_CACHE_DIR"] = cache
        JOBS[name](table)
    raise SystemExit(not table.passed)
