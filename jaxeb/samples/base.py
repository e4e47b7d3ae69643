"""What every family of observations shares."""

import abc
import functools
import math
import operator
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import numpy as np

from jaxeb.core.arrays import (
    Condition,
    as_columns,
    as_numbers,
    common_shape,
    known_in_place,
    missing_if_void,
    non_negative,
    unchecked,
)
from jaxeb.core.checks import require_x64
from jaxeb.kernels.staging.tracing import Numbers, concrete, namespace
from jaxeb.samples.clusters import MISSING, as_clusters
from jaxeb.samples.covariates import Covariates, as_covariates
from jaxeb.samples.registry import Command, register

_KEEP: Any = object()
_OF_ROWS = ("z", "noise", "counts", "covariates", "clusters")


class Selection(NamedTuple):
    """A unit is seen if lower ≤ z ≤ upper; or |z|, if `absolute`."""

    lower: Numbers
    upper: Numbers
    absolute: bool


class Sample(eqx.Module):
    """Observations `z`, each with its `noise`, and optionally how often each was seen.

    A sample is both the data of an analysis and the points `at` which a target is taken.
    Arrays are kept as they came, whatever their dtype, so a memory map stays one.
    A row with NaN in `z` or `noise` is missing: fits leave it out, and targets are NaN there.
    `covariates` hold a row of numbers or labels for each unit, and `clusters` one label: units
    with the same label may depend on each other.
    """

    z: Numbers
    noise: Numbers
    counts: Numbers | None
    covariates: Covariates | None
    clusters: Numbers | None

    discrete: eqx.AbstractVar[bool]
    noise_name: eqx.AbstractVar[str]
    parameter_name = "mean"
    parameter_range = (-math.inf, math.inf)
    whole_noise = False
    additive_noise = False
    """Whether z is μ plus an error of size `noise`, which may then be 0 (exact) or inf."""
    void_at_zero = ""
    """The array that makes a row missing where it is 0, and z is too."""
    folded = False
    """Whether z is the absolute value of what the likelihood describes."""

    saved_name: ClassVar[str | None] = None
    """The family's name in saved files. Neither this nor `command_name` is inherited."""
    saved_fields: ClassVar[tuple[str, ...]] = ()
    """The attributes that a file keeps, which the constructor takes by name after z and noise."""
    command_name: ClassVar[str | None] = None
    command_options: ClassVar[tuple[str, ...]] = ()
    """The command line's options that give the constructor's arguments after z, in order."""

    def __init_subclass__(cls, **options: Any):
        super().__init_subclass__(**options)
        register(
            cls, vars(cls).get("saved_name"), cls.commands() if "command_name" in vars(cls) else {}
        )

    @classmethod
    def commands(cls) -> dict[str, Command]:
        """The values of --family that make this sample."""
        return {cls.command_name: Command(cls, cls.command_options)} if cls.command_name else {}

    def __init__(
        self, z: Any, noise: Any, counts: Any = None, covariates: Any = None, clusters: Any = None
    ):
        require_x64()
        z, noise, counts = as_columns(z, noise, counts)
        self.z = as_numbers(z, "z")
        self.noise = as_numbers(noise, self.noise_name)
        self.counts = None if counts is None else as_numbers(counts, "counts")
        self.covariates = as_covariates(covariates, max(self.z.ndim, self.noise.ndim))
        self.clusters = as_clusters(clusters)
        if self.void_at_zero:
            self.z = missing_if_void(self.z, getattr(self, self.void_at_zero))
        self._check()

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*map(np.shape, self.columns().values()))

    @property
    def template(self) -> "Sample":
        """The family with no rows, as a summary keeps it. Only z and the noise may vary by unit."""
        self.require_cdf()
        template = self.bare().replace(z=0.0, noise=1.0)
        vars(template).update({name: self._shared(x, name) for name, x in self.settings().items()})
        return template

    def columns(self) -> dict[str, Numbers]:
        """Every array that describes a unit, by the name that the user knows."""
        columns = {"z": self.z, self.noise_name: self.noise} | self.settings()
        if self.covariates is not None:
            for name, column in zip(self.covariates.names, self.covariates.columns, strict=True):
                columns[f"covariate {name}" if name in columns else name] = column
        return columns

    def settings(self) -> dict[str, Numbers]:
        """The arrays of the family beside z and the noise."""
        return {}

    def plain(self) -> "Sample":
        """The same rows with no selection and no censoring."""
        return self

    def ranges(self) -> tuple[Numbers, Numbers] | None:
        """The closed range in which each z is known to lie, if the sample is censored."""
        return None

    def selection(self) -> Selection | None:
        return None

    def selection_varies(self) -> bool:
        """Whether units with the same μ may have had different chances of being seen."""
        if self.selection() is None:
            return False
        arrays = [array for array in (self.noise, *self.settings().values()) if array.size > 1]
        known = (known_in_place(array) for array in arrays)
        return any(x is None or namespace(x).nanmin(x) < namespace(x).nanmax(x) for x in known)

    def common_noise(self) -> Numbers:
        """The noise of a sample whose units all have the same."""
        xp = namespace(self.noise)
        return xp.asarray(xp.nanmax(self.noise), float)

    def cuts_around(self, lower: Numbers, upper: Numbers) -> tuple[Numbers, Numbers]:
        """The a and b for which a < Z ≤ b is the event lower ≤ Z ≤ upper."""
        xp = namespace(lower, upper)
        if self.discrete:
            return xp.ceil(lower) - 1, xp.floor(upper)
        return xp.where(lower < 0, 0.0, lower) if self.folded else lower, upper

    def require_cdf(self) -> None:
        """Refuse a family whose distribution function cannot be had."""

    def require_standard_errors(self) -> None:
        if not self.additive_noise:
            raise ValueError(
                "standardized needs estimates with standard errors; "
                f"got a {type(self.plain()).__name__}."
            )

    def require_levels(self, exact: bool) -> None:
        """Refuse a summary that groups unequal noise, if the error of that has no bound."""

    def is_valid(self) -> Numbers:
        """Which units obey the family's rules. Under a transform this replaces the errors."""
        flags = [rule.flag() for rule in self._all_rules()]
        return namespace(flags).broadcast_to(functools.reduce(operator.and_, flags), self.shape)

    def replace(
        self,
        *,
        z: Any = _KEEP,
        noise: Any = _KEEP,
        counts: Any = _KEEP,
        covariates: Any = _KEEP,
        clusters: Any = _KEEP,
    ) -> Self:
        """A sample of the same family with some arrays swapped, or dropped by None; unchecked."""
        given = {"z": z, "noise": noise, "counts": counts}
        fields: dict[str, Any] = vars(self) | {
            name: None if value is None else as_numbers(value, name)
            for name, value in given.items()
            if value is not _KEEP
        }
        if covariates is not _KEEP:
            ndim = max(np.ndim(fields["z"]), np.ndim(fields["noise"]))
            fields["covariates"] = as_covariates(covariates, ndim)
        if clusters is not _KEEP:
            fields["clusters"] = as_clusters(clusters)
        return unchecked(type(self), fields)

    def bare(self) -> Self:
        """The family and its settings, with none of the other arrays."""
        return self.with_rows(None)

    def with_rows(self, rows: "Sample | None") -> Self:
        """This family and its settings, with the other arrays of `rows` just as they are."""
        return unchecked(type(self), vars(self) | {x: getattr(rows, x, None) for x in _OF_ROWS})

    @abc.abstractmethod
    def cdf_curvature(self, lowest_noise: Numbers) -> Numbers | float:
        """A bound, for every μ, on how P(Z ≤ z) bends as the noise runs up to this sample's.

        It bounds the second derivative in log noise, or the second difference if `whole_noise`.
        """

    @abc.abstractmethod
    def _rules(self) -> list[Condition]:
        """The family's conditions on `z` and `noise`."""

    def _shared(self, setting: Numbers, name: str) -> Numbers:
        known = concrete(setting)
        if setting.size > 1 and (known is None or np.nanmin(known) < np.nanmax(known)):
            raise ValueError(
                f"Intervals and binned fits of a {type(self).__name__} need one {name} for all "
                "units, given as a number. Analyse the units of each value apart."
            )
        return namespace(setting).asarray(namespace(setting).nanmax(setting))

    def _all_rules(self) -> list[Condition]:
        rules = [*self._rules(), *(self.covariates.conditions() if self.covariates else [])]
        if self.counts is not None:
            rules.append(non_negative("counts", self.counts))
        if self.clusters is not None:
            labels = namespace(self.clusters).where(self.clusters == MISSING, np.nan, 0.0)
            wording = "have a label for every unit (give a lone unit one of its own)"
            rules.append(Condition("clusters", wording, lambda x: x == 0, (labels,)))
        return rules

    def _check(self) -> None:
        shape = common_shape(**self.columns())
        if math.prod(shape) == 0:
            raise ValueError("The sample is empty: z must hold at least one observation.")
        if self.counts is not None and common_shape(z=self, counts=self.counts) != shape:
            raise ValueError(
                f"counts must have one value for each z: counts has shape {self.counts.shape} "
                f"and z has shape {shape}."
            )
        if self.clusters is not None and common_shape(z=self, clusters=self.clusters) != shape:
            raise ValueError(
                f"clusters must have one label for each z: clusters has shape "
                f"{self.clusters.shape} and z has shape {shape}."
            )
        for rule in self._all_rules():
            rule.enforce(unless_nan=(self.z, self.noise))
        counts = None if self.counts is None else known_in_place(self.counts)
        if counts is not None and counts.max() == 0:
            raise ValueError("The sample is empty: counts are all zero.")


def standard_error(se: Numbers) -> Condition:
    return Condition("The standard error se", "not be negative", lambda se: se >= 0, (se,))
