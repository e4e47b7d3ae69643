"""What every family of observations shares."""

import abc
import functools
import math
import operator
from typing import Any, NamedTuple, Self

import equinox as eqx
import numpy as np

from jaxeb.core.arrays import (
    Rule,
    as_columns,
    as_numbers,
    common_shape,
    missing_if_void,
    non_negative,
)
from jaxeb.core.checks import require_x64
from jaxeb.kernels.staging.tracing import Numbers, concrete, known_on_host, namespace

_KEEP: Any = object()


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
    """

    z: Numbers
    noise: Numbers
    counts: Numbers | None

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

    def __init__(self, z: Any, noise: Any, counts: Any = None):
        require_x64()
        z, noise, counts = as_columns(z, noise, counts)
        self.z = as_numbers(z, "z")
        self.noise = as_numbers(noise, self.noise_name)
        self.counts = None if counts is None else as_numbers(counts, "counts")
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
        template = self.replace(z=0.0, noise=1.0, counts=None)
        vars(template).update({name: self._shared(x, name) for name, x in self.settings().items()})
        return template

    def columns(self) -> dict[str, Numbers]:
        """Every array that describes a unit, by the name that the user knows."""
        return {"z": self.z, self.noise_name: self.noise} | self.settings()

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

    def require_levels(self, exact: bool) -> None:
        """Refuse a summary that groups unequal noise, if the error of that has no bound."""

    def is_valid(self) -> Numbers:
        """Which units obey the family's rules. Under a transform this replaces the errors."""
        flags = [rule.flag() for rule in self._all_rules()]
        return namespace(flags).broadcast_to(functools.reduce(operator.and_, flags), self.shape)

    def replace(self, *, z: Any = _KEEP, noise: Any = _KEEP, counts: Any = _KEEP) -> Self:
        """A sample of the same family with some arrays swapped, unchecked."""
        given = {"z": z, "noise": noise, "counts": counts}
        changes = {
            name: None if value is None else as_numbers(value, name)
            for name, value in given.items()
            if value is not _KEEP
        }
        copy = object.__new__(type(self))
        vars(copy).update(vars(self) | changes)
        return copy

    @abc.abstractmethod
    def cdf_curvature(self, lowest_noise: Numbers) -> Numbers | float:
        """A bound, for every μ, on how P(Z ≤ z) bends as the noise runs up to this sample's.

        It bounds the second derivative in log noise, or the second difference if `whole_noise`.
        """

    @abc.abstractmethod
    def _rules(self) -> list[Rule]:
        """The family's conditions on `z` and `noise`."""

    def _shared(self, setting: Numbers, name: str) -> Numbers:
        known = concrete(setting)
        if setting.size > 1 and (known is None or np.nanmin(known) < np.nanmax(known)):
            raise ValueError(
                f"Intervals and binned fits of a {type(self).__name__} need one {name} for all "
                "units, given as a number. Analyse the units of each value apart."
            )
        return namespace(setting).asarray(namespace(setting).nanmax(setting))

    def _all_rules(self) -> list[Rule]:
        on_counts = [] if self.counts is None else [non_negative("counts", self.counts)]
        return self._rules() + on_counts

    def _check(self) -> None:
        shape = common_shape(**self.columns())
        if math.prod(shape) == 0:
            raise ValueError("The sample is empty: z must hold at least one observation.")
        if self.counts is not None and common_shape(z=self, counts=self.counts) != shape:
            raise ValueError(
                f"counts must have one value for each z: counts has shape {self.counts.shape} "
                f"and z has shape {shape}."
            )
        for rule in self._all_rules():
            rule.enforce(unless_nan=(self.z, self.noise))
        counts = None if self.counts is None else known_on_host(self.counts)
        if counts is not None and counts.max() == 0:
            raise ValueError("The sample is empty: counts are all zero.")


def standard_error(se: Numbers) -> Rule:
    return Rule("The standard error se", "not be negative", lambda se: se >= 0, (se,))
