"""Estimates with Student t noise."""

from typing import Any

from jaxeb.samples.arrays import Numbers, Rule, as_floats, finite, positive
from jaxeb.samples.base import Sample, standard_error


class StudentSample(Sample):
    """z = μ + se · T, where T has Student's law with `df` degrees of freedom."""

    df: Numbers
    discrete = False
    noise_name = "se"
    additive_noise = True

    def __init__(self, z: Any, se: Any, df: Any, *, counts: Any = None):
        self.df = as_floats(df, "df")
        super().__init__(z, se, counts)

    @property
    def se(self) -> Numbers:
        return self.noise

    def settings(self) -> dict[str, Numbers]:
        return {"df": self.df}

    def cdf_curvature(self, lowest_noise: Numbers) -> float:
        # It rises with df, to the normal bound.
        return 0.326

    def _rules(self) -> list[Rule]:
        return [finite("z", self.z), standard_error(self.se), positive("df", self.df)]
