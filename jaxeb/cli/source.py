"""From a file and the options that describe it to a sample."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxeb.cli.messages import counting_from_one, note
from jaxeb.cli.specs import choose, parse_range
from jaxeb.core.checks import warn
from jaxeb.samples import CensoredSample, Sample, SelectedSample
from jaxeb.samples.registry import COMMANDS, Command
from jaxeb.samples.screening import RATIOS
from jaxeb.samples.weights import design_effect

if TYPE_CHECKING:
    from jaxeb.files import Column, Table

# Fewer whole numbers than this may be estimates that happen to be round.
_SURELY_COUNTS = 20
_RATIO_NAME = re.compile(r"(?i)a?(or|rr|hr|irr)|(odds|risk|hazard|rate).?ratio|relative.?risk")


class Reading(NamedTuple):
    """`columns` names the family and the noise options, which a saved fit keeps."""

    data: Sample
    table: "Table"
    columns: dict[str, Any]


class Source(NamedTuple):
    """`noise` has the options --se, --exposure, --trials and --df, each None if not given."""

    file: Path | None
    value: str | None
    noise: dict[str, str | None]
    counts: str | None
    family: str | None
    selected: str | None
    selected_abs: str | None
    decimal: str | None
    encoding: str | None
    sheet: str | None
    cluster: str | None = None
    covariates: Sequence[str] | None = None
    standardized: bool = False

    def read(self) -> Reading:
        """The sample has one row for each row of the table."""
        from jaxeb.files import open_table, read_covariate, read_labels, read_numbers

        if self.file is None:
            raise ValueError("Name the FILE to read.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be . or , and not {self.decimal!r}.")
        noise = {option: text for option, text in self.noise.items() if text is not None}
        family = self._family(set(noise))
        constants = {}
        for option, text in noise.items():
            with contextlib.suppress(ValueError):
                constants[option] = float(text)
        named = {"value": self.value, "counts": self.counts} | noise
        names = {key: name for key, name in named.items() if name and key not in constants}
        wanted = [*names.values(), *(self.covariates or ()), *filter(None, [self.cluster])]
        table = open_table(self.file, wanted, encoding=self.encoding, sheet=self.sheet)
        if not self.value:
            listed = ", ".join(map(repr, table.names))
            raise ValueError(f"Name the column of observations with --value: one of {listed}.")
        columns = dict(
            zip(names, read_numbers(table, [*names.values()], self.decimal), strict=True)
        )
        value = columns.pop("value")
        for key, column in columns.items():
            if column.censored:
                row = min(rows[0] for rows in column.censored.values()) + 1
                raise ValueError(f"--{key} needs exact numbers, but data row {row:,} is a range.")
        arguments: dict[str, Any] = constants | {
            key: column.values for key, column in columns.items()
        }
        if "counts" in columns:
            value.values[np.isnan(columns["counts"].values)] = np.nan
            arguments["counts"] = np.nan_to_num(columns["counts"].values, posinf=np.inf)
        if self.covariates:
            given = {name: read_covariate(table, name, self.decimal) for name in self.covariates}
            arguments["covariates"] = given
        if self.cluster:
            arguments["clusters"] = read_labels(table, self.cluster)
        if not (self.family or noise) and _look_like_counts(value.values, arguments.get("counts")):
            note("Every value is a count, so the family is poisson. --family normal overrides it.")
            family = COMMANDS["poisson"]
        with counting_from_one():
            data = self._selected(_sample(family, value, arguments))
        if data.additive_noise and _RATIO_NAME.fullmatch(self.value) and not np.any(data.z <= 0):
            warn(RATIOS)
        if data.counts is not None and np.any(data.counts % 1) and design_effect(data) == 1:
            note(
                "--counts are not whole numbers, and are taken as numbers of units. If they are "
                "sums of survey weights, the intervals are wrong: give one row for each unit."
            )
        name = next(name for name, each in COMMANDS.items() if each is family)
        return Reading(data, table, {"family": name, "noise": sorted(noise)})

    def _family(self, given: set[str]) -> Command:
        def takes_them(family: Command) -> bool:
            return set(family.needs()) <= given <= set(family.options)

        options = " and ".join(f"--{option}" for option in sorted(given))
        if self.family is None:
            for family in filter(takes_them, COMMANDS.values()):
                return family
            raise ValueError(f"No family takes {options} together.")
        family = choose(COMMANDS, self.family, "--family")
        if not takes_them(family):
            takes = ["optionally " * (o not in family.needs()) + f"--{o}" for o in family.options]
            raise ValueError(
                f"--family {self.family} takes {' and '.join(takes) or 'only --value'}; "
                f"got {options or 'only --value'}."
            )
        return family

    def _selected(self, sample: Sample) -> Sample:
        if self.selected and self.selected_abs:
            raise ValueError("Give --selected or --selected-abs, not both.")
        if not (text := self.selected or self.selected_abs):
            if self.standardized:
                raise ValueError("--standardized needs --selected or --selected-abs.")
            return sample
        if self.standardized and not sample.additive_noise:
            raise ValueError("--standardized needs estimates with standard errors.")
        absolute = bool(self.selected_abs)
        low, high = parse_range(text, "--selected-abs" if absolute else "--selected")
        z = np.abs(sample.z) if absolute else sample.z
        with np.errstate(divide="ignore", invalid="ignore"):
            z = z / sample.noise if self.standardized else z
        if (outside := (z < low) | (z > high)).any():
            if sample.additive_noise and not self.standardized and np.all(outside | np.isnan(z)):
                raise ValueError(
                    "No row is in the selection. If it is on value / se, add --standardized."
                )
            note(f"{outside.sum():,} rows lie outside the selection, and are taken as missing.")
            sample = sample.replace(z=np.where(outside, np.nan, sample.z))
        return SelectedSample(sample, low, high, absolute=absolute, standardized=self.standardized)


def describe(sample: Sample) -> str:
    units = np.sum(~is_missing(sample) * (1 if sample.counts is None else sample.counts))
    censored = f", {np.sum(np.less(*ends)):,} rows censored" if (ends := sample.ranges()) else ""
    selected = ", selected" if sample.selection() else ""
    family = type(sample.plain()).__name__
    labels = None if sample.clusters is None else np.unique(sample.clusters[~is_missing(sample)])
    clusters = "" if labels is None else f", in {labels.size:,} clusters"
    return f"Data: {units:,.10g} units of a {family}{censored}{selected}{clusters}"


def is_missing(sample: Sample) -> np.ndarray:
    return np.isnan(sample.z) | np.isnan(sample.noise)


def _look_like_counts(values: np.ndarray, counts: np.ndarray | None) -> bool:
    known = values[~np.isnan(values)]
    units = known.size if counts is None else counts.sum()
    return units >= _SURELY_COUNTS and bool(np.all((known >= 0) & (known == np.floor(known))))


def _sample(family: Command, value: "Column", arguments: dict) -> Sample:
    """Cells such as "<0.05" or "5+" make the sample a censored one."""
    names = {option: argument.name for option, argument in family.arguments().items()}
    sample = family.build(value.values, **{names.get(k, k): v for k, v in arguments.items()})
    if not value.censored:
        return sample
    z = np.array(sample.z, float)
    lower, upper = z.copy(), z.copy()
    # A smaller p-value is a larger z.
    reverses = family is COMMANDS["p-values"]
    for sign, rows in value.censored.items():
        above = sign.startswith(">") != reverses
        if sample.discrete and not sign.endswith("="):
            z[rows] += 1 if above else -1
        lower[rows], upper[rows] = (z[rows], np.inf) if above else (-np.inf, z[rows])
    return CensoredSample(sample.replace(z=z), lower, upper)
