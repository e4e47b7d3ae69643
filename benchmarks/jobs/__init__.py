"""Every job. Each is a function that adds rows to a table."""

import jax

from benchmarks.jobs import (
    files,
    first_answers,
    fits,
    intervals,
    modulus,
    rates,
    scale,
    steps,
    transforms,
)
from benchmarks.table import Table

JOBS = {
    job.__name__.replace("_", "-"): job
    for job in (
        intervals.floc,
        intervals.chi_squared,
        intervals.poisson,
        intervals.binomial,
        intervals.amari,
        intervals.amari_one,
        modulus.modulus,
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
        scale.large_n,
        scale.unequal_noise,
        scale.many_z,
        scale.grid,
        rates.kernels,
        steps.steps,
        scale.rows,
        scale.unequal_rows,
    )
}


def run(name: str) -> None:
    """Run one job as the whole of this process's work."""
    jax.config.update("jax_enable_x64", True)
    table = Table(name)
    with table.optional():
        JOBS[name](table)
    raise SystemExit(not table.passed)
