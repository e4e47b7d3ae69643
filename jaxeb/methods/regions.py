"""From a localization to a factored region, and the NPMLE that goes with it."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxeb.checks import concrete
from jaxeb.kernels.conic.interior import find_region, spectrum
from jaxeb.kernels.conic.region import ConeRows, Region, cone_rows
from jaxeb.kernels.npmle import mixture_weights
from jaxeb.kernels.sets import Band, ChiSquaredBall
from jaxeb.localizations import Localization
from jaxeb.status import Status
from jaxeb.summary import Cells

# Directions in which a unit of weight moves the rows by less than this many half-widths of the
# set, or standard errors, are left out of the solvers. The certificates keep them.
_NEGLIGIBLE = 1e-6
_HARMFUL = 1e-3
_RANK_STEP = 4
TRACED_RANK = 64


class Localized(NamedTuple):
    """A region, whose status is `LOOSE` if its rank was too low to hold it."""

    region: Region
    status: Int[Array, ""]


def chosen_rank(sizes: Float[Array, " size"], rank: int | None, negligible: float) -> int:
    """`rank`; or else the measured one, rounded up so that similar data compile once."""
    if rank is None:
        known = concrete(sizes)
        needed = TRACED_RANK if known is None else max(int((known > negligible).sum()), 1)
        rank = _RANK_STEP * math.ceil(needed / _RANK_STEP)
    return min(rank, sizes.shape[0])


def localize(
    localization: Localization, cells: Cells, alpha: ArrayLike, rank: int | None
) -> Localized:
    rows, left, sizes = _factored(localization.constraint(cells, alpha))
    return _centred(rows, left, sizes, chosen_rank(sizes, rank, _NEGLIGIBLE))


@jax.jit
def _factored(constraint: Band | ChiSquaredBall) -> tuple[ConeRows, Array, Array]:
    rows = cone_rows(constraint)
    return rows, *spectrum(jax.lax.stop_gradient(rows.matrix))


@functools.partial(jax.jit, static_argnames="rank")
def _centred(rows: ConeRows, left: Array, sizes: Array, rank: int) -> Localized:
    region, empty = find_region(*jax.lax.stop_gradient((rows, left[:, :rank])))
    status = jnp.select(
        [~jnp.isfinite(rows.matrix.sum()), empty, jnp.any(sizes[rank:] > _HARMFUL)],
        [int(Status.INVALID), int(Status.EMPTY), int(Status.LOOSE)],
        int(Status.OK),
    )
    return Localized(dataclasses.replace(region, rows=rows), status)


@jax.jit
def fitted_weights(cells: Cells) -> Float[Array, " components"]:
    """The NPMLE of the cells. A count that no component can explain does not move it."""
    probabilities = cells.probabilities.reshape(cells.counts.size, -1)
    explained = probabilities.max(axis=1) > 1e-290
    return mixture_weights(probabilities, jnp.where(explained, cells.counts.ravel(), 0)).weights


def require_localization(value: object, name: str) -> None:
    if value is not None and not isinstance(value, Localization):
        raise ValueError(
            f"{name} must be DKW(), ChiSquared() or DensityBand(); got {type(value).__name__}."
        )
