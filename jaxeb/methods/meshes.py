"""Meshes over targets: segments along one coordinate, or triangles over two."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from jaxeb.targets import Target

Rows = Int[np.ndarray, " rows"]
Points = Float[np.ndarray, "rows coordinates"]
Located = tuple[Rows, Int[np.ndarray, "rows corners"], Float[np.ndarray, "rows corners"]]

# Successive counts are this far apart, so that triangles lie along the noise.
_COUNT_SPACING = 4.0
_DIRECTIONS = 64


def coordinates(targets: Target) -> Points:
    """One or two coordinates in which the targets vary smoothly."""
    group, position = map(np.asarray, targets.sweep())
    at = getattr(targets, "at", None)
    if at is not None and np.ptp(at.z) > 0 and np.ptp(at.noise) > 0:
        noise = np.where(group > 0, group, group.max())
        position = _COUNT_SPACING * position if at.discrete else np.arcsinh(position / noise)
        points = np.stack([position, np.log(noise)], axis=1)
    else:
        points = np.stack([x / (np.ptp(x) or 1) for x in (position, group)], axis=1)
    axis = _only_axis(points)
    return points if axis is None else points @ axis


def _only_axis(points: Points) -> Float[np.ndarray, "coordinates 1"] | None:
    """The direction of points that lie on one line."""
    centred = points - points.mean(0)
    spreads, axes = np.linalg.eigh(centred.T @ centred)
    return None if spreads[:-1].sum() > 1e-12 * spreads[-1] else axes[:, -1:]


def first_corners(points: Points, count: int) -> Rows:
    """Outermost points, and others spread through the order."""
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, : points.shape[1]]
    outermost = [(points @ direction).argmax() for direction in directions]
    # Sparse tails get as many corners as the bulk.
    path = np.cumsum(np.abs(np.diff(points[:, -1], prepend=points[0, -1])))
    progress = path / (path[-1] or 1) + np.linspace(0, 1, len(points))
    spread = np.searchsorted(progress, np.linspace(0, progress[-1], count - _DIRECTIONS))
    return np.union1d(outermost, spread)


def locator(corners: Points) -> Callable[[Points], Located]:
    """A function that gives each point's cell, that cell's corners, and their shares in it."""
    if (axis := _only_axis(corners)) is not None:
        return lambda points: _in_segments((corners @ axis)[:, 0], (points @ axis)[:, 0])

    from scipy.spatial import Delaunay, KDTree

    triangles, nearest = Delaunay(corners), KDTree(corners)

    def locate(points: Points) -> Located:
        cells = triangles.find_simplex(points)
        maps = triangles.transform[cells]
        shares = np.einsum("nij,nj->ni", maps[:, :2], points - maps[:, 2])
        shares = np.nan_to_num(np.column_stack([shares, 1 - shares.sum(1)]), nan=1).clip(0, 1)
        near, outside = triangles.simplices[cells], cells < 0
        # A point outside the mesh takes its nearest corner.
        near[outside] = nearest.query(points[outside])[1][:, None]
        shares[outside] = 1
        return np.where(outside, -1 - near[:, 0], cells), near, shares / shares.sum(1)[:, None]

    return locate


def _in_segments(corners: Float[np.ndarray, " corners"], points: np.ndarray) -> Located:
    order = np.argsort(corners)
    place = np.interp(points, corners[order], np.arange(order.size))
    cells = place.astype(int)
    near = order[np.minimum(cells[:, None] + [0, 1], order.size - 1)]
    return cells, near, np.column_stack([cells + 1 - place, place - cells])
