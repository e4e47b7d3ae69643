"""The columns that one variable gives a regression: a natural spline, or a factor's indicators."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxeb.kernels.staging.tracing import Numbers, namespace

Vector = Float[np.ndarray, " rows"]

_NOISE_KNOTS, _KNOTS, _MOST_LABELS = 5, 10, 100
# In log noise. Rows are binned more finely than this, so a curve cannot follow the bins.
_NOISE_GAP = 0.3
# A curve goes on beyond the data for this share of their range, and is then held.
_MARGIN = 0.5


class Curve(eqx.Module):
    """A natural cubic spline in u = asinh((x − origin) / unit), which may be x or log x.

    Its columns are the linear part; the rest, whose sum of squared coefficients is the curve's
    roughness; and whether x is missing.
    """

    origin: Numbers
    unit: Numbers
    limits: Float[Numbers, " 2"]
    knots: Float[Numbers, " knots"]
    transform: Float[Numbers, "knots knots+2"]
    """From 1, u and each |u − knot|³ to the columns."""

    def __check_init__(self) -> None:
        size = len(self.knots)
        if (self.limits.shape, self.transform.shape) != ((2,), (size, size + 2)):
            raise ValueError("the parts of a curve do not fit together")

    def columns(self, x: Numbers, labels: None = None) -> Float[Numbers, "knots rows"]:
        xp = namespace(self, x)
        missing = xp.isnan(x)
        held = xp.clip(xp.where(missing, self.limits[0], x), self.limits[0], self.limits[1])
        u = xp.arcsinh((held - self.origin) / self.unit)
        spline = self.transform[:-1] @ _powers(u, self.knots)
        return xp.concatenate([spline * ~missing, missing[None]])

    def kinds(self) -> list[str]:
        return ["linear", *["curved"] * (self.knots.size - 2), "missing"]


class Factor(eqx.Module):
    """An indicator of each common label, of any other label, and of a missing one.

    Each is less its mean, which `shares` holds.
    """

    labels: tuple[str, ...] = eqx.field(static=True)
    shares: Float[Numbers, " labels+2"]

    def columns(self, codes: Numbers, labels: tuple[str, ...]) -> Float[Numbers, "labels+2 rows"]:
        xp, size = namespace(self, codes), len(self.labels)
        known = {label: place for place, label in enumerate(self.labels)}
        places = xp.asarray([*(known.get(label, size) for label in labels), size + 1])
        found = places[xp.where(xp.isnan(codes), len(labels), codes).astype(int)]
        return (found == xp.arange(size + 2)[:, None]) - self.shares[:, None]

    def kinds(self) -> list[str]:
        return [*["label"] * (len(self.labels) + 1), "missing"]


def noise_curve(noise: Vector, counts: Vector) -> Curve:
    """Its linear column is the log noise, less the mean."""
    return _curve(noise, counts, 0.0, 1e-6 * noise.min(), _NOISE_KNOTS, _NOISE_GAP)


def covariate_term(x: Vector, labels: tuple[str, ...] | None, counts: Vector) -> Curve | Factor:
    """A curve's linear column has variance 1."""
    total, gaps = counts.sum(), counts @ np.isnan(x)
    x, counts = x[~np.isnan(x)], counts[~np.isnan(x)]
    if labels is not None:
        sizes = np.bincount(x.astype(int), counts, len(labels))
        common, rare = np.split(np.argsort(-sizes, kind="stable"), [_MOST_LABELS])
        common = np.sort(common[sizes[common] > 0])
        shares = np.r_[sizes[common], sizes[rare].sum(), gaps] / total
        return Factor(tuple(labels[place] for place in common), shares)
    if x.size == 0:
        x, counts = np.zeros(1), np.ones(1)
    least, low, middle, high, most = np.quantile(np.unique(x), [0.01, 0.1, 0.5, 0.9, 0.99])
    if x.min() >= 0 and most - middle > 10 * (middle - least) and low < high / 5:
        # A size or a count with a long tail has its effect on the log scale.
        return _curve(x, counts, 0.0, least, _KNOTS)
    return _curve(x, counts, middle, 10 * (high - low) or 1.0, _KNOTS)


def _curve(
    x: Vector, counts: Vector, origin: float, unit: float, size: int, gap: float | None = None
) -> Curve:
    u = np.arcsinh((x - origin) / unit)
    low, high = np.quantile(np.unique(u), [0.002, 0.998], method="nearest")
    ends = np.array([low, high]) + _MARGIN * (high - low) * np.array([-1, 1])
    u, shares = np.clip(u, *ends), counts / counts.sum()
    knots = [low]
    levels = np.linspace(0, 0.99, size)[1:]
    for knot in np.quantile(u, levels, weights=shares, method="inverted_cdf"):
        knots += [knot] * int(knot > knots[-1] + (gap or 0.02 * (high - low)))

    transform = np.zeros((size, size + 2))
    mean = shares @ u
    sd = np.sqrt(shares @ (u - mean) ** 2) * (high > low)
    if sd > 0:
        transform[0, :2] = np.array([-mean, 1]) / (1 if gap else sd)
    if len(knots) > 2:
        rough = _rough_part(u, shares, np.array(knots))
        transform[1 : len(rough) + 1, : len(knots) + 2] = rough * (sd if gap else 1)
    padded = np.pad(knots, (0, size - len(knots)), "edge")
    return Curve(*map(np.asarray, (origin, unit, origin + unit * np.sinh(ends), padded, transform)))


def _rough_part(u: Vector, shares: Vector, knots: np.ndarray) -> Float[np.ndarray, "k-2 k+2"]:
    """Columns of equal roughness and of total variance 1, with no part that is linear in u."""
    # Cubes whose coefficients are orthogonal to these two sum to a line beyond the knots.
    free = np.linalg.svd(np.stack([np.ones_like(knots), knots - knots.mean()]))[2][2:]
    roughness, axes = np.linalg.eigh(free @ np.abs(knots - knots[:, None]) ** 3 @ free.T)
    cubes = (axes / np.sqrt(roughness)).T @ free
    powers = _powers(u, knots) * np.sqrt(shares)
    line = np.linalg.lstsq(powers[:2].T, (cubes @ powers[2:]).T)[0]
    transform = np.hstack([-line.T, cubes])
    return transform / np.linalg.norm(transform @ powers)


def _powers(u: Any, knots: Any) -> Any:
    xp = namespace(u, knots)
    distances = xp.abs(u - knots[:, None])
    return xp.concatenate([xp.ones_like(u)[None], u[None], distances * distances * distances])
