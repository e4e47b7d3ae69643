"""Successes out of a known number of trials."""

import operator
from typing import Any, ClassVar

from jaxeb.samples.arrays import Numbers, Rule, non_negative, positive, whole
from jaxeb.samples.base import Sample


class BinomialSample(Sample):
    """z ~ Binomial(trials, μ)."""

    discrete: ClassVar[bool] = True
    noise_name: ClassVar[str] = "trials"
    parameter_name: ClassVar[str] = "success probability"
    parameter_range: ClassVar[tuple[float, float]] = (0.0, 1.0)

    def __init__(self, z: Any, trials: Any, *, counts: Any = None):
        super().__init__(z, trials, counts)

    @property
    def trials(self) -> Numbers:
        return self.noise

    def _rules(self) -> list[Rule]:
        name = "The successes z"
        return [
            non_negative(name, self.z),
            whole(name, self.z),
            positive("trials", self.trials),
            whole("trials", self.trials),
            Rule(name, "not exceed trials", operator.le, (self.z, self.trials)),
        ]
