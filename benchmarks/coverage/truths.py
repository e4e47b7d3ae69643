"""Known priors: draws from them, and their posterior targets without any use of jaxeb."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

import jaxeb as eb
from jaxeb.samples import Sample


class Mixture(NamedTuple):
    """A mixture of normals. Scales of 0 make point masses, which counts need."""

    weights: ArrayLike
    means: ArrayLike
    scales: ArrayLike = 0.0

    def draw(self, rng: np.random.Generator, n: int) -> np.ndarray:
        weights, means, scales = np.broadcast_arrays(*self)
        picked = rng.choice(len(weights), n, p=weights / weights.sum())
        return rng.normal(means[picked], scales[picked])

    def mean(self, at: Sample) -> np.ndarray:
        weights, means, _ = self._posterior(at)
        return (weights * means).sum(1)

    def probability(self, at: Sample, lower: float) -> np.ndarray:
        weights, means, scales = self._posterior(at)
        above = stats.norm.sf(lower, means, np.where(scales > 0, scales, 1))
        return (weights * np.where(scales > 0, above, means >= lower)).sum(1)

    def _posterior(self, at: Sample) -> "Mixture":
        weights, means, scales = np.broadcast_arrays(*self)
        z, noise = np.asarray(at.z)[:, None], np.reshape(at.noise, (-1, 1))
        if isinstance(at, eb.PoissonSample):
            logs = stats.poisson.logpmf(z, means * noise)
        elif isinstance(at, eb.BinomialSample):
            logs = stats.binom.logpmf(z, noise, means)
        else:
            spread = np.hypot(scales, noise)
            logs = stats.norm.logpdf(z, means, spread)
            means, scales = means + (scales / spread) ** 2 * (z - means), scales * noise / spread
        joint = weights * np.exp(logs - logs.max(1, keepdims=True))
        return Mixture(joint / joint.sum(1, keepdims=True), means, scales)


class Exponentials(NamedTuple):
    """An even mixture of exponential laws with these signed means, for normal data.

    Its Fourier transform decays only polynomially: as 1 / t² for Laplace's law, or else as 1 / t.
    """

    means: ArrayLike

    def draw(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return rng.choice(self.means, n) * rng.exponential(size=n)

    def mean(self, at: Sample) -> np.ndarray:
        weights, laws = self._posterior(at)
        return (weights * laws.mean()).sum(1)

    def probability(self, at: Sample, lower: float) -> np.ndarray:
        weights, laws = self._posterior(at)
        return (weights * laws.sf(lower)).sum(1)

    def _posterior(self, at: Sample) -> tuple:
        """Each law becomes a normal one, cut at 0."""
        rates, z, se = 1 / np.array(self.means), at.z[:, None], np.reshape(at.noise, (-1, 1))
        centres = z - rates * se**2
        kept = stats.norm.logcdf(np.sign(rates) * centres / se)
        logs = np.log(abs(rates)) + (centres**2 - z**2) / (2 * se**2) + kept
        ends = (
            np.where(rates > 0, -centres / se, -np.inf),
            np.where(rates > 0, np.inf, -centres / se),
        )
        return special.softmax(logs, axis=1), stats.truncnorm(*ends, centres, se)


Truth = Mixture | Exponentials


def uniform_poisson_marginal(z: ArrayLike, top: float) -> np.ndarray:
    """P(Z = z) for a Poisson count whose rate is uniform on (0, top)."""
    return special.gammainc(np.add(z, 1), top) / top
