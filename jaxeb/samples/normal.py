"""Estimates with normal noise."""

from typing import Any

from jaxeb.core.arrays import Rule, finite
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.samples.base import Sample, standard_error


class NormalSample(Sample):
    """z ~ N(μ, se²), with one standard error for all units or one for each.

    With se = 0 the posterior is a point at z, and with se = inf it is the prior. Fits use neither.
    """

    discrete = False
    noise_name = "se"
    additive_noise = True

    def __init__(self, z: Any, se: Any = 1.0, *, counts: Any = None):
        super().__init__(z, se, counts)

    @property
    def se(self) -> Numbers:
        return self.noise

    def cdf_curvature(self, lowest_noise: Numbers) -> float:
        # The largest value of |x (1 − x²) φ(x)| is 0.3258.
        return 0.326

    def _rules(self) -> list[Rule]:
        return [finite("z", self.z), standard_error(self.se)]
