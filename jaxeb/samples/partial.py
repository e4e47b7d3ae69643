"""Samples of any family that were seen only in part."""

from typing import Any

import equinox as eqx

from jaxeb.core.arrays import Condition
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.samples.base import Sample, Selection

ROUNDING = 1e-6


class PartialSample(Sample):
    """Another sample's rows, with what is known of how they came to be recorded.

    `inner` is that sample without the arrays of its rows, so that each array is held once.
    """

    inner: Sample
    discrete: bool = eqx.field(static=True)
    noise_name: str = eqx.field(static=True)
    parameter_name: str = eqx.field(static=True)
    parameter_range: tuple[float, float] = eqx.field(static=True)
    whole_noise: bool = eqx.field(static=True)
    folded: bool = eqx.field(static=True)

    def __init__(self, sample: Sample, covariates: Any, clusters: Any):
        if not isinstance(sample, Sample):
            raise ValueError(
                f"{type(self).__name__} takes a sample, such as NormalSample(z); "
                f"got {type(sample).__name__}."
            )
        sample.require_cdf()
        self.inner = sample.bare()
        self.z, self.noise, self.counts = sample.z, sample.noise, sample.counts
        given = sample.replace(covariates=covariates, clusters=clusters)
        self.covariates = sample.covariates if covariates is None else given.covariates
        self.clusters = sample.clusters if clusters is None else given.clusters
        self.discrete, self.folded = sample.discrete, sample.folded
        self.noise_name, self.whole_noise = sample.noise_name, sample.whole_noise
        self.parameter_name, self.parameter_range = sample.parameter_name, sample.parameter_range

    def unwrapped(self) -> Sample:
        """The sample that this one was made from."""
        return self.inner.with_rows(self)

    def plain(self) -> Sample:
        return self.unwrapped().plain()

    def common_noise(self) -> Numbers:
        return self.unwrapped().common_noise()

    def settings(self) -> dict[str, Numbers]:
        return self.inner.settings()

    def ranges(self) -> tuple[Numbers, Numbers] | None:
        return self.inner.ranges()

    def selection(self) -> Selection | None:
        return self.unwrapped().selection()

    def cdf_curvature(self, lowest_noise: Numbers) -> Numbers | float:
        return self.unwrapped().cdf_curvature(lowest_noise)

    def _rules(self) -> list[Condition]:
        rules, selection, ranges = self.unwrapped()._rules(), self.selection(), self.ranges()
        if selection is None:
            return rules

        def seen(low: Numbers, high: Numbers, lower: Numbers, upper: Numbers) -> Numbers:
            if not self.discrete:
                # An end may be a multiple of the noise, and so rounded, perhaps in float32.
                sign = namespace(lower, upper).sign
                lower, upper = (
                    lower * (1 - ROUNDING * sign(lower)),
                    upper * (1 + ROUNDING * sign(upper)),
                )
            if not selection.absolute:
                return (lower <= low) & (high <= upper)
            xp = namespace(low, high)
            nearest = xp.maximum(xp.maximum(low, -high), 0)
            return (lower <= nearest) & (xp.maximum(-low, high) <= upper)

        name = "z" if ranges is None else "The censored ranges"
        size = "in absolute value " if selection.absolute else ""
        arrays = (*(ranges or (self.z, self.z)), selection.lower, selection.upper)
        wording = f"lie {size}between the lower and upper ends of the selection; drop the others"
        return [*rules, Condition(name, wording, seen, arrays)]
