"""A likelihood given as a function, and its distribution function where none is given."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeb.kernels import logspace
from jaxeb.kernels.quadrature import peak_landmarks
from jaxeb.kernels.special import Tail
from jaxeb.models.likelihood import Likelihood, likelihood_of
from jaxeb.priors.distribution import Values
from jaxeb.samples import CustomSample
from jaxeb.samples.custom import REACH


@likelihood_of(CustomSample)
class CustomLikelihood(Likelihood):
    family: CustomSample
    log_concave: ClassVar[bool] = False
    # An upper tail is known only as 1 − cdf.
    faintest: ClassVar[float] = 1e-10

    @classmethod
    def of(cls, sample: Any) -> Self:
        return cls(sample.z, sample.noise, sample.replace(z=None, noise=None))

    def log_density(self, mu: Values) -> Values:
        return self.family.log_density(self.z, mu, self.noise)

    def cdf(self, mu: Values) -> Values:
        return self.family.distribution(self.z, mu, self.noise)

    def tail(self, mu: Values) -> Tail:
        cdf = self.cdf(mu)
        mass = jnp.where(cdf < 0.5, cdf, 1 - cdf)
        return Tail(logspace.log(jnp.where(mass < 0, 0.0, mass)), cdf < 0.5)

    def certain(self) -> tuple[Array, Array]:
        low, high = self.family.support
        return self.z < low if self.family.discrete else self.z <= low, self.z >= high

    def uncertain_z(self) -> float:
        return self.family.inner_value()

    def landmarks(self) -> Values:
        return peak_landmarks(
            self.log_density, *np.clip(self.family.parameter_range, -REACH, REACH)
        )

    def fall(self) -> Values:
        if self.family.cdf is None:
            raise ValueError(
                "Without cdf=, a CustomSample has cell probabilities only under DiscretePriors. "
                "Give its distribution function, or use that class."
            )
        return self.landmarks()
