"""AMARI as Ignatiadis and Wager compute it: a search over δ at each end of the pilot range."""

from collections.abc import Callable

import numpy as np
from scipy.stats import foldnorm

from . import Optima

DELTAS = 0.2 + 0.5 * np.arange(14)
_BLENDS = np.linspace(0, 1, 1001)


def interval(
    modulus: Callable[[np.ndarray, float], tuple[Optima, float]],
    cells: tuple[np.ndarray, np.ndarray, np.ndarray],
    pilot: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """The 95% interval for one ratio. `cells` holds the design, its rows' scales and the counts."""
    design, scales, counts = cells
    shares = counts / counts.sum()

    def estimator(c: float) -> np.ndarray:
        """Of least worst squared error: its value in each cell, and then its worst bias."""
        functional, candidates = (values - c) * weights, []
        for delta in DELTAS:
            (omega, pair), slope = modulus(functional, delta)
            bias = (omega - delta * slope) / 2
            influence, middle = slope / delta * design @ (pair[0] - pair[1]), pair.mean(0)
            q = scales * influence + (functional - influence @ design) @ middle
            candidates.append((np.hypot(bias, slope), np.append(q, bias)))
        return candidates[np.nanargmin([risk for risk, _ in candidates])][1]

    blends = np.outer(1 - _BLENDS, estimator(pilot[0])) + np.outer(_BLENDS, estimator(pilot[1]))
    q, bias = blends[:, :-1], blends[:, -1]
    estimate = q @ shares
    se = np.sqrt((q - estimate[:, None]) ** 2 @ shares / counts.sum())
    accepted = foldnorm.cdf(np.abs(estimate) / se, np.abs(bias) / se) <= 0.95
    return pilot[0] + np.ptp(pilot) * _BLENDS[accepted][[0, -1]]
