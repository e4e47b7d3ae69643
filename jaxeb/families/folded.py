"""Estimates whose sign is unknown."""

from typing import Any

import jax
import jax.scipy.special
import numpy as np

from jaxeb.core.arrays import Condition, as_floats, non_negative
from jaxeb.families.normal import NormalLikelihood, location_scale
from jaxeb.families.reported import FromResults, p_values, sizes
from jaxeb.kernels.staging.tracing import Numbers, is_traced
from jaxeb.models.likelihood import likelihood_of
from jaxeb.models.scales import stable_scale
from jaxeb.samples.base import Sample, standard_error
from jaxeb.samples.censored import CensoredSample
from jaxeb.samples.registry import Command


class FoldedNormalSample(FromResults, Sample):
    """z = |X|, where X ~ N(μ, se²).

    As data it says nothing of the sign of μ. As the point of a posterior target, it measures μ in
    the direction of X: the posterior is that of μ · sign(X), on which a prior and its mirror image
    agree.
    """

    discrete = False
    noise_name = "se"
    additive_noise = True
    folded = True
    saved_name = "FoldedNormalSample"
    command_name = "folded"
    command_options = ("se",)

    def __init__(
        self,
        z: Any,
        se: Any = 1.0,
        *,
        counts: Any = None,
        covariates: Any = None,
        clusters: Any = None,
    ):
        super().__init__(z, se, counts, covariates, clusters)

    @classmethod
    def from_p_values(cls, p: Any = None, *, log10p: Any = None, **others: Any) -> Sample:
        """The sizes of the z-scores that have these two-sided p-values, or these −log₁₀ p.

        Give `p` as text to keep values below 1e-308. A 0 is a range, and makes the sample a
        censored one: "0.000" is below 0.0005, and a bare 0 is below the least of the others.
        """
        if (p is None) == (log10p is None):
            raise ValueError("Give p or log10p, and not both.")
        if is_traced(p):
            return cls(0.0 - jax.scipy.special.ndtri(as_floats(p, "p") / 2), **others)
        logs, below = (as_floats(log10p, "log10p"), False) if p is None else p_values(p)
        sample = cls(sizes(logs), **others)
        if np.any(below):
            return CensoredSample(sample, upper=np.where(below, np.inf, sample.z))
        return sample

    @classmethod
    def commands(cls) -> dict[str, Command]:
        return super().commands() | {"p-values": Command(cls.from_p_values)}

    @property
    def se(self) -> Numbers:
        return self.noise

    def cdf_curvature(self, lowest_noise: Numbers) -> float:
        # Twice the normal bound: this is a difference of two normal distribution functions.
        return 0.652

    def _rules(self) -> list[Condition]:
        return [non_negative("The absolute values z", self.z), standard_error(self.se)]


likelihood_of(FoldedNormalSample)(NormalLikelihood)
stable_scale.register(FoldedNormalSample, location_scale)
