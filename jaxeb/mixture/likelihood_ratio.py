"""The split likelihood-ratio test of a class's fit (Wasserman, Ramdas and Balakrishnan 2020)."""

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxeb.kernels.npmle import mixture_weights
from jaxeb.summary import Cells

Table = Float[np.ndarray, "strata cells"]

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
    tables = [np.asarray(cells.probabilities) for cells in classes]
    union = np.concatenate([*tables, other.probabilities], axis=-1)
    logs = []
    for design, read in [(first, second), (second, first)]:
        design, read = np.asarray(design), np.asarray(read)
        # One spare unit keeps an outlier that only the other half has from ruining the rival.
        rival = (design.sum() * _fit(union, design)[0] + union.mean(-1)) / (design.sum() + 1)
        logs.append([_log_ratio(rival, table, read, other) for table in tables])
    return np.logaddexp.reduce(logs) - np.log(2)


def _fit(table: Float[np.ndarray, "strata cells components"], counts: Table) -> tuple[Table, float]:
    """The marginal of highest likelihood, and how much more log-likelihood there may be."""
    table = np.maximum(table, _LEAST)
    fit = mixture_weights(table.reshape(counts.size, -1), counts.ravel(), _TOL)
    return table @ np.asarray(fit.weights), float(fit.gap)


def _log_ratio(rival: Table, table: np.ndarray, counts: Table, cells: Cells) -> float:
    """The fit's gap and the error from grouping the noise both count for the class."""
    fitted, gap = _fit(table, counts)
    logs = np.log(np.maximum(rival, _LEAST) / fitted)
    return float(np.sum(counts * logs) - gap - counts.sum() * cells.error_of(logs))
