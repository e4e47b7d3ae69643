"""How intervals change along a family of prior classes, and how well each class fits."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Array, Float, Int

from jaxeb.analysis import Analysis, as_method, prepare
from jaxeb.core.checks import as_key, require_x64
from jaxeb.core.display import format_table, percent, status_names, varying
from jaxeb.core.status import Status
from jaxeb.dependence.population import DependentPriors
from jaxeb.kernels.staging.tracing import is_traced
from jaxeb.methods import Method
from jaxeb.methods.base import all_bins, as_level
from jaxeb.methods.splitting import halves
from jaxeb.mixture.defaults import default_priors
from jaxeb.mixture.likelihood_ratio import log_e_values
from jaxeb.plots.sensitivity import plot_sensitivity
from jaxeb.priors import PriorClass
from jaxeb.results import ConfidenceInterval
from jaxeb.samples import Sample
from jaxeb.statuses import RejectedError, require_target
from jaxeb.summary import Cells, Summary
from jaxeb.summary.summarize import summarize_for
from jaxeb.targets import Target

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_CLASSES = 100
_MOST_ROWS_SHOWN = 60
# A direction counts if a unit of weight along it moves the cells by this many standard errors.
_NEGLIGIBLE = 1e-4
_RANK_STEP = 4


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Sensitivity:
    """Intervals for one target under each of several classes. Arrays have the class as first axis.

    Attributes:
        intervals: each class's result, by name. It is `EMPTY` where the data reject the class.
        analyses: the prepared analysis of each class whose confidence set is not empty, by name.
        log_e_value: the log of each class's split likelihood ratio. Large values speak against it.
    """

    intervals: dict[str, ConfidenceInterval]
    analyses: dict[str, Analysis]
    log_e_value: Float[np.ndarray, " classes"]

    @property
    def p_value(self) -> Float[np.ndarray, " classes"]:
        """For the hypothesis that the prior is in the class. It is conservative."""
        return np.exp(-np.maximum(self.log_e_value, 0))

    @property
    def lower(self) -> Float[np.ndarray, "classes *shape"]:
        return self._stacked("lower")

    @property
    def upper(self) -> Float[np.ndarray, "classes *shape"]:
        return self._stacked("upper")

    @property
    def estimate(self) -> Float[np.ndarray, "classes *shape"]:
        return self._stacked("estimate")

    @property
    def status(self) -> Int[np.ndarray, "classes *shape"]:
        return self._stacked("status")

    def extremes(self) -> dict[str, Float[Array, "*shape 2 components"]]:
        """The weights of the worst-case priors, for each class that has an interval."""
        return {
            name: analysis.extremes(self.intervals[name].target)
            for name, analysis in self.analyses.items()
            if np.min(self.intervals[name].status) < Status.EMPTY
        }

    def to_frame(self) -> "pd.DataFrame":
        """A row for each class and target."""
        import pandas as pd

        return pd.DataFrame(self._table(self._first.arguments(), "gap"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """For one target, a bar for each class. For more, each class's intervals along them."""
        return plot_sensitivity(self, ax)

    def __repr__(self) -> str:
        first = self._first
        moving, fixed = varying(first.arguments())
        facts = {"method": first.method, "guarantee": first.guarantee, "at": ", ".join(fixed)}
        facts["p_value"] = "of the class's fit, by a split likelihood-ratio test"
        return "\n".join(
            [
                f"{percent(first.level)} confidence intervals for {first.target.label}, by class",
                *(f"  {key:<10} {fact}" for key, fact in facts.items() if fact),
                format_table(self._table(moving), _MOST_ROWS_SHOWN),
            ]
        )

    @property
    def _first(self) -> ConfidenceInterval:
        return next(iter(self.intervals.values()))

    def _stacked(self, name: str) -> np.ndarray:
        return np.stack([getattr(ci, name) for ci in self.intervals.values()])

    def _table(self, arguments: Mapping[str, np.ndarray], *more: str) -> dict[str, np.ndarray]:
        size, count = np.size(self._first.status), len(self.intervals)
        return {
            "class": np.array(list(self.intervals), object).repeat(size),
            **{name: np.tile(column, count) for name, column in arguments.items()},
            **{name: self._stacked(name).ravel() for name in ("estimate", "lower", "upper", *more)},
            "status": status_names(self.status).ravel(),
            "log_e_value": self.log_e_value.repeat(size),
            "p_value": self.p_value.repeat(size),
        }


