"""Normal priors for groups of coefficients, whose variances maximise the marginal likelihood.

A variance of 0 leaves the group out. So one rule both chooses the effects and smooths them.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxeb.dependence.terms import Curve, Factor

Coefficients = Float[np.ndarray, " coefficients"]
Matrix = Float[np.ndarray, "coefficients coefficients"]

# The log marginal likelihood that a group of the only variable must gain to enter: for one
# coefficient, an estimate of 2.4 standard errors. It needs this much less to stay.
_TO_ENTER, _TO_STAY = 1.5, 0.5
_SWEEPS, _FEW_LABELS = 3, 4
_STEPS = np.geomspace(1e-12, 1, 70)


class Groups(NamedTuple):
    """For each coefficient of the shift, the log scale and the null's log odds in turn."""

    group: Int[np.ndarray, " coefficients"]
    vague: Coefficients
    """A variance that rules out no likely effect; 0 for a coefficient that the model lacks."""
    largest: Coefficients
    always: Bool[np.ndarray, " coefficients"]
    """Whether its error counts even if it is left out."""
    to_enter: float


def groups_of(terms: list[Curve | Factor], sds: tuple[float, ...], by_noise: bool) -> Groups:
    """`sds` are the sizes of a large intercept, and of a large effect on the three predictors.

    τ's law has its own location, scale and null, so only the shift has an intercept. That is the
    point which the scale leaves in place.
    """
    kinds = [(-1, "intercept")] + [(j, kind) for j, t in enumerate(terms) for kind in t.kinds()]
    places = {kind: place for place, kind in enumerate(dict.fromkeys(kinds))}
    group = np.array([places[kind] for kind in kinds]) + len(places) * np.arange(3)[:, None]
    # No usable row has a missing noise.
    is_open = [j > 0 or (j == 0 and by_noise and kind != "missing") for j, kind in kinds]
    vague = np.outer(np.square(sds[1:]), is_open)
    vague[0, 0] = sds[0] ** 2
    always = [
        kind == "linear" or (kind == "label" and kinds.count((j, kind)) <= _FEW_LABELS + 1)
        for j, kind in kinds
    ]
    return Groups(
        group.ravel(),
        vague.ravel(),
        (vague * [[100], [4], [4]]).ravel(),
        np.append(always * 2, np.zeros(len(kinds), bool)),
        _TO_ENTER + math.log(max(len(terms) - 1 + by_noise, 1)),
    )


def chosen(
    information: Matrix, score: Coefficients, groups: Groups, variances: Coefficients
) -> Coefficients:
    """For the log likelihood score·β − β·information·β / 2, by one group at a time."""
    variances = variances.copy()
    for _ in range(_SWEEPS):
        before = variances > 0
        for group in np.unique(groups.group[groups.largest > 0]):
            inside = groups.group == group
            own, rest = np.flatnonzero(inside), np.flatnonzero(~inside & (variances > 0))
            others = information[rest][:, rest] + np.diag(1 / variances[rest])
            explained = np.linalg.solve(others, information[rest][:, own]).T
            left = information[own][:, own] - explained @ information[rest][:, own]
            sizes, axes = np.linalg.eigh(left)
            squares = ((score[own] - explained @ score[rest]) @ axes) ** 2
            tried = groups.largest[own[0]] * _STEPS[:, None]
            ratios = tried * np.maximum(sizes, 0)
            gains = (squares * tried / (1 + ratios) - np.log1p(ratios)).sum(1) / 2
            needed = groups.to_enter - _TO_STAY * (variances[own[0]] > 0)
            variances[own] = tried[gains.argmax()] * (gains.max() > needed)
        if np.array_equal(before, variances > 0):
            break
    return variances
