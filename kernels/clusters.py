"""The sampling error of cell counts whose units depend on each other within clusters.

A union of independent clusters is a cluster, so any number of them fold into a few `groups`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Bool, Float

Scalar = Float[Array, ""]
ByGroup = Float[Array, "strata cells groups"]

# Below these the variance between clusters is too uncertain for any correction.
FEWEST_CLUSTERS, FEWEST_EFFECTIVE = 20, 5


class Clustering(NamedTuple):
    """Counts by group, and what they say of the dependence.

    Attributes:
        number: how many clusters there are.
        effective_number: Kish's (Σ size)² / Σ size².
        design_effect: how many times its variance under independence a count up to a cut has, at
            the cut where that is largest; at least 1.
    """

    counts: ByGroup
    number: Scalar
    effective_number: Scalar
    design_effect: Scalar

    @classmethod
    def of(cls, counts: ByGroup, sizes: Float[Array, " clusters"]) -> "Clustering":
        below = jnp.cumsum(counts.sum((0, 2)))[:-1]
        n = counts.sum()
        # The added half unit keeps a cut with nothing beyond it from counting.
        independent = (jnp.maximum(below * (n - below), 0) / n + 0.5) / n**2
        clustered = (jnp.cumsum(_jackknife(counts).sum(0), 0)[:-1] ** 2).sum(1)
        effect = jnp.max(clustered / independent, initial=1.0)
        return cls(counts, 1.0 * (sizes > 0).sum(), _kish(sizes), effect)

    @property
    def is_enough(self) -> Bool[Array, ""]:
        return (self.number >= FEWEST_CLUSTERS) & (self.effective_number >= FEWEST_EFFECTIVE)

    def errors(self, alpha: ArrayLike) -> ByGroup:
        """The E for which a mean of q(cell) has the variance Σ over groups (q · E)².

        It is enlarged so that the two-sided normal quantile of `alpha` acts as Student's. With too
        few clusters it is NaN.
        """
        freedom = jnp.maximum(_kish(self.counts.sum((0, 1))) - 1, 2.0)
        square = ndtri(jnp.minimum(alpha, 0.5) / 2) ** 2
        # Wallace's (1959) upper bound on Student's quantile.
        ratio = freedom * jnp.expm1(square / (freedom - 0.5)) / square
        return _jackknife(self.counts) * jnp.where(self.is_enough, jnp.sqrt(ratio), jnp.nan)

    def halves(self, key: Array) -> tuple["Clustering", "Clustering"]:
        """Groups are paired by size, and a coin sends one of each pair to either half."""
        sizes = self.counts.sum((0, 1))
        rank = jnp.argsort(jnp.argsort(-sizes))
        side = (rank + jax.random.bernoulli(key, shape=rank.shape)[rank // 2]) % 2
        first, second = (self.of(self.counts * (side == i), sizes * (side == i)) for i in (0, 1))
        return first, second

    def one_unit_each(self) -> Float[Array, "strata cells"]:
        """Counts in which each group weighs 1, which by Jensen's inequality act as independent."""
        sizes = self.counts.sum((0, 1))
        return self.counts @ (1 / jnp.where(sizes > 0, sizes, jnp.inf))


def quadratic_quantile(covariance: Float[Array, "cells cells"], alpha: ArrayLike) -> Scalar:
    """The 1 − alpha quantile of |X|² for a normal X, from a χ² law with the same three moments."""
    square = covariance @ covariance
    first, second, third = jnp.trace(covariance), jnp.trace(square), jnp.sum(square * covariance)
    second, third = second + 1e-60, third + 1e-90
    freedom = second**3 / third**2
    # Wilson and Hilferty's cube.
    spread = 2 / (9 * freedom)
    growth = (1 - spread - ndtri(alpha) * jnp.sqrt(spread)) ** 3 - 1
    return first + third / second * freedom * growth


def _kish(sizes: Float[Array, " groups"]) -> Scalar:
    return sizes.sum() ** 2 / (sizes @ sizes)


def _jackknife(counts: ByGroup) -> ByGroup:
    """How far the cells' shares move when each group is left out.

    Unlike the plain sandwich, this does not understate the variance that a large cluster brings.
    """
    sizes, n = counts.sum((0, 1)), counts.sum()
    rest = jnp.where(sizes < n, n - sizes, jnp.inf)
    return (counts - counts.sum(2, keepdims=True) * sizes / n) / rest
