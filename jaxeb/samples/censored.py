"""Samples in which some values are known only to lie in a range."""

import math
from typing import Any, Self

from jaxeb.core.arrays import Condition, as_floats, common_shape, positive
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.samples.base import Sample
from jaxeb.samples.partial import PartialSample


class CensoredSample(PartialSample):
    """Each unit of `sample` is known to have lower ≤ z ≤ upper. Equal ends make it exact.

    Each end is `sample.z` by default. In a censored row, `sample.z` is any value in the range; or
    NaN, if both ends are given.
    """

    lower: Numbers
    upper: Numbers

    def __init__(
        self,
        sample: Sample,
        lower: Any = None,
        upper: Any = None,
        *,
        covariates: Any = None,
        clusters: Any = None,
    ):
        super().__init__(sample, covariates, clusters)
        if sample.ranges() is not None:
            raise ValueError("The sample is censored already: give both ends in one call.")
        self.lower = as_floats(sample.z if lower is None else lower, "lower")
        self.upper = as_floats(sample.z if upper is None else upper, "upper")
        if lower is not None and upper is not None:
            self.z = self._filled()
        self._check()

    @classmethod
    def beyond(
        cls,
        sample: Sample,
        *,
        at_most: Any = -math.inf,
        at_least: Any = math.inf,
        covariates: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Values up to `at_most`, or from `at_least` on, are known only to be so ("5 or more")."""
        z, low, high = sample.z, as_floats(at_most, "at_most"), as_floats(at_least, "at_least")
        common_shape(z=z, at_most=low, at_least=high)
        Condition("at_most", "be below at_least", lambda a, b: a < b, (low, high)).enforce()
        xp = namespace(z, low, high)
        lower = xp.where(z >= high, high, xp.where(z <= low, -math.inf, z))
        upper = xp.where(z >= high, math.inf, xp.where(z <= low, low, z))
        return cls(sample, lower, upper, covariates=covariates, clusters=clusters)

    @property
    def template(self) -> Sample:
        """Cells that cut through no range have the same probabilities as without censoring."""
        return self.unwrapped().template

    def settings(self) -> dict[str, Numbers]:
        return super().settings() | {"z_from": self.lower, "z_to": self.upper}

    def ranges(self) -> tuple[Numbers, Numbers]:
        return self.lower, self.upper

    def _filled(self) -> Numbers:
        """A row with a range is not missing, though its z be NaN."""
        common_shape(**self.columns())
        xp = namespace(self)
        gaps = xp.isnan(self.z) & (self.lower <= self.upper)
        end = xp.where(xp.isfinite(self.lower), self.lower, self.upper)
        return xp.where(gaps & xp.isfinite(end), end, self.z)

    def _rules(self) -> list[Condition]:
        def holds(z: Numbers, lower: Numbers, upper: Numbers) -> Numbers:
            return (lower <= z) & (z <= upper)

        inside = Condition(
            "z", "lie between lower and upper", holds, (self.z, self.lower, self.upper)
        )
        return [inside, positive(self.noise_name, self.noise), *super()._rules()]
