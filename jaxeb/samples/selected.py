"""Samples in which a unit appears only if its z is in a known range."""

import math
from typing import Any, Self

import equinox as eqx
import numpy as np

from jaxeb.core.arrays import Condition, as_floats
from jaxeb.kernels.staging.tracing import Numbers, concrete
from jaxeb.samples.base import Sample, Selection
from jaxeb.samples.partial import PartialSample


class SelectedSample(PartialSample):
    """The units of `sample` were seen only because lower ≤ z ≤ upper; or |z|, if `absolute`.

    How many went unseen is not known. Priors and targets refer to all units, before selection.
    """

    lower: Numbers
    upper: Numbers
    absolute: bool = eqx.field(static=True)
    additive_noise: bool = eqx.field(static=True)

    def __init__(
        self,
        sample: Sample,
        lower: Any = -math.inf,
        upper: Any = math.inf,
        *,
        absolute: bool = False,
        covariates: Any = None,
        clusters: Any = None,
    ):
        super().__init__(sample, covariates, clusters)
        if sample.selection() is not None:
            raise ValueError("The sample is selected already: give both ends in one call.")
        self.lower, self.upper = as_floats(lower, "lower"), as_floats(upper, "upper")
        self.absolute = bool(absolute) and not sample.folded
        self.additive_noise = sample.additive_noise
        self._check()

    @property
    def template(self) -> Self:
        self.common_noise()
        return eqx.tree_at(
            lambda sample: (sample.inner, sample.lower, sample.upper),
            self.bare().replace(z=0.0, noise=1.0),
            (
                self.unwrapped().template.bare(),
                self._shared(self.lower, "lower end of the selection"),
                self._shared(self.upper, "upper end of the selection"),
            ),
        )

    def common_noise(self) -> Numbers:
        if self.noise.size > 1:
            known = concrete(self.noise)
            require_common_noise(self, known is not None and np.nanmin(known) == np.nanmax(known))
        return super().common_noise()

    def settings(self) -> dict[str, Numbers]:
        return super().settings() | {"seen_from": self.lower, "seen_to": self.upper}

    def selection(self) -> Selection:
        return Selection(self.lower, self.upper, self.absolute)

    def _rules(self) -> list[Condition]:
        wording = "be below upper, and neither may be NaN"
        ends = Condition(
            "lower",
            wording,
            lambda a, b: (a < b) | (a == b) & self.discrete,
            (self.lower, self.upper),
        )
        return [ends, *super()._rules()]


def require_common_noise(sample: Sample, is_common: Any) -> None:
    """Refuse selected data whose units have different chances of being seen at the same μ."""
    if not is_common:
        raise ValueError(
            f"A SelectedSample needs one {sample.noise_name} for all units, given as a number: "
            "otherwise each unit is seen with a chance of its own, and the data are not a sample "
            f"of one mixture. Analyse each {sample.noise_name} apart; or, for estimates, analyse "
            "the z-scores z / se with se=1, so that μ is the signal-to-noise ratio."
        )
