"""`jaxeb intervals`."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import jaxeb as eb
from jaxeb.cli import options as o
from jaxeb.cli import saved
from jaxeb.cli.catalog import ESTIMATES, EXAMPLES, LOCALIZATIONS, METHODS, TARGETS
from jaxeb.cli.messages import note, working
from jaxeb.cli.points import row_tolerance
from jaxeb.cli.questions import Question
from jaxeb.cli.sinks import check_outputs, save_picture, save_table
from jaxeb.cli.source import Source, describe, is_missing
from jaxeb.cli.specs import Spec, choose, parse_priors, parse_spec
from jaxeb.core.display import (
    as_ratios,
    flat_arguments,
    format_table,
    percent,
    status_names,
    varying,
)
from jaxeb.lists import as_statistics
from jaxeb.methods.base import Method, as_level
from jaxeb.plots.dependence import dependence_panels
from jaxeb.plots.style import Axes
from jaxeb.results import ConfidenceInterval, is_effect

Columns = dict[str, np.ndarray]

_TARGET = f"{', '.join(TARGETS)}; with arguments, such as probability,lower=0. [default: mean]"
_METHOD = (
    f"{', '.join(METHODS)}; with arguments, such as floc=dkw or amari,criterion=mse. The "
    f"localizations are {', '.join(LOCALIZATIONS)}. Repeat it to compare. [default: amari]"
)
_AMONG = "One value for the set of units with z in this range, such as 1.96: . Repeat it for more."
_LIST = "Mark the most rows whose false sign rate is at most this, at the confidence of --level."
_OPEN_SET = (
    "No data rule out a rare, vast effect in a range with an open end. For a finite limit, give "
    "--among both ends, name --priors, or divide the mean z by the limits of --target exaggeration."
)
_TOL = (
    "How much wider than the shortest certified interval an end may be, as a share of the width. "
    "[default: 0.0001; with --per-row 0.001, or 0.01 if the noise varies]"
)


def intervals(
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
    example: Annotated[
        str | None, o.option("NAME", f"Use {' or '.join(EXAMPLES)} as data.")
    ] = None,
    target: Annotated[str | None, o.option("NAME", _TARGET)] = None,
    method: Annotated[list[str] | None, o.option("NAME", _METHOD)] = None,
    priors: o.Priors = None,
    at: Annotated[str | None, o.option("START:STOP:N", "The z, also as a list: 0,1,2.")] = None,
    at_noise: Annotated[
        str | None, o.option("LIST", "The se, exposure or trials at those z. [default: the median]")
    ] = None,
    per_row: Annotated[
        bool, typer.Option("--per-row", help="One interval for each row, at its own z and noise.")
    ] = False,
    among: Annotated[list[str] | None, o.option("LOW:HIGH", _AMONG)] = None,
    among_abs: Annotated[list[str] | None, o.option("LOW:HIGH", "The same for |z|.")] = None,
    list_rate: Annotated[float | None, typer.Option("--list", metavar="RATE", help=_LIST)] = None,
    minus: Annotated[str | None, o.option("Z[,NOISE]", "Subtract the target at this base.")] = None,
    relative_to: Annotated[
        str | None, o.option("Z[,NOISE]", "Divide by the target at this base.")
    ] = None,
    level: o.Level = None,
    side: Annotated[
        str | None, o.option("SIDE", "lower or upper, for one-sided intervals.")
    ] = None,
    tol: Annotated[float | None, o.option("X", _TOL)] = None,
    out: o.Out = None,
    plot: o.Plot = None,
    plot_fit: Annotated[
        Path | None, o.option("FILE", "Draw the fitted prior and marginal.")
    ] = None,
    save: o.Save = None,
    load: o.Load = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Confidence intervals for a target such as E[μ | z]. They do not cover μ itself."""
    source, question = Source.of(locals()), Question.of(locals())
    if (among or among_abs) and not (selected or selected_abs):
        source = source._replace(standardized=False)
    if load is not None:
        saved.refuse_beside_load(
            example=example, method=method, priors=priors, save=save, cluster=cluster
        )
        if (file is not None) != question.is_about_rows:
            raise ValueError(
                "With --load, give a FILE of new rows and --per-row, --among or --list; or neither."
            )
    elif (file is None) == (example is None):
        raise ValueError("Name a FILE or an --example, and not both.")
    if example is not None:
        if source.describes_columns():
            raise ValueError(
                "An --example has its own columns and family: leave those options out."
            )
        built_in = choose(EXAMPLES, example, "--example")
        method, priors = method or ["npmle", "floc", "amari"], priors or [built_in.priors]
        plot = plot or Path(f"{example}.png")
    if level is not None:
        as_level(level, "--level")
    named = _named(method or ["floc" if list_rate else "amari"])
    methods = {name: _method(each) for name, each in named.items()}
    if list_rate and [*map(bool, methods.values())] != [True]:
        raise ValueError("--list takes one --method: floc, or amari,simultaneous=true.")
    if (plot or plot_fit) and not any(methods.values()):
        raise ValueError("A picture needs a --method that gives intervals.")
    if save is not None and sum(map(bool, methods.values())) != 1:
        raise ValueError("--save keeps one analysis: give one --method that gives intervals.")
    chosen = parse_priors(priors)
    check_outputs(file, out, plot, plot_fit)
    saved.check_files(save, load, file, out, plot, plot_fit)

    record, table, columns = None, None, None
    if load is not None:
        record, source = saved.load_analysis(load, source)
        chosen, methods = record.priors, {"saved": record.method}
        source = source._replace(covariates=covariate or saved.covariate_names(chosen))
    if file is not None:
        data, table, columns = source.read()
    else:
        data = (
            built_in.data()
            if record is None
            else saved.typical_rows(record.summary, saved.covariate_names(record.priors))
        )
    check_outputs(file, out, rows=data.shape[0] * bool(per_row or list_rate))
    about = describe(data, source.ratio) if file or example else None
    if list_rate and chosen is None and (statistics := as_statistics(data)) is not data:
        if save is not None:
            raise ValueError("--list analyses value / se, which serves no other use: drop --save.")
        data, about = statistics, f"{about}\nThe list rests on z / se alone, so μ stands for μ / se"
    goal = question.asked_of(data, source)
    smooth = goal.needs_density and not all(m and m.is_certified for m in methods.values())
    is_certified = any(each and each.is_certified for each in methods.values())
    chosen = chosen or eb.default_priors(data, smooth, independent=not (is_certified or covariate))
    if record is not None:
        saved.note_points_beyond(goal, chosen)
    evidence = data if record is None else record.summary
    tol = row_tolerance(data) if per_row and tol is None else tol
    options = {} if record is None else record.options()
    given: dict[str, Any] = {"level": level, "side": side, "tol": tol}
    options |= {name: option for name, option in given.items() if option is not None}
    analyses, results, estimates = [], {}, {}
    for name, built in methods.items():
        with working(f"Running {name}"):
            if built is None:
                estimates[name] = np.ravel(goal(ESTIMATES[named[name].name](data, chosen).prior))
                continue
            if record is None and "plug_in" in named[name].given:
                fit = ESTIMATES[named[name].given["plug_in"].lower()](data, chosen)
                built = named[name].build(plug_in=fit.prior)
            analyses.append(eb.prepare(evidence, chosen, built, **options))
            if save is not None:
                saved.save(save, analyses[-1], columns)
            if list_rate:
                listed = eb.longest_list(data, list_rate, analyses[-1])
                results[name], goal = listed.band, listed.band.target
            else:
                results[name] = analyses[-1].confint(goal)

    arguments = flat_arguments(goal.columns())
    is_open = any(np.isinf([each.lower, each.upper]).any() for each in results.values())
    if source.ratio:
        arguments = as_ratios(arguments)
        results = {name: each.as_ratios() for name, each in results.items()}
        estimates = {name: np.exp(x) if is_effect(goal) else x for name, x in estimates.items()}
    missing = is_missing(data) if per_row else False
    each = {name: _columns(result, missing) for name, result in results.items()}
    wide = _side_by_side(estimates, each)
    if about:
        print(about)
    if record is not None:
        print(f"Analysis: of {record.summary.n:,.10g} units, from {load}")
    print(
        _heading(list(results.values()))
        if results
        else f"{' and '.join(estimates).upper()} of {goal.label}\n  class      {chosen.describe()}"
    )
    if results and "tol" in options:
        print(f"  tol        {options['tol']:g} of the width (--tol sets it)")
    members = question.members(goal, data)
    members = as_ratios(members) if source.ratio else members
    arguments, shown = arguments | members, varying(arguments)[0] | members
    print(format_table(shown | (wide if len(each) == 1 else _brief(estimates, each))))
    if is_open and members and is_effect(goal) and not side:
        note(_OPEN_SET)
    if list_rate:
        print(listed)
        wide = {"listed": np.isin(np.arange(data.shape[0]), listed.rows)}
    if out is not None and (per_row or list_rate) and table is not None:
        save_table(out, wide, table)
    elif out is not None:
        save_table(
            out, _stacked(arguments | estimates, each) if len(each) > 1 else arguments | wide, None
        )
    if plot is not None:
        labelled = {name.upper(): values for name, values in estimates.items()}

        def draw(ax: Axes) -> None:
            if list_rate:
                text = f"{percent(list_rate)}, which {listed.rows.size:,} rows meet"
                ax.axhline(list_rate, color="black", linewidth=0.8, linestyle="--", label=text)
            eb.plot_intervals(*results.values(), estimates=labelled, ax=ax)

        save_picture(plot, [draw])
    if plot_fit is not None:
        fit = eb.npmle(evidence, chosen)
        save_picture(
            plot_fit,
            [
                functools.partial(eb.plot_prior, fit),
                functools.partial(eb.plot_marginal, analyses[0]),
                *(dependence_panels(data, fit.prior) if record is None else []),
            ],
        )


