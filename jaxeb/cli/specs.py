"""The small syntax of option values: grids, and NAME[=FIRST][,KEY=VALUE]... for a constructor."""

import functools
import inspect
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxeb.cli.catalog import CLASSES, LOCALIZATIONS
from jaxeb.priors import PriorClass
from jaxeb.summary.summary import MOST_COMPONENTS

MOST_POINTS = 1_000_000

Entry = TypeVar("Entry")


class Spec(NamedTuple):
    """A constructor with the arguments that the user gave it."""

    text: str
    name: str
    constructor: Callable[..., Any]
    given: dict[str, Any]

    def lacks(self, parameter: str) -> bool:
        return parameter in _parameters(self.constructor) and parameter not in self.given

    def build(self, **supplied: Any) -> Any:
        arguments = self.given | supplied
        for name, parameter in _parameters(self.constructor).items():
            if name not in arguments and parameter.default is parameter.empty:
                raise ValueError(f"{self.text!r} needs a value for {name}: {self.text},{name}=...")
        return self.constructor(**arguments)


def choose(table: Mapping[str, Entry], name: str, option: str) -> Entry:
    if name.lower() not in table:
        raise ValueError(f"{option} must be one of {', '.join(table)}; got {name!r}.")
    return table[name.lower()]


def parse_spec(text: str, table: Mapping[str, Any], option: str) -> Spec:
    """Such as "location=-3:3:121,scale=0.25". The value after the name is the first argument."""
    (name, _, first), *rest = (item.partition("=") for item in re.split(r",(?=[^,=]+=)", text))
    constructor = choose(table, name.strip(), option)
    known = [parameter for parameter in _parameters(constructor) if parameter != "at"]
    pairs = [(key.strip().replace("-", "_"), value) for key, _, value in rest]
    given = {}
    for key, value in [(next(iter(known), "arguments"), first)] * bool(first) + pairs:
        if key not in known or key in given:
            takes = f"{', '.join(known)}, once each" if known else "no arguments"
            raise ValueError(f"{option} {name} takes {takes}; got {text!r}.")
        given[key] = _value(value.strip(), f"{option} {name}: {key}")
    return Spec(text, name.strip().lower(), constructor, given)


def parse_priors(texts: Sequence[str] | None) -> PriorClass | None:
    """The union of the classes, or None for the default."""
    classes = []
    for text in texts or ():
        spec = parse_spec(text, CLASSES, "--priors")
        _require_few(max(map(np.size, spec.given.values()), default=0))
        classes.append(spec.build())
    _require_few(sum(priors.size for priors in classes))
    return functools.reduce(operator.or_, classes) if classes else None


def parse_grid(text: str, option: str) -> np.ndarray:
    """START:STOP:N, evenly spaced; START:STOP:N:log, in equal ratios; or a list such as 0,1,2."""
    parts = text.split(":")
    try:
        if len(parts) == 1:
            return np.array([float(item) for item in text.split(",")])
        start, stop, count = float(parts[0]), float(parts[1]), int(parts[2])
        if parts[3:] not in ([], ["log"]) or not math.isfinite(start + stop) or count < 1:
            raise ValueError
    except (ValueError, IndexError):
        raise ValueError(
            f"{option} must be START:STOP:N with N points, such as -3:3:61; START:STOP:N:log; or "
            f"a list such as 0,1,2. Got {text!r}."
        ) from None
    if count > MOST_POINTS:
        raise ValueError(f"{option} asks for {count:,} points; the limit is {MOST_POINTS:,}.")
    if not parts[3:]:
        return even_grid(start, stop, count)
    if min(start, stop) <= 0:
        raise ValueError(f"{option}: the ends of a log grid must be positive; got {text!r}.")
    return np.geomspace(start, stop, count)


def even_grid(start: float, stop: float, count: int) -> np.ndarray:
    """`linspace` with its rounding errors taken off, so that 0.3 is written as 0.3."""
    decimals = 13 - math.floor(math.log10(max(abs(start), abs(stop)) or 1))
    grid = np.linspace(start, stop, count)
    return grid.round(decimals) + 0.0 if 0 <= decimals <= 22 else grid


def parse_range(text: str, option: str) -> tuple[float, float]:
    """LOW:HIGH, where either end may be left out."""
    try:
        low, high = text.split(":")
        return float(low or "-inf"), float(high or "inf")
    except ValueError:
        raise ValueError(f"{option} must be LOW:HIGH, such as 1.96: ; got {text!r}.") from None


def _value(text: str, option: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.lower() in LOCALIZATIONS:
        return LOCALIZATIONS[text.lower()]()
    if re.fullmatch(r"[+-]?\d{1,15}", text):
        return int(text)
    if re.fullmatch(r"(?i)(?!inf$)[a-z][\w-]*", text):
        return text
    grid = parse_grid(text, option)
    return grid.item() if grid.size == 1 else grid


def _parameters(constructor: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    function = constructor.__init__ if isinstance(constructor, type) else constructor  # type: ignore[misc]
    return {name: p for name, p in inspect.signature(function).parameters.items() if name != "self"}


def _require_few(components: int) -> None:
    if components > MOST_COMPONENTS:
        raise ValueError(
            f"--priors asks for {components:,} components; the limit is {MOST_COMPONENTS:,}."
        )
