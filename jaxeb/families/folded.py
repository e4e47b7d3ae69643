"""Estimates whose sign is unknown."""

from typing import Any, Self

import jax
import jax.scipy.special

from jaxeb.core.arrays import Condition, as_floats, non_negative
from jaxeb.families.normal import NormalLikelihood, location_scale
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.models.likelihood import likelihood_of
from jaxeb.models.scales import stable_scale
from jaxeb.samples.base import Sample, standard_error
from jaxeb.samples.registry import Command


class FoldedNormalSample(Sample):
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
    def from_p_values(
        cls, p: Any, *, counts: Any = None, covariates: Any = None, clusters: Any = None
    ) -> Self:
        """The sizes of the z-scores that have these two-sided p-values."""
        from scipy.special import ndtri

        p = as_floats(p, "p")
        wording = "lie in (0, 1]; give one that was rounded to 0 as a range, with CensoredSample"
        Condition("p", wording, lambda p: (p > 0) & (p <= 1), (p,)).enforce(unless_nan=(p,))
        quantile = jax.scipy.special.ndtri if isinstance(p, jax.Array) else ndtri
        # Subtracting from 0 keeps p = 1 from giving -0.
        return cls(0.0 - quantile(p / 2), counts=counts, covariates=covariates, clusters=clusters)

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
