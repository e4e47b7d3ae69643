"""Estimates with normal noise."""

from typing import Any

import numpy as np

from jaxeb.checks import warn
from jaxeb.samples.arrays import Numbers, Rule, finite, known_on_host
from jaxeb.samples.base import Sample, standard_error

_FIRST_ROWS = 1 << 12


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


def warn_of_p_values(data: Sample) -> None:
    """Call this from the public function that the user called with `data`."""
    if not isinstance(data, NormalSample):
        return
    z, se = known_on_host(data.z), known_on_host(data.se)
    if z is None or se is None:
        return
    first, noise = (np.broadcast_to(x, data.shape).flat[:_FIRST_ROWS] for x in (z, se))
    # Estimates that truly lie in (0, 1) have errors too small to carry many of them outside.
    near_an_end = first[np.minimum(first, 1 - first) < noise]
    suspect = near_an_end.size > first.size / 4 and np.unique(near_an_end).size > 2
    if (
        suspect
        and np.all(abs(near_an_end - 0.5) <= 0.5)
        and np.nanmin(z) >= 0
        and np.nanmax(z) <= 1
    ):
        warn(
            "Every z lies between 0 and 1, so they look like p-values. NormalSample takes z-scores "
            "or estimates. For two-sided p-values use FoldedNormalSample.from_p_values, or "
            "--family p-values; convert one-sided ones with scipy.stats.norm.isf(p)."
        )
