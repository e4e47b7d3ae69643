"""Finding a threshold beyond which units are lacking, though any prior would put some there.

In every mixture of one family, three ranges in a row hold shares with p₀ p₂ ≥ k p₁², by the
Cauchy–Schwarz inequality. The family alone sets k, so data that break this fit no prior.
"""

from typing import NamedTuple

import numpy as np

# Twice the log-likelihood ratio against the inequality. Chance passes 25 in 3 of 10 million tests.
_SURE = 25.0
# The thresholds of p = 0.05 and 5e-8 need no search, and so less evidence.
_USUAL, _SURE_AT_USUAL = np.array([1.96, 5.45]), 12.0
# A table may stop where its tail holds less than this share.
_NEGLIGIBLE = 1e-3
# Normal values are counted in bins, which are this many to a standard error.
_BINS = 64
_REACH = 64
_WIDTHS = np.array([4, 8, 16, 32, 48, 64, 96])[:, None]


class Cut(NamedTuple):
    """Beside `threshold`, `seen` units lie where at least `implied` should."""

    threshold: float
    lacks_lower: bool
    seen: float
    implied: float
    evidence: float


def normal_cut(x: np.ndarray, weights: np.ndarray, folded: bool, bend: float = 1.0) -> Cut | None:
    """For values whose noise has a log density with a second derivative of at least −`bend`."""
    # Sizes have no range below 0. Their bins have an edge at 1.96.
    start = _USUAL[0] % (1 / _BINS) if folded else np.median(x) - _REACH
    size = 2 * _REACH * _BINS
    counts = np.histogram(x, size, (start, start + 2 * _REACH), weights=weights)[0]
    edges = start + np.arange(size + 1) / _BINS
    found = [_cliff(counts, edges, bend), _cliff(counts[::-1], edges[::-1], bend)]
    cut = max(filter(None, found), key=lambda cut: cut.evidence, default=None)
    if cut is None or cut.seen > 0.01 * cut.implied:
        return cut
    # A clean cut is at the value after the widest gap near the cliff.
    side = 1 if cut.lacks_lower else -1
    values = np.sort(side * x[weights > 0])
    first = np.searchsorted(values, side * cut.threshold - 0.1)
    last = np.searchsorted(values, side * cut.threshold + 0.1, "right")
    gaps = np.diff(values, prepend=-np.inf)[first : last + 1]
    return cut._replace(threshold=side * values[first + gaps.argmax()])


def _cliff(counts: np.ndarray, edges: np.ndarray, bend: float) -> Cut | None:
    """The clearest place where the counts jump up, and then stay level for a while."""
    totals = np.append(0, counts.cumsum())
    at = np.flatnonzero(counts)

    def between(low: float, high: float) -> np.ndarray:
        a, b = (totals.take(at + (_WIDTHS * end).astype(int), mode="clip") for end in (low, high))
        return b - a

    n0, n1, n2 = between(-1, 0), between(0, 1), between(1, 2)
    quarters = [between(i / 4, (i + 1) / 4) for i in range(4)]
    # Rounded values leave quarters empty, a spike has nothing after it, and noise that is only
    # overstated makes a slope and no step.
    is_step = (np.min(quarters, 0) > n1 / 20) & (quarters[0] > n1 / 5) & (n2 > n1 / 4)
    is_step &= (n0 < n2 / 2) & (n0 < n1 / 3)
    outside = between(-1 / 4, 0)
    is_step &= (quarters[0] > 3 * outside + 6) & (quarters[1] > 2 * outside)
    # Where only some values are rounded, narrow ranges are uneven without being empty.
    is_step &= (_WIDTHS >= _BINS / 2) | (n0 < n1 / 100)
    is_step &= n1 > _NEGLIGIBLE * totals[-1]
    is_step &= (at >= _WIDTHS) & (at + 2 * _WIDTHS <= counts.size)
    if not is_step.any():
        return None
    k = np.broadcast_to(np.exp(-bend * (_WIDTHS / _BINS) ** 2), n0.shape)
    places = np.broadcast_to(edges[at], n0.shape)[is_step]
    is_usual = abs(np.sign(edges[1] - edges[0]) * places - _USUAL[:, None]).min(0) < 0.05
    needed = np.where(is_usual, _SURE_AT_USUAL, _SURE)
    ranges = (each[is_step] for each in (n0, n1, n2, k))
    return _clearest(places, bool(edges[0] < edges[1]), *ranges, needed=needed)


def count_cut(z: np.ndarray, weights: np.ndarray, trials: np.ndarray | None) -> Cut | None:
    """For Poisson counts of any exposures, or binomial counts: a cut at the least or the most."""
    from scipy.special import gammaln

    def log_base(z: float, trials: float | None) -> float:
        return gammaln(z + 1) + (0 if trials is None else gammaln(trials - z + 1))

    seen = z[weights > 0]
    for side, end in (1, seen.min()), (-1, seen.max()):
        for width in 2 ** np.arange(max(1, int(np.log2(end + 1) / 2) + 1)):
            # Three ranges of this width, of which the first is beyond the end.
            lowest = end - width if side == 1 else end - 2 * width + 1
            able = np.full(z.size, True) if trials is None else trials >= lowest + 3 * width - 1
            if lowest < 0 or not able.any():
                continue
            fewest = None if trials is None else trials[able].min()
            middle = lowest + width + np.array([0, width - 1])
            bends = [
                sum(
                    c * log_base(m + step * width, fewest) for step, c in ((-1, 1), (0, -2), (1, 1))
                )
                for m in middle
            ]
            # The Poisson's part is largest at the first and the trials' part at the last.
            k = np.exp(-max(bends) if trials is None or width == 1 else -sum(bends))
            depth = side * (z[able] - end) // width
            n1, n2 = (np.array([weights[able][depth == i].sum()]) for i in range(2))
            if n1[0] < _NEGLIGIBLE * weights.sum():
                continue
            if cut := _clearest(np.array([end]), side == 1, 0 * n1, n1, n2, k, needed=_SURE):
                return cut
    return None


def _clearest(
    places: np.ndarray, lacks_lower: bool, *ranges: np.ndarray, needed: np.ndarray | float
) -> Cut | None:
    from scipy.special import rel_entr

    n0, n1, n2, k = ranges
    # The likeliest means that obey the inequality are n₀ + t, n₁ − 2t and n₂ + t.
    b, c = n0 + n2 + 4 * k * n1, np.maximum(k * n1**2 - n0 * n2, 0)
    t = 2 * c / np.maximum(b + np.sqrt(b**2 + 4 * (1 - 4 * k) * c), 1e-300)
    deviance = 2 * (rel_entr(n0, n0 + t) + rel_entr(n1, n1 - 2 * t) + rel_entr(n2, n2 + t))
    implied = k * n1**2 / (n2 + 1)
    evidence = np.where((deviance > needed) & (implied > 3 * n0), deviance / needed, 0)
    best = evidence.argmax()
    if not evidence[best]:
        return None
    return Cut(places[best], lacks_lower, n0[best], implied[best], evidence[best])
