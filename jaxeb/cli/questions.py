"""From the options that say what is asked to a target."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import jaxeb as eb
from jaxeb.cli.catalog import TARGETS
from jaxeb.cli.points import grid_target, in_logarithms, row_target
from jaxeb.cli.source import Source, is_missing
from jaxeb.cli.specs import Spec, parse_grid, parse_range, parse_spec
from jaxeb.methods.base import as_level
from jaxeb.results import is_effect
from jaxeb.samples import Sample
from jaxeb.targets import Target

_PLACES = ("at", "per_row", "among", "among_abs", "list_rate")


class Question(NamedTuple):
    """The options of `jaxeb intervals` under their own names."""

    target: str | None
    at: str | None
    at_noise: str | None
    per_row: bool
    among: list[str] | None
    among_abs: list[str] | None
    standardized: bool
    list_rate: float | None
    minus: str | None
    relative_to: str | None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Question":
        """Checked as far as it can be without the data."""
        found = cls(*(options[name] for name in cls._fields))
        given = [name for name in cls._fields if options[name]]
        for group in (
            _PLACES,
            ("at_noise", *_PLACES[1:]),
            ("minus", "relative_to", *_PLACES[2:]),
            ("target", "list_rate"),
        ):
            if len(both := [name for name in given if name in group]) > 1:
                first, second = (x.removesuffix("_rate").replace("_", "-") for x in both[:2])
                raise ValueError(f"--{second} takes the place of --{first}: give one or the other.")
        if found.list_rate is not None:
            as_level(found.list_rate, "--list")
        found._parsed()
        return found

    @property
    def is_about_rows(self) -> bool:
        return bool(self.per_row or self.among or self.among_abs or self.list_rate)

    def asked_of(self, data: Sample, source: Source) -> Target:
        spec, grid, noise, base, ends = self._parsed()
        if source.ratio:
            spec, grid = in_logarithms(spec, grid)
        if ends is not None:
            if not spec.lacks("at"):
                raise ValueError(f"--target {spec.text} is about all units: it takes no --among.")
            if not self._is_standardized:
                given = ends > -np.inf
                ends[given] = [source.effect(end, "--among") for end in ends[given]]
            among = eb.Among(
                data,
                ends[0, :, None],
                ends[1, :, None],
                absolute=not self.among,
                standardized=self._is_standardized,
            )
            return spec.build(at=among)
        if spec.name == "exaggeration":
            raise ValueError("--target exaggeration needs a set, such as --among-abs 1.96:")
        goal = row_target(spec, data) if self.per_row else grid_target(spec, data, grid, noise)
        if base is None:
            return goal
        if (at := goal.point) is None or base.size > 2:
            raise ValueError("--minus and --relative-to take Z or Z,NOISE, for a target at a z.")
        z = source.effect(base[0], "the base")
        at = at.plain().replace(z=z, noise=base[1] if base.size > 1 else at.noise)
        if not np.all(at.is_valid() | np.isnan(at.noise)):
            raise ValueError(f"A {type(at).__name__} cannot have the base z = {z:g} at that noise.")
        in_logs = source.ratio and is_effect(goal)
        if in_logs and self.minus:
            raise ValueError("With --ratio, compare means by --relative-to, and not by --minus.")
        return (eb.Difference if self.minus or in_logs else eb.Relativity)(goal, spec.build(at=at))

    def members(self, goal: Target, data: Sample) -> dict[str, np.ndarray]:
        """How many units each set has in the data, and their mean z before any correction."""
        if not (self.among or self.among_abs) or goal.shape != goal.sets[0].shape:
            return {}
        among = goal.sets[0]
        z = np.abs(data.z) if among.absolute else data.z
        with np.errstate(divide="ignore", invalid="ignore"):
            size = z / data.noise if among.standardized else z
        counts = ~is_missing(data) * (1.0 if data.counts is None else data.counts)
        ends = zip(among.lower, among.upper, strict=True)
        inside = [counts * (low <= size) * (size <= high) for low, high in ends]
        units = np.array([each.sum() for each in inside])
        totals = np.array([each @ np.nan_to_num(z) for each in inside])
        name = "mean_abs_z" if among.absolute else "mean_z"
        return {"units": units, name: totals / np.where(units > 0, units, np.nan)}

    @property
    def _is_standardized(self) -> bool:
        return self.standardized or self.list_rate is not None

    def _parsed(self) -> tuple[Spec, Any, Any, Any, Any]:
        """The target, then None or the numbers of --at, --at-noise, the base and the sets."""
        default = "mean" if self.list_rate is None else "false-sign"
        texts = {"--at": self.at, "--at-noise": self.at_noise}
        texts["--minus" if self.minus else "--relative-to"] = self.minus or self.relative_to
        at, noise, base = (text and parse_grid(text, option) for option, text in texts.items())
        ranges = self.among or self.among_abs or ["0:"] * (self.list_rate is not None)
        ends = np.array([parse_range(text, "--among") for text in ranges]).T if ranges else None
        return parse_spec(self.target or default, TARGETS, "--target"), at, noise, base, ends
