"""From a localization to a factored region."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from jaxeb.core.status import Status
from jaxeb.kernels.conic.interior import find_region, spectrum
from jaxeb.kernels.conic.pruning import implied_rows
from jaxeb.kernels.conic.region import ConeRows, Region, cone_rows
from jaxeb.kernels.sets import Band, Constraint
from jaxeb.kernels.staging.compiling import optimised_jit, quick_jit
from jaxeb.kernels.staging.sizes import rounded_up
from jaxeb.kernels.staging.tracing import concrete
from jaxeb.localizations import Localization
from jaxeb.priors import PriorClass
from jaxeb.summary import Cells

# Directions in which a unit of weight moves the rows by less than this many half-widths of the
# set, or standard errors, are left out of the solvers. The certificates keep them.
_NEGLIGIBLE = 1e-6
_HARMFUL = 1e-3
_TRACED_RANK, _DEFAULT_STEP = 64, 32
_FEWEST_TO_PRUNE = 128


class Localized(NamedTuple):
    """A region, whose status is `LOOSE` if its rank was too low to hold it."""

    region: Region
    status: Int[Array, ""]


def rank_step(priors: PriorClass) -> int:
    """The default class's ranks come in large steps, so that new data find their program ready."""
    return _DEFAULT_STEP * (priors.continuum() is not None)


def leading(
    left: Array,
    sizes: Array,
    rank: int | None,
    negligible: float,
    step: int,
    stratified: bool = False,
) -> Array:
    """The first `rank` singular vectors. A measured rank is rounded up, to compile less often."""
    known = concrete(sizes)
    if known is None:
        return left[:, : rank or _TRACED_RANK * (1 + stratified)]
    needed = int((known > negligible).sum())
    kept = rank or rounded_up(needed, max(step, 4), parts=8)
    return jax.device_put(np.asarray(concrete(left))[:, :kept])


def localize(
    localization: Localization, cells: Cells, alpha: ArrayLike, rank: int | None, step: int = 0
) -> Localized:
    localization.require_suited(cells)
    constraint = localization.constraint(cells.given_noise(), alpha)
    rows, left, sizes = _factored(constraint, _needed_rows(constraint))
    return _centred(rows, leading(left, sizes, rank, _NEGLIGIBLE, step), sizes)


def narrowed(region: Region, band: Band, rank: int | None, step: int) -> Localized:
    """The members of a region that are also in a band."""
    rows, left, sizes = _joined(region.rows, band)
    return _centred(rows, leading(left, sizes, rank, _NEGLIGIBLE, step), sizes)


@quick_jit
def _joined(rows: ConeRows, band: Band) -> tuple[ConeRows, Array, Array]:
    matrix = jnp.vstack([rows.pad(cone_rows(band).matrix), rows.matrix])
    return ConeRows(matrix, rows.cones), *spectrum(jax.lax.stop_gradient(matrix))


def _needed_rows(constraint: Constraint) -> Int[np.ndarray, " rows"] | None:
    """Half of a long band's rows, if they are known to imply the rest."""
    if not isinstance(constraint, Band) or len(constraint.radius) < _FEWEST_TO_PRUNE:
        return None
    implied, half = concrete(_implied(constraint)), len(constraint.radius)
    if implied is None or implied.sum() < half:
        return None
    return np.sort(np.argsort(implied, kind="stable")[:half])


@optimised_jit
def _implied(band: Band) -> Array:
    return implied_rows(cone_rows(jax.lax.stop_gradient(band)).matrix)


@quick_jit
def _factored(constraint: Constraint, kept: Any) -> tuple[ConeRows, Array, Array]:
    rows = cone_rows(constraint)
    rows = rows if kept is None else ConeRows(rows.matrix[kept], cones=0)
    return rows, *spectrum(jax.lax.stop_gradient(rows.matrix))


@quick_jit
def _centred(rows: ConeRows, left: Array, sizes: Array) -> Localized:
    region, empty = find_region(*jax.lax.stop_gradient((rows, left)))
    status = jnp.select(
        [~jnp.isfinite(rows.matrix.sum()), empty, jnp.any(sizes[left.shape[1] :] > _HARMFUL)],
        [int(Status.INVALID), int(Status.EMPTY), int(Status.LOOSE)],
        int(Status.OK),
    )
    return Localized(dataclasses.replace(region, rows=rows), status)


def require_localization(value: object, name: str) -> None:
    if value is not None and not isinstance(value, Localization):
        raise ValueError(
            f"{name} must be Multiscale(), DKW(), ChiSquared() or DensityBand(); "
            f"got {type(value).__name__}."
        )
