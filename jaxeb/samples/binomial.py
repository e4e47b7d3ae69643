"""Successes out of a known number of trials."""

import operator
from typing import Any

from jaxeb.core.arrays import Rule, non_negative, positive, whole
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.samples.base import Sample


class BinomialSample(Sample):
    """z ~ Binomial(trials, μ)."""

    discrete = True
    noise_name = "trials"
    parameter_name = "success probability"
    parameter_range = (0.0, 1.0)
    whole_noise = True
    void_at_zero = "noise"

    def __init__(self, z: Any, trials: Any, *, counts: Any = None):
        super().__init__(z, trials, counts)

    @property
    def trials(self) -> Numbers:
        return self.noise

    def cdf_curvature(self, lowest_noise: Numbers) -> Numbers:
        # Centred on N > z trials, the second difference is (z + 1) / (N (N − z)) times
        # P(Z = z + 1) |Nμ − z|, which is at most 1. It is 0 where z ≥ trials.
        xp = namespace(self.z, lowest_noise)
        centre = xp.maximum(lowest_noise, self.z) + 1
        bound = (self.z + 1) / (centre * (centre - self.z))
        return xp.where((self.z >= 0) & (self.z < self.trials), bound, 0.0)

    def _rules(self) -> list[Rule]:
        name = "The successes z"
        return [
            non_negative(name, self.z),
            whole(name, self.z),
            positive("trials", self.trials),
            whole("trials", self.trials),
            Rule(name, "not exceed trials", operator.le, (self.z, self.trials)),
        ]
