"""Where the data depart from a class that they reject, in words."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxeb.core.checks import warn
from jaxeb.core.status import Status
from jaxeb.kernels.staging.tracing import is_traced
from jaxeb.mixture.model import MixtureModel
from jaxeb.priors import PriorClass
from jaxeb.summary import Summary
from jaxeb.summary.layout import tie_cell

# Added to what each cell expects, so that a lone outlier's deviance does not outweigh the bulk's.
_STRAY_UNITS = 1e-3
_NOISE_GROUPS = 4
_FEWEST_TIES = 5
# Among some 1e5 runs of cells, a true model reaches this deviance less than once in 1e5 data sets.
_BEYOND_CHANCE = 25.0


def describe_misfit(summary: Summary, priors: PriorClass) -> str:
    """Where the best-fitting prior in the class misses known data, and what to do."""
    model = MixtureModel.of(summary, priors)
    return _misfit(summary, model, model.fit(1e-2)[0].weights)[1]


def warn_if_noise_matters(model: MixtureModel, weights: Array, status: Array) -> None:
    """A set that pools unequal noise can hold priors although no one prior fits every noise."""
    summary = model.summary
    if (
        not summary
        or summary.equal_noise
        or is_traced((model, status))
        or int(status) >= Status.EMPTY
    ):
        return
    deviance, text = _misfit(summary, model, weights)
    if deviance > _BEYOND_CHANCE:
        warn(f"The model does not fit these data, so the intervals may miss. {text}")


def _misfit(summary: Summary, model: MixtureModel, weights: Array) -> tuple[float, str]:
    """The largest deviance of a run of cells, and the same in words."""
    cells, priors = jax.tree.map(np.asarray, model.cells), model.priors
    fitted = cells.probabilities @ np.nan_to_num(weights)
    expected = cells.n * fitted + _STRAY_UNITS / len(cells.counts)
    counts, strata = np.asarray(cells.counts), np.arange(len(cells.counts))
    groups = [strata] if cells.identical else [strata, *np.array_split(strata, _NOISE_GROUPS)]
    runs = [_worst_run(counts[group].sum(0), expected[group].sum(0)) for group in groups]
    worst = int(np.argmax([run[0] for run in runs]))
    group, run = groups[worst], runs[worst][1]
    seen, wanted = cells.counts[group, run].sum(), expected[group, run].sum()

    is_grouping = abs(seen - wanted) <= 4 * cells.n * cells.cut_errors[group].sum(0).max()
    deviance = 0.0 if is_grouping else runs[worst][0] / cells.design_effect

    left, right = np.concatenate([[-np.inf], cells.cuts, [np.inf]])[[run.start, run.stop]]
    value, repeats = _commonest_value(summary)
    ties = (
        f"{repeats:,.0f} observations are exactly {value:g}, which continuous noise cannot give: "
        "leave those rows out, or give them as ranges."
    )
    # Fewer than about √n ties are too few for any localization to notice.
    tied = repeats >= max(_FEWEST_TIES, math.sqrt(cells.n) / 2)
    if tied and left < value <= right and repeats > (seen - wanted) / 2 > 0:
        return deviance, ties
    among = "" if worst == 0 else _noise_range(summary, group)
    amount = f"about {wanted:,.0f}" if wanted >= 1 else "fewer than 1"
    miss = (
        f"The best prior in the class expects {amount} of the observations{among} to "
        f"{_place(summary, left, right)}, and the data have {seen:,.0f}."
    )
    advice = "Use a wider or finer class, or check the noise model."
    if priors.continuum() is not None:
        advice = "The class holds all priors, so the noise model is at fault."
    if among and priors.continuum() is not None:
        advice = "The prior's shape may change with the noise, or the noise model is at fault."
    elif among:
        advice += " The default class lets the prior depend on the noise."
    return deviance, f"{miss} {advice}" + f" Also, {ties}" * bool(tied)


def _worst_run(seen: np.ndarray, expected: np.ndarray) -> tuple[float, slice]:
    """The neighbouring cells whose total has the largest Poisson deviance."""
    totals = [np.append(0, np.cumsum(units)) for units in (seen, expected)]
    got, wanted = (np.maximum(total - total[:, None], 1e-12) for total in totals)
    deviance = got * np.log(got / wanted) - got + wanted
    start, stop = np.unravel_index(deviance.argmax(), deviance.shape)
    return deviance.max(), slice(start, max(stop, start + 1))


def _place(summary: Summary, left: Any, right: Any) -> str:
    """The values in (left, right], to follow "to"."""
    verb, digits = "be", ".4g"
    if summary.layout.by_rate:
        verb = f"have z / {summary.template.noise_name}"
    elif summary.discrete:
        first, digits = max(left + 1, 0), ",.0f"
        if right < np.inf:
            return f"be {right:,.0f}" if first == right else f"be from {first:,.0f} to {right:,.0f}"
    if right == np.inf:
        return f"{verb} above {left:{digits}}"
    if left == -np.inf:
        return f"{verb} at most {right:{digits}}"
    decimals = 1 - math.floor(math.log10(right - left))
    return (
        f"{verb} between {round(left, decimals) + 0.0:.12g} and {round(right, decimals) + 0.0:.12g}"
    )


def _noise_range(summary: Summary, strata: np.ndarray) -> str:
    levels = np.isin(summary.layout.stratum, strata)
    low = np.asarray(summary.tally.lowest)[levels].min()
    high = np.asarray(summary.tally.highest)[levels].max()
    span = f"{low:.3g}" if low == high else f"from {low:.3g} to {high:.3g}"
    return f" with {summary.template.noise_name} {span}"


def _commonest_value(summary: Summary) -> tuple[float, float]:
    """The value that has a cell to itself, and its count; which is 0 if there is none."""
    cuts = np.asarray(summary.layout.cuts)
    alone = np.isfinite(cuts[1:]) & (cuts[:-1] == tie_cell(cuts[1:])[0])
    counts = np.where(alone, np.asarray(summary.tally.counts).sum(0)[1:-1], 0)
    return cuts[1 + counts.argmax()] + 0.0, counts.max()
