"""The options that both commands have."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxeb.cli.catalog import CLASSES
from jaxeb.samples.registry import COMMANDS


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


File = Annotated[
    Path | None,
    typer.Argument(
        metavar="FILE",
        help="A CSV, TSV (either may be gzipped), Parquet or xlsx table; - for standard input.",
    ),
]
Value = Annotated[str | None, option("COL", "The observations: estimates, z-scores or counts.")]
Se = Annotated[str | None, option("COL", "Standard errors, or one number. [default: 1]")]
Variance = Annotated[str | None, option("COL", "In place of --se: the estimates' variances.")]
Statistic = Annotated[str | None, option("COL", "In place of --se: z or t statistics.")]
P = Annotated[str | None, option("COL", "In place of --se, or alone: two-sided p-values.")]
Log10p = Annotated[str | None, option("COL", "The same, as -log10 p.")]
Ci = Annotated[str | None, option("LOWER,UPPER", "In place of --se: columns of confidence limits.")]
CiLevel = Annotated[float | None, option("P", "The level of those limits. [default: 0.95]")]
Ratio = Annotated[
    bool,
    typer.Option(
        "--ratio",
        help="The values are odds, risk or hazard ratios, and so are limits, points, thresholds "
        "and results. Standard errors, variances and priors are of their logarithms.",
    ),
]
Exposure = Annotated[str | None, option("COL", "Exposures of Poisson counts, or one number.")]
Trials = Annotated[str | None, option("COL", "Trials of binomial counts, or one number.")]
Df = Annotated[str | None, option("COL", "Degrees of freedom, or one number.")]
Counts = Annotated[str | None, option("COL", "How many units each row stands for.")]
Cluster = Annotated[
    str | None,
    option(
        "COL",
        "Labels of groups whose rows may depend on each other. Confidence intervals allow for "
        "that, and so does the error of a fitted dependence.",
    ),
]
Covariate = Annotated[
    list[str] | None,
    option("COL", "Numbers or labels on which the prior may depend. Repeat it for more."),
]
Family = Annotated[
    str | None, option("NAME", f"{', '.join(COMMANDS)}. By default it follows the options above.")
]
Selected = Annotated[
    str | None,
    option(
        "LOW:HIGH", "Only units with z, or p if given, in this range were recorded, such as 1: ."
    ),
]
SelectedAbs = Annotated[str | None, option("LOW:HIGH", "The same for |z|, such as 1.96: .")]
Standardized = Annotated[
    bool, typer.Option("--standardized", help="Ranges are of value / se, as for significance.")
]
Priors = Annotated[
    list[str] | None,
    option(
        "CLASS",
        f"{', '.join(CLASSES)}; with grids, such as location=-3:3:121,scale=0.25 or "
        "scale=0.1:16:50:log. Repeat it for a union. By default it is chosen from the data.",
    ),
]
Level = Annotated[float | None, option("P", "The level of the intervals. [default: 0.95]")]
Out = Annotated[
    Path | None,
    option("FILE", "Write the table: .csv, .tsv, .csv.gz, .parquet, .xlsx; - for standard output."),
]
Plot = Annotated[Path | None, option("FILE", "Draw the result: .png, .pdf, .svg.")]
Decimal = Annotated[str | None, option("MARK", "The decimal mark, if the numbers leave it open.")]
Encoding = Annotated[str | None, option("NAME", "The encoding of a text file that is not Unicode.")]
Sheet = Annotated[str | None, option("NAME", "The sheet, if several have the columns.")]
Save = Annotated[Path | None, option("FILE", "Keep the fit, to use again with --load.")]
Load = Annotated[Path | None, option("FILE", "Use what --save kept, and fit nothing to the rows.")]
