"""`jaxeb shrink`."""

import functools
from typing import Annotated

import numpy as np

import jaxeb as eb
from jaxeb.cli import options as o
from jaxeb.cli import saved
from jaxeb.cli.messages import counting_from_one, working
from jaxeb.cli.sinks import check_outputs, save_picture, save_table
from jaxeb.cli.source import Source, describe
from jaxeb.cli.specs import parse_priors
from jaxeb.core.display import format_table
from jaxeb.dependence.prior import dependence_of
from jaxeb.methods.base import as_level
from jaxeb.plots.dependence import dependence_panels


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
        float | None, o.option("X", "prob_beyond is P(|μ| > X). [default: no effect]")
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
    with working("Scoring" if load else "Fitting"), counting_from_one():
        result = eb.shrink(data, prior or given_priors, level=level, threshold=threshold)

    shown = result.as_ratios() if ratio else result
    print(describe(data, ratio))
    if load is not None:
        print(f"Prior: from {load}")
    print(result.describe())
    print(format_table({"z": np.exp(data.z) if ratio else data.z} | shown.columns()))
    if save is not None:
        saved.save(save, result.prior, columns)
    if out is not None:
        save_table(out, shown.columns(), table)
    if plot is not None:
        save_picture(
            plot,
            [
                functools.partial(eb.plot_prior, result.prior),
                functools.partial(eb.plot_shrinkage, data, result),
                *dependence_panels(data, result.prior),
            ],
        )
