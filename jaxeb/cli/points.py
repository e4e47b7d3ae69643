"""The points at which a target is taken."""

import math

import jax
import numpy as np

from jaxeb.cli.specs import Spec, even_grid
from jaxeb.families.reported import logarithm
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.models.scales import stable_scale
from jaxeb.samples import Sample
from jaxeb.samples.rows import NO_USABLE_ROWS, flat_rows, take_rows, usable_rows
from jaxeb.targets import Target

_POINTS = 201
_ROWS_SEEN = 1 << 18
_OFF_GRID = 0.005
_ALL_COUNTS = 21


def grid_target(
    spec: Spec, data: Sample, grid: np.ndarray | None, noise: np.ndarray | None
) -> Target:
    """The target along a grid of z, or of μ if it is about the prior."""
    if not (spec.lacks("at") or spec.lacks("mu")):
        if grid is not None or noise is not None:
            raise ValueError(f"--target {spec.text} does not depend on z, so it takes no --at.")
        return spec.build()
    rows = _some_rows(data)
    if not spec.lacks("at"):
        if grid is None:
            grid = _bulk(
                stable_scale(rows).estimate(*map(np.asarray, (rows.z, rows.noise))), rows.counts
            )
        return spec.build(mu=grid)
    typical = jax.tree.map(lambda column: _quantile(column, 0.5, rows.counts), rows)
    if noise is None:
        is_exact = rows.whole_noise or np.ptp(rows.noise) == 0
        noise = np.asarray(typical.noise if is_exact else _round(typical.noise))
    noise = np.squeeze(noise)
    if grid is None:
        # Only units of about this noise show which z are usual with it.
        distance = np.abs(np.log(rows.noise / typical.noise))
        grid = _usual_values(take_rows(rows, distance <= math.log(2)), float(noise.min()))
    at = typical.replace(z=grid, noise=noise[:, None] if noise.ndim else noise, counts=None)
    if not (valid := at.is_valid()).all():
        z, noise = (x.flat[valid.argmin()] for x in np.broadcast_arrays(at.z, at.noise))
        raise ValueError(
            f"--at: a {type(at).__name__} cannot have z = {z:g} with "
            f"{at.noise_name} = {noise:g}." + " Counts are whole numbers." * at.discrete
        )
    return spec.build(at=at)


def in_logarithms(spec: Spec, grid: np.ndarray | None) -> tuple[Spec, np.ndarray | None]:
    """The target's limits and the points, which were given as ratios."""
    limits = ("lower", "upper") if spec.name.endswith("probability") else ()
    logs = {
        key: logarithm(x, f"With --ratio, {key}") for key, x in spec.given.items() if key in limits
    }
    grid = None if grid is None else logarithm(grid, "With --ratio, --at")
    return spec._replace(given=spec.given | logs), grid


def row_target(spec: Spec, data: Sample) -> Target:
    if not spec.lacks("at"):
        raise ValueError(f"--target {spec.text} does not depend on z, so it takes no --per-row.")
    target = spec.build(at=data)
    if target.shape != data.shape:
        raise ValueError(f"With --per-row, the arguments of {spec.text!r} must be single numbers.")
    return target


def row_tolerance(data: Sample) -> float:
    """The default `tol` for a whole table. Looser ones let more rows share a solve."""
    noise = np.ravel(data.noise)
    return 1e-2 if np.fmin.reduce(noise) < np.fmax.reduce(noise) else 1e-3


def _some_rows(data: Sample) -> Sample:
    usable = usable_rows(data)[0]
    if usable is None:
        raise ValueError(NO_USABLE_ROWS)
    rows = flat_rows(usable.plain())
    counted = np.flatnonzero(rows.counts)
    return take_rows(rows, counted[:: math.ceil(counted.size / _ROWS_SEEN)])


def _usual_values(rows: Sample, noise: float) -> np.ndarray:
    if not rows.discrete:
        return _bulk(rows.z, rows.counts)
    low, high = (0, noise) if rows.whole_noise else (rows.z.min(), rows.z.max())
    if high - low >= (_POINTS if rows.whole_noise else _ALL_COUNTS):
        low, high = _quantile(rows.z, [_OFF_GRID, 1 - _OFF_GRID], rows.counts)
    high = min(high, noise) if rows.whole_noise else high
    return np.unique(np.linspace(min(low, high), high, _POINTS).round())


def _bulk(values: Numbers, counts: Numbers | None) -> np.ndarray:
    """An even grid with round ends, over all but the extreme values."""
    low, high = _quantile(values, [_OFF_GRID, 1 - _OFF_GRID], counts)
    if low == high:
        return np.array([low])
    unit = 10.0 ** math.floor(math.log10((high - low) / 2))
    start, stop = unit * math.floor(low / unit), unit * math.ceil(high / unit)
    # A value that must be positive, such as a variance, is not rounded down to 0.
    return even_grid(_round(low) if start == 0 else start, stop, _POINTS)


def _quantile(values: Numbers, q: float | list[float], counts: Numbers | None) -> np.ndarray:
    if np.isnan(values).all():
        return np.full(np.shape(q), np.nan)
    return np.nanquantile(values, q, weights=counts, method="inverted_cdf")


def _round(value: float) -> float:
    return float(f"{value:.2g}")
