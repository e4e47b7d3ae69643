"""A figure for each part of the study."""

import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.coverage.study import LEVEL
from jaxeb.plots.style import canvas, colour

_COLOURS = {
    "AMARI": 0,
    "F-localization": 1,
    "DKW": 4,
    "simultaneous AMARI": 5,
    "density band": 2,
    "log-spline": 3,
    "delta method": 3,
}


def paper(results: pd.DataFrame) -> Figure:
    """Coverage and length along z, with a row of panels for each case."""
    cases = results.groupby("case")
    figure, grid = _panels(len(cases), 4, (10, 0.6 + 1.8 * len(cases)), sharex=True)
    for row, (case, own) in zip(grid, cases, strict=True):
        row[0].set_ylabel(str(case).replace(", ", ",\n"))
        for pair, (target, rows) in zip(row.reshape(2, 2), own.groupby("target"), strict=True):
            pair[0].axhline(LEVEL, color="0.3", linewidth=0.8, linestyle="--")
            for ax, measure in zip(pair, ("coverage", "length"), strict=True):
                _lines(ax, rows, "z", measure)
                ax.set_title(f"{target}: {measure}" if ax in grid[0] else "", fontsize=10)
                ax.set_xlabel("z" if ax in grid[-1] else "")
            pair[0].set_ylim(-0.03, 1.03)
            pair[1].set_ylim(0)
    return _with_legend(figure)


def bands(results: pd.DataFrame) -> Figure:
    """The authors' bands beside ours on their Spiky prior, with each end averaged over the runs."""
    rows = results[(results.case == "Spiky, location class") & (results.target == "mean")]
    figure, (axes,) = _panels(1, 2, (8.4, 3), sharey=True)
    pairs = {
        "Exact at any n": {"DKW": "authors' DKW band", "F-localization": "FLocalization()"},
        "Asymptotic": {
            "density band": "authors' density band",
            "simultaneous AMARI": "AMARI(simultaneous=True)",
        },
    }
    for ax, (title, labels) in zip(axes, pairs.items(), strict=True):
        for (method, label), fill in zip(labels.items(), ("0.82", colour(0)), strict=True):
            own = rows[rows.method == method]
            label += f": {own.length.mean():.2f} long"
            ax.fill_between(own.z, own.lower, own.upper, color=fill, linewidth=0, label=label)
        ax.plot(rows.groupby("z").truth.first(), color="black", linewidth=1, label="the truth")
        ax.set(title=title, xlabel="z")
        ax.legend(loc="upper left", frameon=False, fontsize=9)
    axes[0].set_ylabel("95% band for E[μ | z]")
    return figure


def hard(results: pd.DataFrame) -> Figure:
    """A dot for each target and z, against the range that Monte Carlo error allows."""
    cases = pd.Index(results.case.unique())
    figure, grid = _panels(1, 1, (7, 1.4 + 0.28 * len(cases)))
    ax, runs = grid[0, 0], results.runs.max()
    chance = stats.binom.ppf([0.005, 0.995], runs, LEVEL) / runs
    ax.axvspan(*chance, color="0.93", zorder=0)
    ax.axvline(LEVEL, color="0.3", linewidth=0.8, linestyle="--")
    for number, (method, rows) in enumerate(results.groupby("method")):
        height = cases.get_indexer(rows.case) + 0.3 * number - 0.15
        ax.scatter(rows.coverage, height, 16, alpha=0.6, linewidth=0, **_look(method))
    ax.set_yticks(range(len(cases)), cases)
    ax.set_ylim(len(cases) - 0.5, -0.5)
    ax.set_xlabel(f"coverage (shaded: 99% range of {runs} runs at exactly {LEVEL})")
    return _with_legend(figure)


def growing(results: pd.DataFrame) -> Figure:
    """Coverage and length as n grows."""
    figure, ((coverage, length),) = _panels(1, 2, (8, 3.2))
    results = results.assign(scaled=results.length * results.n**0.5).sort_values("n")
    coverage.axhline(LEVEL, color="0.3", linewidth=0.8, linestyle="--")
    for ax, column, name in (coverage, "coverage", "coverage"), (length, "scaled", "length × √n"):
        _lines(ax, results, "n", column, marker="o", markersize=4)
        ax.set(xscale="log", xlabel="n", ylabel=name)
    length.set_ylim(0)
    return _with_legend(figure)


def _panels(rows: int, columns: int, size: tuple[float, float], **options: bool) -> tuple:
    figure, grid = pyplot.subplots(
        rows, columns, figsize=size, layout="constrained", squeeze=False, **options
    )
    for ax in grid.flat:
        canvas(ax)
    return figure, grid


def _look(method: str) -> dict[str, str]:
    name, published, _ = method.partition(", published")
    return {
        "label": method,
        "color": colour(_COLOURS[name]),
        "linestyle": ":" if published else "-",
    }


def _lines(ax: Axes, results: pd.DataFrame, x: str, y: str, **style: object) -> None:
    for method, rows in results.groupby("method"):
        ax.plot(rows[x], rows[y], **_look(method), **style)


def _with_legend(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    return figure


BY_PART = {
    "paper": paper,
    "untuned": paper,
    "hard": hard,
    "default": hard,
    "clusters": hard,
    "dependence": hard,
    "selected": hard,
    "growing": growing,
}
