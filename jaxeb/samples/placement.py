"""Units whose μ are each their own shift plus their own scale times a τ from one prior."""

from typing import Any

from jaxeb.kernels.logspace import odds_scaled
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.samples.base import Sample
from jaxeb.samples.covariates import Covariates


class Placement(Covariates):
    """All that the covariates and the noise say of a unit's prior. Classes then describe τ.

    Counts have no shift. For successes out of trials, the scale multiplies the odds.
    """

    def __init__(self, shift: Numbers, scale: Numbers):
        self.names, self.labels, self.columns = ("shift", "scale"), (None, None), (shift, scale)


def odds_factor(sample: Sample) -> Any:
    """The odds of μ over those of τ, for placed successes. None for any other sample."""
    is_placed = sample.whole_noise and isinstance(sample.covariates, Placement)
    return sample.covariates.columns[1] if is_placed else None  # type: ignore[union-attr]


def standardised(sample: Sample) -> Sample:
    """The same units as observations of τ. Successes can be that only with their `Placement`."""
    return on_common_scale(sample) if odds_factor(sample) is None else sample


def on_common_scale(sample: Sample) -> Sample:
    """The same units as observations of τ, with no `Placement`.

    Successes only resemble those, which serves to lay grids and find neighbours. They have the
    same estimate of τ and as much information on it, and are not whole.
    """
    if not isinstance(sample.covariates, Placement):
        return sample
    shift, scale = sample.covariates.columns
    if sample.whole_noise:
        share = (sample.z + 0.5) / (sample.noise + 1)
        trials = sample.noise * (share + (1 - share) * scale) ** 2 / scale
        z = trials * odds_scaled(sample.z / sample.noise, 1 / scale)
        return sample.replace(z=z, noise=trials, covariates=None)
    if sample.discrete:
        return sample.replace(noise=sample.noise * scale, covariates=None)
    return sample.replace(z=(sample.z - shift) / scale, noise=sample.noise / scale, covariates=None)
