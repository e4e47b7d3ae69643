"""From a file and the options that describe it to a sample."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxeb.cli.messages import counting_from_one, note
from jaxeb.cli.reported import as_log10p, ends_of_p, folded
from jaxeb.cli.specs import choose, parse_range
from jaxeb.core.checks import warn
from jaxeb.families.reported import PValues, estimates, logarithm, sizes
from jaxeb.samples import CensoredSample, Sample, SelectedSample
from jaxeb.samples.registry import COMMANDS, OPTIONS, Command
from jaxeb.samples.screening import RATIOS
from jaxeb.samples.weights import design_effect

if TYPE_CHECKING:
    from jaxeb.files import Column, Table

# Fewer whole numbers than this may be estimates that happen to be round.
_SURELY_COUNTS = 20
_P_VALUES = {"p", "log10p"}
_ERRORS = ("se", "variance", "statistic", "p", "log10p", "ci")
_RATIO_NAME = re.compile(r"(?i)a?(or|rr|hr|irr)|(odds|risk|hazard|rate).?ratio|relative.?risk")
_ADJUSTED_NAME = re.compile(r"(?i)p.?adj.*|adj.?p.*|fdr.*|q.?val(ue)?|bonf(erroni)?")


class Reading(NamedTuple):
    """`columns` names the family and the noise options, which a saved fit keeps."""

    data: Sample
    table: "Table"
    columns: dict[str, Any]


class Source(NamedTuple):
    """`noise` has --se and the options like it, each None if not given."""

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
    ratio: bool = False
    ci_level: float | None = None
    only_statistics: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Source":
        """From a command's arguments."""
        noise = {name: options[name] for name in (*OPTIONS, *_ERRORS)}
        fields = {**options, "noise": noise, "covariates": options["covariate"]}
        fields["only_statistics"] = bool(noise["statistic"]) and not (
            options["value"] or noise["se"]
        )
        if fields["only_statistics"]:
            fields |= {"value": noise["statistic"], "noise": noise | {"statistic": None, "se": "1"}}
        return cls(**{name: fields[name] for name in cls._fields})

    def describes_columns(self) -> bool:
        return any(self._replace(noise={})[1:]) or any(self.noise.values())

    def given(self) -> set[str]:
        """The options that say what kind of rows these are. Whatever gives the se counts as it."""
        errors = {"se"} if self._errors() and not self._has_only_p() else set()
        others = {option for option in self._noise() if option not in _ERRORS}
        return errors | others | ({"ratio"} if self.ratio else set())

    def stated(self) -> set[str]:
        """Those of them that a saved fit asks of new rows. Bare statistics state no se."""
        return self.given() - ({"se"} if self.only_statistics else set())

    def effect(self, number: float, option: str) -> float:
        """A number that was given on the scale of the values, on that of μ."""
        return float(logarithm(number, f"With --ratio, {option}")) if self.ratio else number

    def read(self, table: "Table | None" = None) -> Reading:
        """The sample has one row for each row of the table."""
        from jaxeb.files import open_table, read_covariate, read_labels, read_numbers

        if (file := self.file) is None:
            raise ValueError("Name the FILE to read.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be . or , and not {self.decimal!r}.")
        noise, errors = self._noise(), self._errors()
        if self.ratio and "se" not in self.stated():
            raise ValueError(f"--ratio needs --value, and one of {_listed(_ERRORS)}.")
        if self.ci_level is not None and errors != "ci":
            raise ValueError("--ci-level is the level of --ci. That of the results is --level.")
        family = self._family(self.given() - {"ratio"})
        is_p = family is COMMANDS["p-values"]
        names, arguments = self._names(is_p)
        wanted = [*names.values(), *(self.covariates or ()), *filter(None, [self.cluster])]
        table = table or open_table(file, wanted, encoding=self.encoding, sheet=self.sheet)
        if not (self.value or self._has_only_p()):
            listed = ", ".join(map(repr, table.names))
            raise ValueError(f"Name the column of observations with --value: one of {listed}.")
        columns = dict(
            zip(names, read_numbers(table, [*names.values()], self.decimal), strict=True)
        )
        with counting_from_one():
            if "p" in columns:
                columns["log10p"] = as_log10p(columns.pop("p"), table, names["p"])
            value = self._values(columns, arguments, family)
            if "counts" in arguments:
                value.values[np.isnan(arguments["counts"])] = np.nan
                arguments["counts"] = np.nan_to_num(arguments["counts"], posinf=np.inf)
        if self.covariates:
            given = {name: read_covariate(table, name, self.decimal) for name in self.covariates}
            arguments["covariates"] = given
        if self.cluster:
            arguments["clusters"] = read_labels(table, self.cluster)
        if not (self.family or noise) and _look_like_counts(value.values, arguments.get("counts")):
            note("Every value is a count, so the family is poisson. --family normal overrides it.")
            family = COMMANDS["poisson"]
        with counting_from_one():
            data = _sample(COMMANDS["folded"] if is_p else family, value, arguments)
            data = self._selected(data, errors or ("p" if is_p else None))
        is_named_ratio = _RATIO_NAME.fullmatch(self.value or "") and not self.ratio
        if data.additive_noise and is_named_ratio and not np.any(data.z <= 0):
            warn(RATIOS)
        if _ADJUSTED_NAME.fullmatch(names.get("p", "")):
            warn(f"{names['p']!r} sounds adjusted for multiple tests. Give the raw p-values.")
        if data.counts is not None and np.any(data.counts % 1) and design_effect(data) == 1:
            note(
                "--counts are not whole numbers, and are taken as numbers of units. If they are "
                "sums of survey weights, the intervals are wrong: give one row for each unit."
            )
        name = next(name for name, each in COMMANDS.items() if each is family)
        return Reading(data, table, {"family": name, "noise": sorted(self.stated())})

    def _has_only_p(self) -> bool:
        return self._errors() in _P_VALUES and not self.value

    def _names(self, is_p: bool) -> tuple[dict[str, str], dict[str, Any]]:
        """The columns to read, by what they hold, and the options that are one number."""
        noise, constants = self._noise(), {}
        for option in noise.keys() & {*OPTIONS, "variance"}:
            with contextlib.suppress(ValueError):
                constants[option] = float(noise[option])
        named = {"p" if is_p else "value": self.value, "counts": self.counts}
        named |= {option: text for option, text in noise.items() if option not in constants}
        if limits := named.pop("ci", None):
            if limits.count(",") != 1:
                raise ValueError(f"--ci must name two columns, LOWER,UPPER; got {limits!r}.")
            named["lower"], named["upper"] = limits.split(",")
        return {key: name for key, name in named.items() if name}, constants

    def _noise(self) -> dict[str, str]:
        return {option: text for option, text in self.noise.items() if text is not None}

    def _errors(self) -> str | None:
        """The option that gives the standard errors."""
        given = [option for option in _ERRORS if option in self._noise()]
        if len(given) > 1:
            raise ValueError(f"Each of {_listed(given)} gives the standard errors: use one.")
        return given[0] if given else None

    def _values(
        self, columns: dict[str, "Column"], arguments: dict[str, Any], family: Command
    ) -> "Column":
        """The z of the sample. Its other arrays go into `arguments`."""
        is_p = family is COMMANDS["p-values"]
        value = columns.pop("log10p" if is_p else "value")
        for key, column in columns.items():
            # A p-value that is below some bound gives a largest standard error.
            ranges = [r for sign, r in column.censored.items() if key != "log10p" or "<" in sign]
            if ranges:
                row = min(rows[0] for rows in ranges) + 1
                option = key if key in (*OPTIONS, "counts") else self._errors()
                raise ValueError(f"--{option} must be exact, but data row {row:,} is a range.")
            arguments[key] = column.values
        if is_p:
            return value._replace(values=sizes(value.values))
        if errors := self._errors():
            kind = "log10p" if errors == "p" else errors
            if kind == "ci":
                arguments["ci"] = arguments.pop("lower"), arguments.pop("upper")
            if kind == "log10p":
                below = np.zeros(value.values.size, bool)
                for rows in columns[kind].censored.values():
                    below[rows] = True
                arguments[kind] = PValues(arguments[kind], below)
            level = 0.95 if self.ci_level is None else self.ci_level
            z, arguments["se"] = estimates(
                value.values, kind, arguments.pop(kind), arguments.get("df"), level, self.ratio
            )
            value = value._replace(values=z)
        return folded(value) if family is COMMANDS["folded"] else value

    def _family(self, given: set[str]) -> Command:
        def takes_them(family: Command) -> bool:
            return set(family.needs()) <= given <= set(family.options)

        options = " and ".join(f"--{option}" for option in sorted(given))
        if self._has_only_p():
            if given or (self.family or "folded").lower() not in ("folded", "p-values"):
                raise ValueError(f"{options or 'This --family'} needs the estimates: give --value.")
            return COMMANDS["p-values"]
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

    def _selected(self, sample: Sample, errors: str | None) -> Sample:
        if self.selected and self.selected_abs:
            raise ValueError("Give --selected or --selected-abs, not both.")
        if not (text := self.selected or self.selected_abs):
            if self.standardized:
                raise ValueError("--standardized needs --selected or --selected-abs.")
            return sample
        if self.standardized and not sample.additive_noise:
            raise ValueError("--standardized needs estimates with standard errors.")
        absolute, standardized = bool(self.selected_abs), self.standardized
        option = "--selected-abs" if absolute else "--selected"
        ends: Sequence[Any] = parse_range(text, option)
        advice = ""
        if errors in _P_VALUES and not (absolute or standardized):
            ends = ends_of_p(ends[0], ends[1], errors == "p", sample.settings().get("df"))
            absolute, standardized = True, "se" in self.given()
            advice = f" With --{errors}, --selected is a range of that column."
        elif sample.additive_noise and not standardized:
            ends = [end if end == -np.inf else self.effect(end, option) for end in ends]
            advice = " If it is on value / se, add --standardized."
        z: Any = np.abs(sample.z) if absolute else sample.z
        with np.errstate(divide="ignore", invalid="ignore"):
            z = z / sample.noise if standardized else z
        # Dividing by a standard error that came from p may round a row at the end out of the range.
        outside = (z + 1e-12 * abs(z) < ends[0]) | (z - 1e-12 * abs(z) > ends[1])
        if outside.any():
            if advice and np.all(outside | np.isnan(z)):
                raise ValueError(f"No row is in the selection.{advice}")
            note(f"{outside.sum():,} rows lie outside the selection, and are taken as missing.")
            sample = sample.replace(z=np.where(outside, np.nan, sample.z))
        return SelectedSample(sample, *ends, absolute=absolute, standardized=standardized)