def _named(texts: list[str]) -> dict[str, Spec]:
    """Each goes by its name, or by its whole text if another has that name too."""
    specs = [parse_spec(text, METHODS, "--method") for text in texts]
    names = [spec.name for spec in specs]
    return {s.name if names.count(s.name) == 1 else s.text: s for s in specs}


def _method(spec: Spec) -> Method | None:
    """Without its plug-in, which is fitted once the data are read."""
    if "plug_in" not in spec.given:
        return spec.build()
    choose(ESTIMATES, str(spec.given["plug_in"]), "plug-in")
    return spec.build(plug_in=None)


def _columns(ci: ConfidenceInterval, missing: np.ndarray | bool) -> Columns:
    # Adding 0 turns -0 into 0.
    columns = {name: np.ravel(getattr(ci, name)) + 0.0 for name in ("estimate", "lower", "upper")}
    return columns | {"status": np.where(missing, "MISSING", status_names(ci.status).ravel())}


def _heading(results: list[ConfidenceInterval]) -> str:
    if len(results) == 1:
        # Bad values are refused on reading, so only a missing row is invalid here.
        return results[0].describe().replace("INVALID", "MISSING")
    title, *facts = results[0].describe().splitlines()
    shared = [fact for fact in facts if fact.split()[0] in ("class", "at")]
    methods = [f"  method     {ci.method}: {ci.guarantee}" for ci in results]
    return "\n".join([title, *methods, *shared])


def _side_by_side(estimates: Columns, each: Mapping[str, Columns]) -> Columns:
    """One method's columns have plain names, and those of several have prefixes."""
    if not each and len(estimates) == 1:
        return {"estimate": next(iter(estimates.values()))}
    prefixes = {method: f"{method}_" * (len(each) > 1) for method in each}
    return estimates | {prefixes[m] + name: c for m in each for name, c in each[m].items()}


def _brief(estimates: Columns, each: Mapping[str, Columns]) -> Columns:
    """For the screen: the ends, and a status only where it has something to say."""
    hidden = [f"{method}_estimate" for method in each if estimates]
    hidden += [f"{method}_status" for method in each if np.all(each[method]["status"] == "OK")]
    return {name: c for name, c in _side_by_side(estimates, each).items() if name not in hidden}


def _stacked(shared: Columns, each: Mapping[str, Columns]) -> Columns:
    """The rows of each method in turn, told apart by a column `method`."""
    blocks = [
        shared | {"method": np.full(c["status"].size, m, object)} | c for m, c in each.items()
    ]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
