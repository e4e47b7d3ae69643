"""What every localization shares."""

import abc
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool

from jaxeb.kernels.sets import Band, Constraint
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.summary import Cells


class Localization(eqx.Module):
    """A set of priors that holds the true one with probability at least 1 − alpha."""

    bins: eqx.AbstractVar[Numbers | None]
    allows_clusters: ClassVar[bool] = False
    """Whether `constraint` heeds `cells.clusters`. If not, clustered data are refused."""

    def require_suited(self, cells: Cells) -> None:
        if cells.clusters is not None and not self.allows_clusters:
            raise ValueError(
                f"{type(self).__name__} needs independent units, and these data have clusters. "
                "Use DensityBand(), ChiSquared() or DKW()."
            )

    @abc.abstractmethod
    def describe(self) -> str:
        """A few words for a result to name it by."""

    @abc.abstractmethod
    def constraint(self, cells: Cells, alpha: ArrayLike) -> Constraint:
        """The set, as a condition on the weights of the class that `cells` was made for."""


def padded_band(live: Bool[Array, " rows"], matrix: Array, centre: Array, radius: Array) -> Band:
    """A band in which the rows that are not live constrain nothing."""
    return Band(
        jnp.where(live[:, None], matrix, 0.0),
        jnp.where(live, centre, 0.0),
        jnp.where(live, radius, 1.0),
    )
