"""The data, classes and targets that jobs share, and their matrices for the baselines."""

from pathlib import Path

import numpy as np

import jaxeb as eb
from benchmarks.table import Unavailable
from jaxeb.kernels.sets import Band, ChiSquaredBall
from jaxeb.localizations import Localization
from jaxeb.targets import Target

_SCALES, _SHARES = np.array([0.25, 1.0, 2.0]), np.array([0.5, 0.3, 0.2])


def shared_file(name: str) -> Path:
    path = Path(__file__).resolve().parents[2] / "shared" / "data" / name
    if not path.exists():
        raise Unavailable(f"there is no `../shared/data/{name}` beside the checkout")
    return path


def prostate_file() -> Path:
    return shared_file("prostate.csv")


def prostate() -> np.ndarray:
    return np.loadtxt(prostate_file(), skiprows=1)


def simulated(n: int, equal_noise: bool = True) -> tuple[np.ndarray, np.ndarray | float]:
    """z and se under `true_prior()`. Unequal standard errors are uniform on [0.5, 2]."""
    rng = np.random.default_rng(n)
    se = 1.0 if equal_noise else rng.uniform(0.5, 2, n)
    z = se * rng.standard_normal(n)
    # In parts, to keep the temporaries small.
    for part in np.array_split(z, 100):
        part += rng.choice(_SCALES, part.size, p=_SHARES) * rng.standard_normal(part.size)
    return z, se


def true_prior() -> eb.Prior:
    return eb.NormalScaleMixtures(_SCALES).with_weights(_SHARES)


def location_class(size: int = 121) -> eb.NormalLocationMixtures:
    return eb.NormalLocationMixtures(np.linspace(-3, 3, size), scale=0.25)


def mean_at(z: np.ndarray | float) -> eb.PosteriorMean:
    return eb.PosteriorMean(eb.NormalSample(z))


def confidence_set(
    analysis: eb.Analysis, localization: Localization, alpha: float
) -> Band | ChiSquaredBall:
    """The analysis's own set, without the rows that only pad it."""
    constraint = localization.constraint(analysis.summary.cells(analysis.priors), alpha)
    arrays = [np.asarray(array) for array in constraint]
    live = arrays[0].any(axis=1)
    return type(constraint)(*(array[live] if array.ndim else array for array in arrays))


def ratio_terms(target: Target, analysis: eb.Analysis) -> tuple[np.ndarray, np.ndarray]:
    values, log_weights = map(np.asarray, target.ratio(analysis.priors))
    return values, np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))


def cell_design(analysis: eb.Analysis) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For equal noise: AMARI's design √(n / f̄) F, the scales √(n / f̄), and the cells' counts."""
    cells = analysis.summary.cells(analysis.priors).smooth_or_at(None, pooled=True)
    probabilities, counts = np.asarray(cells.probabilities[0]), np.asarray(cells.counts[0])
    live = probabilities.any(axis=1)
    probabilities, counts, n = probabilities[live], counts[live], counts.sum()
    marginal = probabilities @ np.asarray(analysis.engine.plug_in.weights)
    # The same spare units as AMARI adds to its plug-in marginal.
    scales = np.sqrt(n / (marginal + 2 * probabilities.mean(axis=1) / n))
    return scales[:, None] * probabilities, scales, counts
