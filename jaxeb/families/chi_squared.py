"""Sample variances."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array

from jaxeb.core.arrays import Condition, positive
from jaxeb.kernels.quadrature import in_front
from jaxeb.kernels.special import Tail, gamma_tail
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.models.likelihood import Likelihood, likelihood_of
from jaxeb.models.scales import StableScale, stable_scale
from jaxeb.priors import (
    GammaMixtures,
)
from jaxeb.priors.distribution import Values
from jaxeb.samples.base import Sample

_SPREADS = np.array([-8, -3, -1.5, 0, 1, 2, 3, 4.5, 6, 8])
# A variance this far below z is as good as 0, and z / μ stays finite.
_SMALLEST_SHARE = 1e-100


class ScaledChiSquaredSample(Sample):
    """z ~ μ · χ²(df) / df: the sample variance of normal values whose variance is μ."""

    discrete = False
    noise_name = "df"
    void_at_zero = "z"
    parameter_name = "variance"
    parameter_range = (0.0, math.inf)
    saved_name = "ScaledChiSquaredSample"
    command_name = "variance"
    command_options = ("df",)

    def __init__(
        self, z: Any, df: Any, *, counts: Any = None, covariates: Any = None, clusters: Any = None
    ):
        super().__init__(z, df, counts, covariates, clusters)

    @property
    def df(self) -> Numbers:
        return self.noise

    def cdf_curvature(self, lowest_noise: Numbers) -> float:
        # It falls as df grows, from the largest value of x (x − 1) e⁻ˣ, which is 0.3090.
        return 0.31

    def _rules(self) -> list[Condition]:
        return [positive("The sample variances z", self.z), positive("df", self.df)]


@likelihood_of(ScaledChiSquaredSample)
class ScaledChiSquaredLikelihood(Likelihood):
    # It is so in log μ, but with a tail too long for one rule around the peak.
    log_concave: ClassVar[bool] = False

    def log_density(self, mu: Values) -> Values:
        shape, x = self.noise / 2, self._standardised(mu)
        inside = shape * jnp.log(x) - x - gammaln(shape) - jnp.log(self.z)
        return jnp.where(mu == 0, -jnp.inf, inside)

    def tail(self, mu: Values) -> Tail:
        tail = gamma_tail(self.noise / 2, self._standardised(mu))
        return tail._replace(log_mass=jnp.where(mu == 0, -jnp.inf, tail.log_mass))

    def certain(self) -> tuple[Array, Array]:
        return self.z <= 0, self.z == jnp.inf

    def landmarks(self) -> Values:
        return self.z * jnp.exp(in_front(_SPREADS, self.z.ndim) * jnp.sqrt(2 / self.noise))

    def _standardised(self, mu: Values) -> Values:
        return self.noise / 2 * self.z / jnp.maximum(mu, _SMALLEST_SHARE * self.z + 1e-150)


@stable_scale.register
def _(sample: ScaledChiSquaredSample) -> StableScale:
    # A grid treats 0 as special, and a variance of 1 is not: the offset moves 0 out of reach.
    return StableScale(
        estimate=lambda z, df: z,
        forward=lambda x: 1000 + namespace(x).log(namespace(x).maximum(x, 1e-300)),
        backward=lambda u: np.exp(u - 1000),
        spread=lambda df: (2 / df) ** 0.5,
        smooth=lambda variance, width: GammaMixtures(1 + width**-2, variance * width**2),
        takes_jax=True,
    )
