"""The split likelihood-ratio test of a class's fit (Wasserman, Ramdas and Balakrishnan 2020)."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxeb.mixture.model import MixtureModel
from jaxeb.summary import Cells

# No cell is less likely than this under any fit, which makes an impossible one very unlikely.
_LEAST = 1e-250
_TOL = 1e-3


def log_e_values(
    classes: list[Cells], other: Cells, first: ArrayLike, second: ArrayLike
) -> Float[np.ndarray, " classes"]:
    """For each class, the log of a statistic whose mean is at most 1 if the prior is in it.

    One half's counts fit a rival, from all the classes and the `other` together. It is set against
    the class's best fit on the second half. Then the halves swap, and the two ratios are averaged.
    """
    tables = [np.asarray(cells.probabilities) for cells in (*classes, other)]
    union: Any = np.concatenate(tables, axis=-1)
    widest = dataclasses.replace(other, probabilities=union)
    logs = []
    for design, read in [(first, second), (second, first)]:
        design, read = np.asarray(design), np.asarray(read)
        # One spare unit keeps an outlier that only the other half has from ruining the rival.
        rival = (design.sum() * _fit(widest, design)[0] + union.mean(-1)) / (design.sum() + 1)
        logs.append([_log_ratio(rival, cells, read) for cells in classes])
    return np.logaddexp.reduce(logs) - np.log(2)


def _fit(cells: Cells, counts: Any) -> tuple[np.ndarray, float]:
    """The marginal of highest likelihood, and how much more log-likelihood there may be."""
    cells = dataclasses.replace(cells, counts=counts)
    fit = MixtureModel.of_cells(cells).fit(_TOL)[0]
    marginal = np.asarray(cells.probabilities) @ np.nan_to_num(fit.weights)
    return np.maximum(marginal, _LEAST), float(np.nan_to_num(fit.gap))


def _log_ratio(rival: np.ndarray, cells: Cells, counts: np.ndarray) -> float:
    """The fit's gap and the error from grouping the noise both count for the class."""
    fitted, gap = _fit(cells, counts)
    logs: Any = np.log(np.maximum(rival, _LEAST) / fitted)
    return float(np.sum(counts * logs) - gap - counts.sum() * cells.error_of(logs))
