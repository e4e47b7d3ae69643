"""Estimates with normal noise."""

from typing import Any, ClassVar

from jaxeb.samples.arrays import Numbers, Rule, finite, positive
from jaxeb.samples.base import Sample


class NormalSample(Sample):
    """z ~ N(μ, se²), with one standard error for all units or one for each."""

    discrete: ClassVar[bool] = False
    noise_name: ClassVar[str] = "se"

    def __init__(self, z: Any, se: Any = 1.0, *, counts: Any = None):
        super().__init__(z, se, counts)

    @property
    def se(self) -> Numbers:
        return self.noise

    def cdf_curvature(self, lowest_noise: Numbers) -> float:
        # The largest value of |x (1 − x²) φ(x)| is 0.3258.
        return 0.326

    def _rules(self) -> list[Rule]:
        return [finite("z", self.z), positive("The standard error se", self.se)]
