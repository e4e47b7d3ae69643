"""The sampling error of cell counts whose units depend on each other within clusters.

A union of independent clusters is a cluster, so any number of them fold into a few `groups`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float

from .chi_squared import approximate_quantile
from .staging.tracing import Numbers

Scalar = Float[Array, ""]
Sizes = Float[Array, " groups"]

# Below these the variance between clusters is too uncertain for any correction.
FEWEST_CLUSTERS, FEWEST_EFFECTIVE = 20, 5


class Clustering(NamedTuple):
    """Counts by group, and what they say of the dependence.

    Attributes:
        effective_number: how many clusters of equal size they are worth.
        design_effect: how many times its variance under independence a count up to a cut has, at
            the cut where that is largest; at least 1.
    """

    counts: Float[Array, "strata cells groups"]
    effective_number: Scalar
    design_effect: Scalar

    @classmethod
    def of(cls, counts: Array, sizes: Float[Array, " clusters"]) -> "Clustering":
        own, pooled = cls(counts, kish(sizes), jnp.ones(())), counts.sum(0)
        below, n = jnp.cumsum(pooled, axis=0)[:-1].T, counts.sum()
        shares = below.sum(0) / n
        # The added half unit keeps a cut with nothing beyond it from counting.
        unit = jnp.maximum(shares * (1 - shares), 0) + 0.5 / n
        clustered = _between((below - own.sizes[:, None] * shares) ** 2, unit, own.sizes)
        return own._replace(design_effect=jnp.max(n * clustered / unit, initial=1.0))

    @property
    def sizes(self) -> Sizes:
        return self.counts.sum((0, 1))

    def residuals(self, basis: Float[Array, "strata cells rank"]) -> Float[Array, "groups rank"]:
        """Each group's sum of each function of the cells, less its share of the total."""
        sums = jnp.einsum("scg,scr->gr", self.counts, basis)
        return sums - self.sizes[:, None] * sums.sum(0) / self.sizes.sum()

    def covariances(
        self, basis: Float[Array, "strata cells rank"], alpha: ArrayLike
    ) -> Float[Array, "2 rank rank"]:
        """Two estimates for the means of some functions, of which the larger is the one to use.

        They include the `student_factor`.
        """
        shares, residuals = self.counts.sum(2) / self.counts.sum(), self.residuals(basis)
        centred = basis - jnp.tensordot(shares, basis)
        unit = jnp.einsum("sc,sci,scj->ij", shares, centred, centred)
        weights, excess = _weights(self.sizes)
        forms = jnp.einsum("kg,gi,gj->kij", weights, residuals, residuals)
        return student_factor(self.sizes, alpha) * (forms - excess[:, None, None] * unit)

    def variances(
        self, basis: Float[Array, "strata cells rank"], alpha: ArrayLike
    ) -> Float[Array, " rank"]:
        """The larger diagonal of `covariances`, for many functions."""
        shares = self.counts.sum(2) / self.counts.sum()
        unit = jnp.tensordot(shares, (basis - jnp.tensordot(shares, basis)) ** 2)
        between = _between(self.residuals(basis) ** 2, unit, self.sizes)
        return student_factor(self.sizes, alpha) * between

    def halves(self, key: Array) -> tuple["Clustering", "Clustering"]:
        """Groups are paired by size, and a coin sends one of each pair to either half."""
        sizes = self.sizes
        rank = jnp.argsort(jnp.argsort(-sizes))
        side = (rank + jax.random.bernoulli(key, shape=rank.shape)[rank // 2]) % 2
        first, second = (self.of(self.counts * (side == i), sizes * (side == i)) for i in (0, 1))
        return first, second

    def resampled(self, key: Array) -> Float[Array, "strata cells"]:
        """The counts of as many groups, drawn with replacement. With too few they are NaN."""
        sizes = self.sizes
        number = (sizes > 0).sum()
        times = jax.random.multinomial(key, 1.0 * number, (sizes > 0) / number)
        return self.counts @ jnp.where(are_enough(sizes), times, jnp.nan)

    def one_unit_each(self) -> Float[Array, "strata cells"]:
        """Counts in which each group weighs 1, which by Jensen's inequality act as independent."""
        sizes = self.sizes
        return self.counts @ (1 / jnp.where(sizes > 0, sizes, jnp.inf))


def student_factor(sizes: Float[Array, " groups"], alpha: ArrayLike) -> Scalar:
    """The factor on a variance that makes the two-sided normal quantile act as Student's.

    With too few clusters it is NaN.
    """
    freedom = jnp.maximum(kish(sizes) - 1, 2.0)
    square = ndtri(jnp.minimum(alpha, 0.5) / 2) ** 2
    # Wallace's (1959) upper bound on Student's quantile.
    factor = freedom * jnp.expm1(square / (freedom - 0.5)) / square
    return factor * jnp.where(are_enough(sizes), 1.0, jnp.nan)


def are_enough(sizes: Numbers) -> Numbers:
    return ((sizes > 0).sum() >= FEWEST_CLUSTERS) & (kish(sizes) >= FEWEST_EFFECTIVE)


def design_effect_of(
    influence: Float[Array, " rows"], counts: Array, group: Array, groups: int, alpha: ArrayLike
) -> Scalar:
    """For one estimator, given its slope in each row's count. It includes the `student_factor`."""
    n = counts.sum()
    centred = influence - influence @ counts / n
    sums, sizes = (jax.ops.segment_sum(x, group, groups) for x in (centred * counts, counts))
    unit = centred**2 @ counts / n + 1e-100
    between = _between(sums[:, None] ** 2, unit, sizes)[0]
    return jnp.maximum(student_factor(sizes, alpha) * n * between / unit, 1)


def quadratic_quantile(covariance: Float[Array, "cells cells"], alpha: ArrayLike) -> Scalar:
    """The 1 − alpha quantile of |X|² for a normal X, from a χ² law with the same three moments."""
    square = covariance @ covariance
    first, second, third = jnp.trace(covariance), jnp.trace(square), jnp.sum(square * covariance)
    # An estimate may have negative eigenvalues, which must not take the law's skewness away.
    second += 1e-60
    third = jnp.maximum(third, second**1.5 / len(covariance) ** 0.5)
    freedom = second**3 / third**2
    return first + third / second * (approximate_quantile(-ndtri(alpha), freedom) - freedom)


def kish(sizes: Any) -> Any:
    """How many equal clusters these are worth."""
    return sizes.sum() ** 2 / (sizes @ sizes)


def _between(
    squares: Float[Array, "groups rank"], unit: Array, sizes: Sizes
) -> Float[Array, " rank"]:
    """The variance of means, from the groups' squared residuals and one unit's variance."""
    weights, excess = _weights(sizes)
    return jnp.maximum(*(weights @ squares - excess[:, None] * unit))


def _weights(sizes: Sizes) -> tuple[Float[Array, "2 groups"], Float[Array, " 2"]]:
    """Two estimates of a mean's variance: Σ weights · residual² − excess · one unit's variance.

    The jackknife allows each cluster its own dependence, but so rests on the largest few: where
    those happen to be alike it is far too small. The second takes one correlation within clusters
    from all of them, nearly equally weighted.
    """
    n = sizes.sum()
    rest = jnp.where(sizes < n, n - sizes, n)
    pairs = jnp.maximum(sizes * (sizes - 1), 0)
    even = (1 + 2 * sizes * (sizes > 0).sum() / n) ** -2
    even *= pairs.sum() / (even @ pairs + 1e-100) / n**2
    return jnp.stack([rest**-2, even * n / rest]), jnp.array([0, even @ sizes - 1 / n])
