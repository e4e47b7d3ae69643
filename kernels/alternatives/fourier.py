"""The Fourier deconvolution estimator of ∫ ψ dG under normal noise (Butucea and Comte)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Scalar = Float[Array, ""]

_POINTS = 1024
_FREQUENCIES = 256


class Deconvolution(NamedTuple):
    """A linear map from ψ, blurred by a normal law of scale `blur` and taken on `grid`, to Q."""

    grid: Float[Array, " points"]
    blur: Scalar
    forward: Float[Array, "points waves"]
    passed: Float[Array, "cutoffs waves"]
    backward: Float[Array, "waves strata cells"]

    def __call__(
        self, psi: Float[Array, "targets points"]
    ) -> Float[Array, "targets cutoffs strata cells"]:
        return jnp.tensordot((psi @ self.forward)[:, None] * self.passed, self.backward, 1)


def highest_cutoff(lower: Scalar, upper: Scalar, margin: Scalar) -> Scalar:
    """The highest frequency that the window's grid resolves."""
    return np.pi * _FREQUENCIES / (upper - lower + 4 * margin)


def deconvolution(
    lower: Scalar,
    upper: Scalar,
    margin: Scalar,
    cutoffs: Float[Array, " cutoffs"],
    z: Float[Array, " cells"],
    noise: Float[Array, " strata"],
    shares: Float[Array, " strata"],
) -> Deconvolution:
    """Q at each z and noise, with frequencies up to each cutoff.

    ψ need not be integrable: it is kept to `margin` beyond the ends, and fades over another.
    Strata are weighted by how much of each frequency they retain (Delaigle and Meister).
    """
    grid = jnp.linspace(lower - 2 * margin, upper + 2 * margin, _POINTS)
    spacing, middle = grid[1] - grid[0], (lower + upper) / 2
    outside = jnp.maximum(lower - grid, grid - upper) / margin - 1
    fade = jnp.cos(np.pi / 2 * jnp.clip(outside, 0, 1)) ** 2

    step = cutoffs.max() / _FREQUENCIES
    t = step * (np.arange(_FREQUENCIES) + 0.5)
    retained = jnp.exp(-((t[:, None] * noise) ** 2) / 2)
    blurred = jnp.exp(-((t * spacing) ** 2) / 2)
    gain = retained / (blurred * (retained**2 @ shares) + 1e-30)[:, None] * step / np.pi

    def waves(x: Array) -> Array:
        phase = t[:, None] * (x - middle)
        return jnp.vstack([jnp.cos(phase), jnp.sin(phase)])

    return Deconvolution(
        grid,
        spacing,
        forward=(waves(grid) * fade * spacing).T,
        passed=jnp.tile(jnp.clip((cutoffs[:, None] - t) / step + 0.5, 0, 1), 2),
        backward=jnp.tile(gain, (2, 1))[..., None] * waves(jnp.clip(z, lower, upper))[:, None],
    )
