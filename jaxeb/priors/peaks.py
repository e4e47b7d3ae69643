"""Where a user's own likelihood peaks, and how wide it is there, for a default class."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxeb.kernels.quadrature import peak_landmarks
from jaxeb.samples.custom import REACH, CustomSample

# The first landmarks are this many standard deviations from the peak of a normal likelihood.
_SPREADS = 1.2
# The search for a landmark gives up a little beyond this.
_WIDEST = 5e6


def likelihood_peaks(
    sample: CustomSample, z: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's most likely μ, and a standard error for it."""
    # Rows are repeated up to a size that similar data share.
    rows = (np.resize(x, max(1024, 1 << (z.size - 1).bit_length())) for x in (z, noise))
    with jax.core.eval_context():
        found = _peaks(sample.replace(z=None, noise=None, counts=None), *rows)
    mode, width = (np.asarray(x)[: z.size] for x in found)
    if not ((width > 0) & (width < _WIDEST)).all():
        raise ValueError(
            "A default class needs the likelihood of each row to peak in μ, and some do not. "
            "Give the CustomSample a finite parameter_range, or pass a class as `priors`."
        )
    return mode, width / _SPREADS


@jax.jit
def _peaks(family: CustomSample, z: Array, noise: Array) -> tuple[Array, Array]:
    ends = np.clip(family.parameter_range, -REACH, REACH)
    mode, left, right = peak_landmarks(lambda mu: family.log_density(z, mu, noise), *ends)[:3]
    return mode, jnp.maximum(mode - left, right - mode)
