"""A mixture of few components that stands for one of many, since scoring pays for each."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from jaxeb.priors import (
    BetaMixtures,
    GammaMixtures,
    NormalLocationMixtures,
    PriorClass,
    UniformMixtures,
)
from jaxeb.shrinkage.components import Vector

Groups = Int[np.ndarray, " K"]


def groupings(weights: Vector, means: Vector, sds: Vector, sizes: Sequence[int]) -> list[Groups]:
    """Each component's group, for each of the rising `sizes`.

    The pair to be merged next is the one with the least bound on the Kullback–Leibler divergence
    that merging normal components brings.
    """
    weights, means, variances = weights.copy(), means.copy(), sds**2
    groups = np.arange(weights.size)

    def with_each(k: int) -> tuple[Vector, Vector]:
        total = weights[k] + weights
        own, other = weights[k] / total, weights / total
        merged = own * variances[k] + other * variances + own * other * (means - means[k]) ** 2
        cost = weights[k] * np.log(merged / variances[k]) + weights * np.log(merged / variances)
        cost[groups != np.arange(groups.size)] = cost[k] = np.inf
        return cost, merged

    costs = np.array([with_each(k)[0] for k in range(groups.size)])
    found, count = [], weights.size
    for size in sizes[::-1]:
        while count > size:
            a, b = divmod(int(costs.argmin()), groups.size)
            variances[a] = with_each(a)[1][b]
            weights[a] += weights[b]
            means[a] += weights[b] / weights[a] * (means[b] - means[a])
            groups[groups == b] = a
            costs[a] = costs[:, a] = with_each(a)[0]
            costs[b] = costs[:, b] = np.inf
            count -= 1
        found.append(np.unique(groups, return_inverse=True)[1])
    return found[::-1]


def merged(
    weights: Vector, means: Vector, variances: Vector, groups: Groups
) -> tuple[Vector, Vector, Vector]:
    """The weight, mean and variance of each group."""
    totals = np.bincount(groups, weights)
    shares = weights / totals[groups]
    centres = np.bincount(groups, shares * means)
    spreads = np.bincount(groups, shares * (variances + (means - centres[groups]) ** 2))
    return totals, centres, spreads


def with_moments(like: PriorClass, means: Vector, variances: Vector) -> PriorClass:
    """Components of the same family as those of `like`."""
    if isinstance(like, GammaMixtures):
        return GammaMixtures(means**2 / variances, variances / means)
    if isinstance(like, BetaMixtures):
        size = means * (1 - means) / variances - 1
        return BetaMixtures(size * means, size * (1 - means))
    if isinstance(like, UniformMixtures):
        reach, limits = np.sqrt(3 * variances), (like.lower.min(), like.upper.max())
        return UniformMixtures(*np.clip([means - reach, means + reach], *limits))
    return NormalLocationMixtures(means, np.sqrt(variances))
