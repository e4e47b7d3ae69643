"""Counts of events."""

import math
from typing import Any, ClassVar

from jaxeb.samples.arrays import Numbers, Rule, non_negative, positive, whole
from jaxeb.samples.base import Sample


class PoissonSample(Sample):
    """z ~ Poisson(exposure · μ), where μ is a rate for each unit of exposure."""

    discrete: ClassVar[bool] = True
    noise_name: ClassVar[str] = "exposure"
    parameter_name: ClassVar[str] = "rate"
    parameter_range: ClassVar[tuple[float, float]] = (0.0, math.inf)

    def __init__(self, z: Any, exposure: Any = 1.0, *, counts: Any = None):
        super().__init__(z, exposure, counts)

    @property
    def exposure(self) -> Numbers:
        return self.noise

    def _rules(self) -> list[Rule]:
        name = "The Poisson counts z"
        return [
            non_negative(name, self.z),
            whole(name, self.z),
            positive("exposure", self.exposure),
        ]
