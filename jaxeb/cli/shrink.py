"""`jaxeb shrink`."""

import functools
import re
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

import jaxeb as eb
from jaxeb.cli import options as o
from jaxeb.cli import saved
from jaxeb.cli.messages import counting_from_one, working
from jaxeb.cli.sinks import check_outputs, save_picture, save_table
from jaxeb.cli.source import Source, describe
from jaxeb.cli.specs import parse_priors
from jaxeb.cli.strongest import strongest_rows
from jaxeb.core.checks import whole_between
from jaxeb.dependence.population import dependence_of
from jaxeb.methods.base import as_level
from jaxeb.plots.dependence import dependence_panels
from jaxeb.plots.shrinkage import plot_ranking

if TYPE_CHECKING:
    from jaxeb.files import Table


def shrink(
    file: o.File = None,
    value: o.Value = None,
    se: o.Se = None,
    variance: o.Variance = None,
    statistic: o.Statistic = None,
    p: o.P = None,
    log10p: o.Log10p = None,
    ci: o.Ci = None,
    ci_level: o.CiLevel = None,
    ratio: o.Ratio = False,
    exposure: o.Exposure = None,
    trials: o.Trials = None,
    df: o.Df = None,
    counts: o.Counts = None,
    covariate: o.Covariate = None,
    cluster: o.Cluster = None,
    family: o.Family = None,
    selected: o.Selected = None,
    selected_abs: o.SelectedAbs = None,
    standardized: o.Standardized = False,
    priors: o.Priors = None,
    level: o.Level = None,
    threshold: Annotated[
        float | None,
        o.option(
            "X", "For prob_above, expected_loss, prob_beyond and qvalue. [default: no effect]"
        ),
    ] = None,
    top: Annotated[
        int | None, o.option("K", "Add prob_top, the chance of being among the K largest μ.")
    ] = None,
    again: Annotated[
        str | None,
        o.option(
            "VALUE,NOISE",
            "Columns of a second measurement of each unit, which is not fitted. Add its "
            "log_predictive.",
        ),
    ] = None,
    id_: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="COL", help="Names the rows that are printed. Repeat it."),
    ] = None,
    out: o.Out = None,
    plot: o.Plot = None,
    save: o.Save = None,
    load: o.Load = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """The input rows, in order, with each one's posterior mean, sd, interval and error rates."""
    source = Source.of(locals())
    level = 0.95 if level is None else level
    as_level(level, "--level")
    given_priors = parse_priors(priors)
    check_outputs(file, out, plot)
    saved.check_files(save, load, file, out, plot)
    prior = None
    if load is not None:
        saved.refuse_beside_load(priors=priors)
        prior, source = saved.load_prior(load, source)
        if not covariate and (dependence := dependence_of(prior)):
            source = source._replace(covariates=dependence.names)
    threshold = 0.0 if threshold is None else source.effect(threshold, "--threshold")
    with working("Reading"):
        data, table, columns = source.read()
    check_outputs(file, out, rows=data.shape[0])
    names = _identifiers(source, table, id_)
    repeat = None if again is None else _second_measurement(source, table, again)
    if top is not None:
        whole_between(top, "--top", 1, data.shape[0])
    with working("Scoring" if load else "Fitting"), counting_from_one():
        result = eb.shrink(data, prior or given_priors, level=level, threshold=threshold)
        found: dict[str, Any] = (shown := result.as_ratios() if ratio else result).columns()
        if top is not None:
            found["prob_top"] = result.prob_top(top)
        if repeat is not None:
            found["log_predictive"] = result.log_predictive(repeat)

    print(describe(data, ratio))
    if load is not None:
        print(f"Prior: from {load}")
    print(shown.describe())
    if repeat is not None:
        logs = found["log_predictive"] * (1 if data.counts is None else data.counts)
        print(f"  held out        {np.nansum(logs):.4f}, from {np.sum(~np.isnan(logs)):,} rows")
    observed: dict[str, Any] = {
        "z": np.exp(data.z) if ratio else data.z,
        data.noise_name: data.noise,
    }
    print(strongest_rows(result, observed, found, table, names))
    if save is not None:
        saved.save(save, result.prior, columns)
    if out is not None:
        save_table(out, found, table)
    if plot is not None:
        save_picture(
            plot,
            [
                functools.partial(eb.plot_prior, result.prior)
                if top is None
                else functools.partial(plot_ranking, shown, found["prob_top"], top),
                functools.partial(eb.plot_shrinkage, data, shown),
                *dependence_panels(data, result.prior),
            ],
        )


def _identifiers(source: Source, table: "Table", given: list[str] | None) -> list[str]:
    """By default the first column of distinct text, or else the first, unless it is data."""
    if given:
        return [table.names[table.position(name)] for name in given]
    used = source.value, source.counts, *source.noise.values(), *(source.covariates or ())
    unused = [
        (name, cells.to_pylist())
        for name, cells in zip(table.names, next(table.batches())[:100].columns, strict=True)
        if table.names.count(name) == 1 and name.casefold() not in {x.casefold() for x in used if x}
    ]
    for name, cells in unused:
        words = {
            cell for cell in cells if isinstance(cell, str) and re.search("[A-DF-Za-df-z]", cell)
        }
        if len(words) == len(cells):
            return [name]
    return [name for name, _ in unused[:1] if name == table.names[0]]


def _second_measurement(source: Source, table: "Table", text: str) -> eb.Sample:
    value, *noise = text.split(",", 1)
    options = [name for name, column in source.noise.items() if column is not None]
    if bool(noise) != bool(options):
        like = f"VALUE,NOISE, like --value and --{options[0]}" if options else "one column"
        raise ValueError(f"--again must name {like}; got {text!r}.")
    # With two options, such as --se and --df, the column replaces the one that is not --df.
    changed = dict(zip(sorted(options, key="df".__eq__), noise, strict=False))
    unused: dict[str, Any] = dict.fromkeys(("selected", "selected_abs", "cluster", "covariates"))
    second = source._replace(
        value=value, noise=source.noise | changed, standardized=False, **unused
    )
    return second.read(table).data
