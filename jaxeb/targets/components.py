"""A target that is given by its value at each component."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.arrays import as_floats, common_shape, finite, non_negative
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.priors import PriorClass
from jaxeb.priors.components import MatrixColumns
from jaxeb.targets.base import Target
from jaxeb.targets.units import Terms


class ComponentMean(Target):
    """The mean of `values` over the components: under the prior, or given an observation.

    Both arrays have the components on their last axis, and their other axes broadcast.

    Args:
        values: the quantity of interest under each component.
        likelihood: the observation's likelihood under each component, up to a factor.
    """

    values: Numbers
    likelihood: Numbers
    number: Numbers
    label = "mean over the components"
    shares_solutions: ClassVar[bool] = False

    def __init__(self, values: Any, likelihood: Any = 1.0):
        values, likelihood = as_floats(values, "values"), as_floats(likelihood, "likelihood")
        shape, xp = (
            common_shape(values=values, likelihood=likelihood),
            namespace(values, likelihood),
        )
        if not shape:
            raise ValueError("values must have an entry for each component; got one number.")
        finite("values", values).enforce()
        non_negative("likelihood", likelihood).enforce()
        self.values, self.likelihood = (xp.broadcast_to(a, shape) for a in (values, likelihood))
        self.number = np.arange(np.prod(shape[:-1], dtype=float)).reshape(shape[:-1])

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.number)

    def arguments(self) -> dict[str, Numbers]:
        return {"number": self.number}

    def is_valid(self) -> Numbers:
        flags = finite("", self.values).flag() & non_negative("", self.likelihood).flag()
        return namespace(flags).asarray(flags.all(-1))

    def by_entry(self) -> Any:
        return self.values.sum(-1), self.likelihood.sum(-1)

    def flatten(self) -> Self:
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[len(self.shape) :]), self)

    def made_harmless(self, valid: Numbers) -> Self:
        xp, rows, valid = namespace(self, valid), self.flatten(), valid.reshape(-1)
        return jax.tree.map(lambda a: xp.where(valid, a.T, 1.0).T, rows)

    def require_defined(self, priors: PriorClass) -> None:
        if self.values.shape[-1] != priors.size or priors.continuum() is not None:
            raise ValueError(
                f"ComponentMean has {self.values.shape[-1]:,} values, and needs a class of just "
                f"as many components; got {priors.describe()}."
            )

    def _oriented(self, priors: PriorClass) -> PriorClass:
        return MatrixColumns(priors.size)

    def _terms(self, priors: PriorClass) -> Terms:
        possible = self.likelihood > 0
        logs = jnp.log(jnp.where(possible, self.likelihood, 1.0))
        return Terms(jnp.asarray(self.values), jnp.where(possible, logs, -jnp.inf))
