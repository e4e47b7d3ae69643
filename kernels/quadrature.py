"""Batched quadrature in log space, however narrow the peak."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from . import logspace

_NODES_PER_SIDE = 40
# Falls from the peak, in log units: the first gives the peak's width, the second its end.
_FALLS = np.array([1.0, 50.0])
_LANDMARK_FALLS = np.array([0.7, 3.0, 10.0, 25.0, 50.0])
_NODES_PER_PANEL = 8
_SIDES = np.array([-1.0, 1.0])


class Quadrature(NamedTuple):
    """∫ h e^f ≈ e^log_integral · Σ weights · h(nodes). The weights sum to 1, or are all 0."""

    nodes: Float[Array, "nodes ..."]
    weights: Float[Array, "nodes ..."]
    log_integral: Float[Array, "..."]

    def mean_of(self, h: Callable[[Array], Array]) -> Float[Array, "..."]:
        return (self.weights * h(self.nodes)).sum(0)


@functools.cache
def gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def in_front(values: np.ndarray, ndim: int) -> np.ndarray:
    """`values` as leading axes, to broadcast against a batch of `ndim` axes."""
    return values.reshape(values.shape + (1,) * ndim)


def bisect(
    is_below: Callable[[Array], Array], lower: Array, upper: Array, steps: int
) -> tuple[Array, Array]:
    """Narrow each bracket around the point where `is_below` turns false."""

    def halve(_, bracket):
        middle = (bracket[0] + bracket[1]) / 2
        below = is_below(middle)
        return jnp.where(below, middle, bracket[0]), jnp.where(below, bracket[1], middle)

    return jax.lax.fori_loop(0, steps, halve, (lower, upper))


def peak_quadrature(
    log_f: Callable[[Array], Array], lower: Float[ArrayLike, "..."], upper: Float[ArrayLike, "..."]
) -> Quadrature:
    """A rule for e^log_f on finite [lower, upper], where `log_f` is elementwise and unimodal.

    Each side of the peak gets Gauss–Legendre nodes, stretched by sinh so that a long tail
    does not starve the peak. Only ends that cut the integrand off carry derivatives.
    """
    ends = _ends(log_f, lower, upper)
    shape, sides = ends.shape[1:], in_front(_SIDES, ends.ndim - 1)
    mode, (width, reach) = _locate(log_f, ends, _FALLS)

    room = sides * (ends - mode)
    scale = jnp.minimum(2 * width, 0.5)
    span = jnp.arcsinh(jnp.where(room <= reach, room, reach) / scale)
    points, weights = (in_front(x, 1 + len(shape)) for x in gauss_legendre(_NODES_PER_SIDE))
    growth = jnp.exp(span * points)
    nodes = (mode + sides * scale * (growth - 1 / growth) / 2).reshape(-1, *shape)
    lengths = (weights * span * scale * (growth + 1 / growth) / 2).reshape(-1, *shape)
    return weigh(nodes, lengths, log_f(nodes))


def peak_landmarks(
    log_f: Callable[[Array], Array], lower: Float[ArrayLike, "..."], upper: Float[ArrayLike, "..."]
) -> Float[Array, "landmarks ..."]:
    """A peak of `log_f` in finite [lower, upper], and points on each side as it falls away."""
    mode, distances = _locate(log_f, _ends(log_f, lower, upper), _LANDMARK_FALLS)
    around = mode + in_front(_SIDES, mode.ndim) * distances
    return jnp.concatenate([mode[None], around.reshape(-1, *mode.shape)])


def panel_quadrature(
    log_f: Callable[[Array], Array], lower: Array, upper: Array, landmarks: list[Array]
) -> Quadrature:
    """A rule for e^log_f on finite [lower, upper], for several peaks or a step.

    Panels meet around one peak that a search finds, and at the `landmarks` (along their first
    axes), which must show where else `log_f` changes fast.
    """
    peak = peak_landmarks(log_f, lower, upper)
    shape = peak.shape[1:]
    spread = [
        jnp.broadcast_to(jnp.moveaxis(m, 0, -1), (*shape, len(m))) for m in [peak, *landmarks]
    ]
    marks = jnp.sort(jax.lax.stop_gradient(jnp.concatenate(spread, axis=-1)), stable=False)
    cuts = jnp.moveaxis(marks, -1, 0)
    cuts = jnp.pad(cuts, [(1, 1)] + [(0, 0)] * len(shape), constant_values=(-jnp.inf, jnp.inf))
    cuts = jnp.where(cuts <= lower, lower, jnp.where(cuts < upper, cuts, upper))
    points, weights = (in_front(x, cuts.ndim) for x in gauss_legendre(_NODES_PER_PANEL))
    widths = jnp.diff(cuts, axis=0)
    nodes = (cuts[:-1] + widths * points).reshape(-1, *shape)
    return weigh(nodes, (widths * weights).reshape(-1, *shape), log_f(nodes))


def weigh(nodes: Array, lengths: Array, log_heights: Array) -> Quadrature:
    """The rule whose nodes, along the first axis, have mass lengths · e^log_heights."""
    top = jax.lax.stop_gradient(log_heights.max(0))
    top = jnp.where(top == -jnp.inf, 0.0, top)
    masses = lengths * jnp.exp(log_heights - top)
    total = masses.sum(0)
    total = jnp.where(total < 0, 0.0, total)
    return Quadrature(nodes, masses / jnp.where(total == 0, 1.0, total), top + logspace.log(total))


def normal_quadrature(lower: Array, upper: Array, count: int, fall: float) -> Quadrature:
    """A rule for e^(-t²/2) on finite [lower, upper], as far as a `fall` in log units.

    The peak is known, so this needs no search. With equal ends the nodes keep their weights.
    """
    mode = jax.lax.stop_gradient(jnp.clip(0.0, lower, upper))
    reach = 2 * fall / (jnp.sqrt(mode**2 + 2 * fall) + jnp.abs(mode))
    start, stop = jnp.maximum(lower, mode - reach), jnp.minimum(upper, mode + reach)
    points, weights = (in_front(x, mode.ndim) for x in gauss_legendre(count))
    nodes = start + (stop - start) * points
    masses = weights * jnp.exp(-0.5 * (nodes - mode) * (nodes + mode))
    total = masses.sum(0)
    return Quadrature(nodes, masses / total, logspace.log(total * (stop - start)) - 0.5 * mode**2)


def rough_points(h: Callable[[Array], Array], lower: Array, upper: Array, count: int) -> Array:
    """The `count` places in [lower, upper] where `h` is least smooth: its jumps, then its kinks."""

    def roughness(x):
        differences = jnp.abs(jnp.diff(h(x), 4, axis=0))
        return jnp.where(jnp.isfinite(differences), differences, 0.0)

    grid, step = jnp.linspace(lower, upper, 4096, retstep=True)
    scores = roughness(grid)
    is_peak = scores == jax.lax.reduce_window(scores, -jnp.inf, jax.lax.max, (7,), (1,), "SAME")
    centres = grid[2 + jax.lax.top_k(jnp.where(is_peak, scores, 0.0), count)[1]]
    offsets = np.linspace(-3, 3, 97)

    def zoom(level, centres):
        x = centres + offsets[:, None] * step / 16.0**level
        return x[2 + roughness(x).argmax(0), np.arange(count)]

    return jax.lax.stop_gradient(jax.lax.fori_loop(0, 8, zoom, centres))


def _ends(log_f: Callable[[Array], Array], lower: ArrayLike, upper: ArrayLike) -> Array:
    shape = jnp.broadcast_shapes(jnp.shape(lower), jnp.shape(upper))
    shape = jnp.broadcast_shapes(shape, jax.eval_shape(log_f, jnp.zeros(shape)).shape)
    return jnp.stack([jnp.broadcast_to(lower, shape), jnp.broadcast_to(upper, shape)])


def _locate(log_f: Callable[[Array], Array], ends: Array, falls: np.ndarray) -> tuple[Array, Array]:
    """The mode, and on each side the distances at which `log_f` has fallen by `falls`."""
    ends, sides = jax.lax.stop_gradient(ends), in_front(_SIDES, ends.ndim - 1)

    def rising(u):
        return jax.jvp(log_f, (jnp.sinh(u),), (jnp.ones_like(u),))[1] > 0

    left, right = bisect(rising, jnp.arcsinh(ends[0]), jnp.arcsinh(ends[1]), steps=46)
    mode = jnp.clip(jnp.sinh((left + right) / 2), ends[0], ends[1])
    levels = log_f(mode) - in_front(falls, ends.ndim)
    room = sides * (ends - mode)

    def above_level(log_distance):
        distance = jnp.exp(log_distance)
        return (distance < room) & (log_f(mode + sides * distance) > levels)

    nearest = jnp.full((falls.size, *ends.shape), math.log(1e-14))
    _, log_distance = bisect(above_level, nearest, nearest + math.log(1e21), steps=10)
    return jax.lax.stop_gradient((mode, jnp.exp(log_distance)))
