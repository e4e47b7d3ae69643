"""Noticing data that are not what their sample says: p-values, ratios, or only the hits."""

import math

import jax
import numpy as np

from jaxeb.core.arrays import known_in_place
from jaxeb.core.checks import warn
from jaxeb.samples.base import Sample
from jaxeb.samples.cuts import Cut, count_cut, normal_cut
from jaxeb.samples.rows import drawn, require_units, usable_rows
from jaxeb.samples.weights import design_effect

RATIOS = (
    "The estimates are all positive, and look like odds, risk or hazard ratios. The standard error "
    "of such a ratio is that of its logarithm, and no effect is 1, not 0: if they are ratios, the "
    "results are wrong. Add --ratio, or use NormalSample.from_results(..., ratio=True)."
)
_MOST_ROWS = 1 << 16
_FEWEST_RATIOS = 20


def warn_of_misreading(data: Sample, whole_sample: bool = True) -> None:
    """Call this from the public function that the user called with `data`.

    A part of a sample is not searched for a cut, since the rows may have been sorted.
    """
    require_units(data)
    if data.selection() is not None or data.ranges() is not None:
        return
    size, rows = math.prod(data.shape), jax.tree.map(known_in_place, data)
    if len(jax.tree.leaves(rows)) < len(jax.tree.leaves(data)):
        return
    if (usable := usable_rows(drawn(rows, _MOST_ROWS))[0]) is None or not usable.is_valid().all():
        return
    counts = 1.0 if usable.counts is None else usable.counts / design_effect(usable)
    z, noise, weights = (
        np.broadcast_to(np.asarray(x, float), usable.shape).ravel()
        for x in (usable.z, usable.noise, counts)
    )
    if size > _MOST_ROWS:
        # A row that is drawn stands for its units, but is only one draw.
        weights = weights * weights.sum() / (weights @ weights)
    if data.additive_noise:
        is_signed = not data.folded
        message = is_signed and (_of_p_values(z, noise) or _of_ratios(z, noise))
        bend = 1 + 1 / np.min(usable.settings().get("df", np.inf))
        message = message or (whole_sample and _of_estimates(z, noise, weights, data.folded, bend))
    elif whole_sample and data.noise_name in ("exposure", "trials"):
        message = _of_counts(count_cut(z, weights, noise if data.whole_noise else None))
    else:
        return
    if message:
        warn(message)


def _of_p_values(z: np.ndarray, se: np.ndarray) -> str | None:
    if z.min() < 0 or z.max() > 1:
        return None
    # Estimates that truly lie in (0, 1) have errors too small to carry many of them outside.
    near_an_end = z[np.minimum(z, 1 - z) < se]
    if near_an_end.size <= z.size / 4 or np.unique(near_an_end).size <= 2:
        return None
    return (
        "Every z lies between 0 and 1, so they look like p-values. NormalSample takes z-scores "
        "or estimates. For two-sided p-values use FoldedNormalSample.from_p_values, or "
        "--family p-values; convert one-sided ones with scipy.stats.norm.isf(p)."
    )


def _of_ratios(z: np.ndarray, se: np.ndarray) -> str | None:
    if (
        z.size < _FEWEST_RATIOS
        or z.min() <= 0
        or np.all(se == 1)
        or not 0.02 < np.mean(z < 1) < 0.98
    ):
        return None
    logs = np.log(z)
    # Many ratios lie within their noise of 1; or, if only hits were kept, just past the threshold.
    sizes = abs(logs) / se
    if (
        np.mean(sizes < np.clip(1.5 * sizes.min(), 2, 9)) < 0.25
        or np.unique(z).size < _FEWEST_RATIOS / 2
    ):
        return None

    def log_likelihood(values: np.ndarray) -> float:
        variances = se**2 + np.append(0, values.var() * np.geomspace(1e-3, 1, 16))[:, None]
        means = (values / variances).sum(1, keepdims=True) / (1 / variances).sum(1, keepdims=True)
        return -(np.log(variances) + (values - means) ** 2 / variances).sum(1).min() / 2

    # Where the noise is small the two scales fit alike, and the doubt stands.
    if log_likelihood(z) > log_likelihood(logs) - logs.sum() + 3:
        return None
    return RATIOS


def _of_estimates(
    z: np.ndarray, se: np.ndarray, weights: np.ndarray, folded: bool, bend: float
) -> str | None:
    """A cut on z / se; or else on z, whose noise is at least that of its lower quartile."""
    is_common = se.min() == se.max()
    least = np.quantile(se, 0.25)
    noisier = se >= least
    scales = [("z", z[noisier] / least, weights[noisier], least)]
    if not is_common:
        scales.insert(0, ("z / se", z / se, weights, 1.0))
    for name, x, counts, unit in scales:
        one_sided = None if folded else normal_cut(x, counts, False, bend)
        both = normal_cut(abs(x), counts, True, bend)
        if one_sided and one_sided.lacks_lower == (one_sided.threshold > 0):
            # Hits of both signs make it a cut on the size.
            is_size = both and x.min() < 0 < x.max() and both.evidence > one_sided.evidence / 2
        else:
            is_size = both and (not one_sided or both.evidence > 1.3 * one_sided.evidence)
        cut = both if is_size else one_sided
        # Estimates from small tables heap on values such as log 2, which makes partial steps.
        if cut and (is_common or name != "z" or cut.seen < 0.05 * cut.implied):
            how = "Declare the rule"
            if not is_size and cut.lacks_lower and x.min() >= 0 and cut.threshold >= 0:
                how = f"If they have lost their signs, the family is folded. {how}"
            label = f"|{name}|" if is_size else name
            cut = cut._replace(threshold=cut.threshold * unit)
            return _of_cut(cut, label, how, bool(is_size), gives_p=bool(is_size and unit == 1))
    return None


def _of_counts(cut: Cut | None) -> str | None:
    return cut and _of_cut(cut, "z", "Declare the rule", False)


def _of_cut(cut: Cut, label: str, how: str, absolute: bool, gives_p: bool = False) -> str:
    at = cut.threshold
    if at != round(at):
        # Rounded outward, so that the advice leaves out no row.
        unit = 10 ** (math.floor(math.log10(abs(at))) - 2)
        at = (math.floor if cut.lacks_lower else math.ceil)(at / unit) * unit
    text = f"{at:.10g}"
    side, end, span = (
        ("below", "lower", f"{text}:") if cut.lacks_lower else ("above", "upper", f":{text}")
    )
    by_se = "/ se" in label
    p = f" (a two-sided p of {math.erfc(at / math.sqrt(2)):.2g})" * gives_p
    return (
        f"The data look cut near {label} = {text}{p}: just {side} it they are "
        f"{'absent' if cut.seen == 0 else 'too few'}, though any prior that gives the rest would "
        f"put units there. If units were kept by a rule, the results are wrong. {how}, such as "
        f"SelectedSample(data, {end}={text}{', absolute=True' * absolute}"
        f"{', standardized=True' * by_se}), or "
        f"--selected{'-abs' * absolute} {span}{' --standardized' * by_se}"
    )
