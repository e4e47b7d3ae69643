"""Units whose μ are each their own shift plus their own scale times a τ from one prior."""

from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.samples.base import Sample
from jaxeb.samples.covariates import Covariates


class Placement(Covariates):
    """All that the covariates and the noise say of a unit's prior. Classes then describe τ."""

    def __init__(self, shift: Numbers, scale: Numbers):
        self.names, self.labels, self.columns = ("shift", "scale"), (None, None), (shift, scale)


def on_common_scale(sample: Sample) -> Sample:
    """The same units as observations of τ. Counts have no shift."""
    if not isinstance(sample.covariates, Placement):
        return sample
    shift, scale = sample.covariates.columns
    if sample.discrete:
        return sample.replace(noise=sample.noise * scale, covariates=None)
    return sample.replace(z=(sample.z - shift) / scale, noise=sample.noise / scale, covariates=None)
