"""Samples in which a unit appears only if its z is in a known range."""

import math
from typing import Any, Self

import equinox as eqx
import numpy as np

from jaxeb.core.arrays import Condition, as_floats
from jaxeb.kernels.staging.tracing import Numbers, concrete, namespace
from jaxeb.samples.base import Sample, Selection
from jaxeb.samples.partial import ROUNDING, PartialSample


class SelectedSample(PartialSample):
    """The units of `sample` were seen only because lower ≤ z ≤ upper; or |z|, if `absolute`.

    With `standardized` the ends are those of z / se, as for a threshold on significance.
    How many went unseen is not known. Priors and targets refer to all units, before selection.
    """

    lower: Numbers
    upper: Numbers
    absolute: bool = eqx.field(static=True)
    standardized: bool = eqx.field(static=True)
    additive_noise: bool = eqx.field(static=True)

    def __init__(
        self,
        sample: Sample,
        lower: Any = -math.inf,
        upper: Any = math.inf,
        *,
        absolute: bool = False,
        standardized: bool = False,
        covariates: Any = None,
        clusters: Any = None,
    ):
        super().__init__(sample, covariates, clusters)
        if sample.selection() is not None:
            raise ValueError("The sample is selected already: give both ends in one call.")
        self.lower, self.upper = as_floats(lower, "lower"), as_floats(upper, "upper")
        self.absolute = bool(absolute) and not sample.folded
        self.additive_noise = sample.additive_noise
        self.standardized = bool(standardized)
        if standardized:
            sample.require_standard_errors()
        if sample.additive_noise and not standardized and (ends := self._in_standard_errors()):
            (self.lower, self.upper), self.standardized = ends, True
        self._check()

    @property
    def template(self) -> Self:
        return eqx.tree_at(
            lambda sample: (sample.inner, sample.lower, sample.upper),
            self.bare().replace(z=0.0, noise=1.0),
            (
                self.unwrapped().template.bare(),
                self._shared(self.lower, "lower end of the selection"),
                self._shared(self.upper, "upper end of the selection"),
            ),
        )

    def common_noise(self) -> Numbers:
        if self.noise.size > 1:
            known = concrete(self.noise)
            if known is None or np.nanmin(known) < np.nanmax(known):
                raise ValueError(
                    f"This needs a SelectedSample with one {self.noise_name} for all units, given "
                    "as a number: otherwise each unit is seen with a chance of its own."
                )
        return super().common_noise()

    def settings(self) -> dict[str, Numbers]:
        return super().settings() | {"seen_from": self.lower, "seen_to": self.upper}

    def selection(self) -> Selection:
        ends = [self.lower, self.upper]
        if self.standardized and self.noise is not None:
            xp = namespace(ends, self.noise)
            is_fixed = [xp.isinf(end) | (end == 0) for end in ends]
            ends = [
                xp.where(fixed, end, xp.where(fixed, 1.0, end) * self.noise)
                for end, fixed in zip(ends, is_fixed, strict=True)
            ]
        return Selection(ends[0], ends[1], self.absolute)

    def _in_standard_errors(self) -> list[Numbers] | None:
        """Ends such as `5.45 * se` as numbers of standard errors, which a summary can keep."""
        se, given = concrete(self.noise), [concrete(self.lower), concrete(self.upper)]
        if se is None or not (usable := (se > 0) & (se < np.inf)).any():
            return None
        ends: list[Numbers] = []
        varies = False
        for end in given:
            if end is None or end.shape not in ((), se.shape):
                return None
            values = np.broadcast_to(end, se.shape)[usable]
            ratios = values / se[usable]
            ends.append(np.asarray(float(f"{ratios[0]:.7g}")))
            varies |= values.min() < values.max()
            if not np.allclose(ratios, ends[-1], rtol=0.8 * ROUNDING, atol=0):
                return None
        return ends if varies else None

    def _rules(self) -> list[Condition]:
        wording = "be below upper, and neither may be NaN"
        ends = Condition(
            "lower",
            wording,
            lambda a, b: (a < b) | (a == b) & self.discrete,
            (self.lower, self.upper),
        )
        return [ends, *super()._rules()]
