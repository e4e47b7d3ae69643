"""Sample variances."""

import math
from typing import Any

from jaxeb.core.arrays import Rule, positive
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.samples.base import Sample


class ScaledChiSquaredSample(Sample):
    """z ~ μ · χ²(df) / df: the sample variance of normal values whose variance is μ."""

    discrete = False
    noise_name = "df"
    void_at_zero = "z"
    parameter_name = "variance"
    parameter_range = (0.0, math.inf)

    def __init__(self, z: Any, df: Any, *, counts: Any = None):
        super().__init__(z, df, counts)

    @property
    def df(self) -> Numbers:
        return self.noise

    def cdf_curvature(self, lowest_noise: Numbers) -> float:
        # It falls as df grows, from the largest value of x (x − 1) e⁻ˣ, which is 0.3090.
        return 0.31

    def _rules(self) -> list[Rule]:
        return [positive("The sample variances z", self.z), positive("df", self.df)]
