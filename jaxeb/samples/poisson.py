"""Counts of events."""

import math
from typing import Any

from jaxeb.core.arrays import Rule, non_negative, positive, whole
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.samples.base import Sample


class PoissonSample(Sample):
    """z ~ Poisson(exposure · μ), where μ is a rate for each unit of exposure."""

    discrete = True
    noise_name = "exposure"
    void_at_zero = "noise"
    parameter_name = "rate"
    parameter_range = (0.0, math.inf)

    def __init__(self, z: Any, exposure: Any = 1.0, *, counts: Any = None):
        super().__init__(z, exposure, counts)

    @property
    def exposure(self) -> Numbers:
        return self.noise

    def cdf_curvature(self, lowest_noise: Numbers) -> Numbers:
        # With m = z + 1 it is m P(Z = m) |m − λ|, and P(Z = m) |m − λ| peaks at 0.3090.
        return 0.31 * namespace(self.z).maximum(self.z + 1, 0)

    def _rules(self) -> list[Rule]:
        name = "The Poisson counts z"
        return [
            non_negative(name, self.z),
            whole(name, self.z),
            positive("exposure", self.exposure),
        ]