def sensitivity(
    target: Target,
    data: Sample | Iterable[Sample] | Summary,
    classes: Iterable[PriorClass] | Mapping[Any, PriorClass],
    method: Method | None = None,
    *,
    key: Any = 0,
    level: Any = 0.95,
    **options: Any,
) -> Sensitivity:
    """Intervals under each of several classes, with a test of each class's fit.

    The data are read once. The other arguments and options are those of `confint`.

    Args:
        classes: the classes, or a mapping from their names to them.
        key: a JAX key or a seed, which changes the test's fixed halves of the data.
    """
    require_x64()
    require_target(target)
    named, level, key = _named(classes), as_level(level, "level"), as_key(key)
    method = as_method(method)
    for priors in named.values():
        target.require_defined(priors)
    richest = max(named.values(), key=lambda priors: isinstance(priors, DependentPriors))
    summary = summarize_for(data, richest, all_bins(method), mesh=options.get("mesh"))
    if is_traced((target, summary, list(named.values()), method, key, level, options)):
        raise ValueError("sensitivity does not work under a transform: use vmap over confint.")
    widest = summary.cells(default_priors(summary, independent=True))
    cells = {
        name: widest if isinstance(priors, DependentPriors) else summary.cells(priors)
        for name, priors in named.items()
    }
    first, second, _ = halves(widest, key, summary)
    evidence = log_e_values([*cells.values()], widest, *map(_independent_counts, (first, second)))

    ranks = {name: _rank(own) for name, own in cells.items()}
    analyses = _prepared(summary, named, method, ranks, options | {"level": level})
    nothing, empty = np.full(target.shape, np.nan), np.full(target.shape, int(Status.EMPTY))
    texts = method.describe(summary), method.guarantee(summary)
    intervals = {}
    for name, priors in named.items():
        blank: Any = (nothing, nothing, nothing, nothing, empty, level, target, priors, *texts)
        intervals[name] = ConfidenceInterval(*blank)
        if name in analyses:
            with contextlib.suppress(RejectedError):
                intervals[name] = analyses[name].confint(target)
    return Sensitivity(intervals, analyses, evidence)


def _prepared(
    summary: Summary,
    named: dict[str, PriorClass],
    method: Method,
    ranks: dict[str, int],
    options: dict[str, Any],
) -> dict[str, Analysis]:
    """All take the rank of the richest class, so that those of one size share compiled code."""
    analyses = {}
    for name in sorted(named, key=ranks.__getitem__, reverse=True):
        with contextlib.suppress(RejectedError):
            if options.get("rank") is None:
                engine = prepare(summary, named[name], method, **options).engine
                needed = engine.region.left.shape[1] if hasattr(engine, "region") else 0
                options = options | {"rank": max(needed, ranks[name])}
            analyses[name] = prepare(summary, named[name], method, **options)
    return {name: analyses[name] for name in named if name in analyses}


def _independent_counts(cells: Cells) -> Array:
    return cells.counts if cells.clusters is None else cells.clusters.one_unit_each()


def _rank(cells: Cells) -> int:
    """In how many directions the data can tell the class's priors apart, rounded up."""
    counts = np.ravel(cells.counts)[:, None]
    expected = counts.sum() * np.reshape(cells.probabilities, (counts.size, -1))
    rank = int(np.linalg.matrix_rank(expected / np.sqrt(counts + 1), tol=_NEGLIGIBLE))
    return max(rank + -rank % _RANK_STEP, _RANK_STEP)


def _named(classes: Any) -> dict[str, PriorClass]:
    if not isinstance(classes, Iterable):
        raise ValueError(f"classes must be a list or a mapping; got {type(classes).__name__}.")
    given = list(classes.values() if isinstance(classes, Mapping) else classes)
    if not 1 <= len(given) <= _MOST_CLASSES:
        raise ValueError(f"classes must hold 1 to {_MOST_CLASSES} classes; got {len(given):,}.")
    for priors in given:
        if not isinstance(priors, PriorClass):
            raise ValueError(
                f"classes must hold classes such as DiscretePriors; found {type(priors).__name__}."
            )
    names = list(map(str, classes)) if isinstance(classes, Mapping) else _short_names(given)
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names)]
    return dict(zip(names, given, strict=True))


def _short_names(classes: list[PriorClass]) -> list[str]:
    """The parts of each description that tell it from the others, such as "scale 0.25"."""
    parts = [re.findall(r"[^(), ][^(),]*", priors.describe()) for priors in classes]
    common = set.intersection(*map(set, parts))
    return [", ".join(part for part in own if part not in common) or own[0] for own in parts]
