"""The Student t likelihood."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from jaxeb.kernels.quadrature import in_front
from jaxeb.kernels.special import Tail, student_log_density, student_tail
from jaxeb.models.likelihood import Likelihood, likelihood_of
from jaxeb.priors.distribution import Values
from jaxeb.samples import StudentSample

_DISTANCES = np.array([1.5, 5, 20, 80, 400, 2500, 20000])
_OFFSETS = np.concatenate([-_DISTANCES, [0], _DISTANCES])


@likelihood_of(StudentSample)
class StudentLikelihood(Likelihood):
    df: Values
    log_concave: ClassVar[bool] = False

    def log_density(self, mu: Values) -> Values:
        return student_log_density(self.df, (self.z - mu) / self.noise) - jnp.log(self.noise)

    def tail(self, mu: Values) -> Tail:
        return student_tail(self.df, (self.z - mu) / self.noise)

    def landmarks(self) -> Values:
        return self.z + in_front(_OFFSETS, self.z.ndim) * self.noise
