"""The likelihood of a sample variance."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array

from jaxeb.kernels.quadrature import in_front
from jaxeb.kernels.special import Tail, gamma_tail
from jaxeb.models.likelihood import Likelihood, likelihood_of
from jaxeb.priors.distribution import Values
from jaxeb.samples import ScaledChiSquaredSample

_SPREADS = np.array([-8, -3, -1.5, 0, 1, 2, 3, 4.5, 6, 8])
# A variance this far below z is as good as 0, and z / μ stays finite.
_SMALLEST_SHARE = 1e-100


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
