"""`python -m benchmarks.coverage`: run the study, then print its tables and draw its figures."""

import re
from pathlib import Path
from typing import Annotated

import jax
import pandas as pd
import typer

from benchmarks.coverage import figures, tables
from benchmarks.coverage.cases import all_cases
from benchmarks.coverage.study import measure
from jaxeb.kernels.staging.progress import track


def main(
    runs: Annotated[
        int | None,
        typer.Option(
            min=0, help="Data sets for each case: 400, or the paper's 1,000. 0 only reports."
        ),
    ] = None,
    only: Annotated[str, typer.Option(help="A pattern in 'part: case: method'.")] = "",
    seed: Annotated[int, typer.Option(min=0)] = 0,
    published: Annotated[bool, typer.Option(help="Use the authors' sets and level.")] = False,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("coverage-study"),
) -> None:
    """Measure coverage and length on simulated data, and report on all results in the folder."""
    jax.config.update("jax_enable_x64", True)
    jobs = [
        (name, case, method)
        for case in all_cases()
        for method in case.methods
        if re.search(only, name := f"{case.part}: {case.name}: {method}")
    ]
    if not jobs:
        raise typer.BadParameter("no case matches it.", param_hint="--only")
    out.mkdir(parents=True, exist_ok=True)
    for name, case, method in track(jobs, len(jobs), "Simulating") if runs != 0 else []:
        path = out / (re.sub(r"\W+", "-", name) + "-published" * published + ".csv")
        count = runs or (1000 if case.part == "paper" else 400)
        measure(case, method, count, seed, published).to_csv(path, index=False)
    saved = [pd.read_csv(path) for path in sorted(out.glob("*.csv"))]
    if not saved:
        raise typer.BadParameter(f"{out} holds no results to report on.", param_hint="--runs")
    for part, results in pd.concat(saved).groupby("part"):
        table = tables.summary(results).to_string(float_format="{:.3g}".format)
        typer.echo(f"{part}\n{table}\n")
        figures.BY_PART[str(part)](results).savefig(out / f"coverage-{part}.png", dpi=80)
        if part == "paper":
            figures.bands(results).savefig(out / "bands.png", dpi=100)


if __name__ == "__main__":
    typer.run(main)