def describe(sample: Sample, ratio: bool = False) -> str:
    units = np.sum(~is_missing(sample) * (1 if sample.counts is None else sample.counts))
    censored = f", {np.sum(np.less(*ends)):,} rows censored" if (ends := sample.ranges()) else ""
    selected = ", selected" if sample.selection() else ""
    family = type(sample.plain()).__name__
    labels = None if sample.clusters is None else np.unique(sample.clusters[~is_missing(sample)])
    clusters = "" if labels is None else f", in {labels.size:,} clusters"
    scale = "\nRatios: means and limits are ratios; μ, se, sd and loss are of logarithms" * ratio
    return f"Data: {units:,.10g} units of a {family}{censored}{selected}{clusters}{scale}"


def is_missing(sample: Sample) -> np.ndarray:
    return np.isnan(sample.z) | np.isnan(sample.noise)


def _look_like_counts(values: np.ndarray, counts: np.ndarray | None) -> bool:
    known = values[~np.isnan(values)]
    units = known.size if counts is None else counts.sum()
    return units >= _SURELY_COUNTS and bool(np.all((known >= 0) & (known == np.floor(known))))


def _listed(options: Sequence[str]) -> str:
    return ", ".join(f"--{option}" for option in options)


def _sample(family: Command, value: "Column", arguments: dict) -> Sample:
    """Cells such as "<0.05" or "5+" make the sample a censored one."""
    names = {option: argument.name for option, argument in family.arguments().items()}
    sample = family.build(value.values, **{names.get(k, k): v for k, v in arguments.items()})
    if not value.censored:
        return sample
    z = np.array(sample.z, float)
    lower, upper = z.copy(), z.copy()
    for sign, rows in value.censored.items():
        above = sign.startswith(">")
        if sample.discrete and not sign.endswith("="):
            z[rows] += 1 if above else -1
        lower[rows], upper[rows] = (z[rows], np.inf) if above else (-np.inf, z[rows])
    return CensoredSample(sample.replace(z=z), lower, upper)
