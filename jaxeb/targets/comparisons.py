"""Differences and ratios of two targets, each of which is a ratio of linear functions.

Pool the denominators of the targets A and B, and let p be A's share of the sum. Then one ratio T is
their contrast, to first order about the middle (a₀, b₀, p₀) of the confidence set:

    (A − a₀) − λ (B − b₀) = T − (p − p₀) ((A − a₀) / p₀ + λ (B − b₀) / (1 − p₀)).

The last term is a product of two errors, which the ranges of A, B and p over that set bound.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxeb.kernels.ranges import SIGNS, Range, Ratios
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers, is_traced
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples import Sample
from jaxeb.targets.base import Ranges, Target
from jaxeb.targets.linear import LinearTarget
from jaxeb.targets.posterior import PosteriorTarget
from jaxeb.targets.probing import Pairs, Rows
from jaxeb.targets.units import Terms

_LEAST_SHARE = 0.02


class Comparison(Target):
    target: Target
    base: Target
    shares_solutions: ClassVar[bool] = False
    symbol: eqx.AbstractClassVar[str]
    operation: eqx.AbstractClassVar[Callable[[Array, Array], Array]]

    def __init__(self, target: Target, base: Target):
        for part in (target, base):
            if not isinstance(part, LinearTarget | PosteriorTarget) or part.as_ratio() is not part:
                raise ValueError(
                    f"{type(self).__name__} compares means, probabilities and other ratios of "
                    f"linear functions of the prior; got {type(part).__name__}."
                )
        self.target, self.base = target, base

    @property
    def label(self) -> str:
        base = "its base" if self.base.label == self.target.label else self.base.label
        return f"{self.target.label} {self.symbol} {base}"

    def __call__(self, prior: Prior) -> Float[Array, "*shape"]:
        return type(self).operation(self.target(prior), self.base(prior))

    def under_each(self, priors: PriorClass, weights: Array) -> Array:
        parts = (part.under_each(priors, weights) for part in (self.target, self.base))
        return type(self).operation(*parts)

    def within(self, priors: PriorClass, placed: bool = False) -> Self:
        parts = [part.within(priors, placed) for part in (self.target, self.base)]
        return eqx.tree_at(lambda own: [own.target, own.base], self, parts)

    def require_defined(self, priors: PriorClass) -> None:
        self.target.require_defined(priors)
        self.base.require_defined(priors)

    def is_valid(self) -> Numbers:
        return self.target.is_valid() & self.base.is_valid()

    def arguments(self) -> dict[str, Numbers]:
        own = self.target.arguments()
        return own | {
            f"base_{name}": array
            for name, array in self.base.arguments().items()
            if is_traced(self) or name not in own or not np.array_equal(array, own[name])
        }

    def as_ratio(self) -> Target:
        return self.target

    def interval(self, ranges: Ranges) -> Range:
        first, second = ranges.terms(self.target), ranges.terms(self.base)
        a, b = ranges.region_range(first), ranges.region_range(second)
        is_ratio = isinstance(self, Relativity)
        pair, is_linear = _balanced(first, second, a.ends, b.ends, is_ratio)
        p = ranges.region_range(_share(*pair))
        contrast = ranges.ratio_range(_contrast(*pair, a.ends, b.ends, p.ends, is_linear, is_ratio))
        return _combined(a, b, p, contrast, is_linear, is_ratio)

    def _samples(self) -> list[Sample]:
        return self.target._samples() + self.base._samples()

    def _terms(self, priors: PriorClass) -> Terms:
        raise ValueError(f"A {type(self).__name__} is not a ratio of linear functions of a prior.")


class Difference(Comparison):
    """`target` − `base`, for two means, probabilities or the like, whose shapes broadcast."""

    symbol: ClassVar = "−"
    operation: ClassVar = operator.sub


class Relativity(Comparison):
    """`target` / `base`. The interval is unbounded unless the base is surely positive."""

    symbol: ClassVar = "/"
    operation: ClassVar = operator.truediv


def _centres(a: Pairs, b: Pairs, is_linear: Array, is_ratio: bool) -> tuple[Pairs, Pairs, Rows]:
    """The ranges, with harmless ones where they are not used; and λ."""
    a, b = (jnp.where(is_linear[:, None], ends, 1.0) for ends in (a, b))
    return a, b, jnp.where(is_ratio, a.mean(1) / jnp.where(is_ratio, b.mean(1), 1.0), 1.0)


@quick_jit
def _balanced(
    first: Ratios, second: Ratios, a: Pairs, b: Pairs, is_ratio: bool
) -> tuple[tuple[Ratios, Ratios], Bool[Array, " problems"]]:
    """The less certain target gets more of the denominator, which keeps the remainder small."""
    is_linear = jnp.isfinite(a + b).all(1) & ((b[:, 0] > 0) | ~jnp.asarray(is_ratio))
    for terms, ends in ((first, a), (second, b)):
        if terms.edges is not None:
            # Past an edge, the terms on the grid no longer bound the target.
            is_linear &= (ends * SIGNS < terms.edges * SIGNS).all(1)
    a, b, slope = _centres(a, b, is_linear, is_ratio)
    own, other = jnp.diff(a) + 1e-100, jnp.abs(slope[:, None]) * jnp.diff(b) + 1e-100
    share = jnp.clip(own / (own + other), _LEAST_SHARE, 1 - _LEAST_SHARE)
    pair = zip((first, second), (share, 1 - share), strict=True)
    first, second = (terms._replace(weights=part * terms.weights) for terms, part in pair)
    return (first, second), is_linear


def _pooled(first: Ratios, second: Ratios, factors: tuple, centres: tuple) -> Ratios:
    """The sum of factor × (target − centre) × its share, with no limits."""
    weights = first.weights + second.weights
    parts: list[tuple[Array, Any]] = [
        (factor * terms.weights / jnp.where(weights > 0, weights, 1.0), terms)
        for factor, terms in zip(factors, (first, second), strict=True)
    ]
    values: Any = sum(k * (x.values - c) for (k, x), c in zip(parts, centres, strict=True))
    if first.slack is None:
        return Ratios(values, weights, keys=first.keys)
    ends = jnp.broadcast_to(jnp.inf * SIGNS, (len(weights), 2))
    slack: Any = sum(jnp.abs(k) * x.slack for k, x in parts)
    return Ratios(values, weights, slack, ends, ends, first.keys)


@quick_jit
def _share(first: Ratios, second: Ratios) -> Ratios:
    slack = jax.tree.map(jnp.zeros_like, first.slack)
    ones = first._replace(values=jnp.ones_like(first.values), slack=slack)
    return _pooled(ones, second, (1.0, 0.0), (0.0, 0.0))


def _middle_share(p: Pairs) -> Float[Array, "problems 1"]:
    return jnp.clip(jnp.nan_to_num(p).mean(1, keepdims=True), 1e-6, 1 - 1e-6)


@quick_jit
def _contrast(
    first: Ratios, second: Ratios, a: Pairs, b: Pairs, p: Pairs, is_linear: Array, is_ratio: bool
) -> Ratios:
    (a, b, slope), share = _centres(a, b, is_linear, is_ratio), _middle_share(p)
    used = is_linear[:, None]
    factors = used / share, used * -slope[:, None] / (1 - share)
    return _pooled(first, second, factors, (a.mean(1)[:, None], b.mean(1)[:, None]))


@quick_jit
def _combined(
    a: Range, b: Range, p: Range, contrast: Range, is_linear: Array, is_ratio: bool
) -> Range:
    """The tighter of that bound, and of what the two ranges alone allow."""

    def divided(top: Pairs, bottom: Pairs) -> Pairs:
        usable = (bottom[:, :1] > 0) & jnp.isfinite(top)
        by = jnp.where(top * SIGNS > 0, bottom[:, :1], bottom[:, 1:])
        quotient = jnp.where(usable, top, 0.0) / jnp.where(usable & (by < jnp.inf), by, 1.0)
        return jnp.where(usable, quotient * (by < jnp.inf), jnp.inf * SIGNS)

    alone = jnp.where(is_ratio, divided(a.ends, b.ends), a.ends - b.ends[:, ::-1])
    (first, second, slope), share = (
        _centres(a.ends, b.ends, is_linear, is_ratio),
        _middle_share(p.ends),
    )
    slope = slope[:, None]
    errors = jnp.diff(first) / share + jnp.abs(slope) * jnp.diff(second) / (1 - share)
    near = contrast.ends + SIGNS * errors / 2 * jnp.abs(p.ends - share).max(1, keepdims=True)
    centre = (first - second).mean(1, keepdims=True)
    near = jnp.where(is_ratio, slope + divided(near, second), centre + near)
    tighter = jnp.minimum(near * SIGNS, alone * SIGNS) * SIGNS
    ends = jnp.where(is_linear[:, None], tighter, alone)
    is_empty = jnp.isnan(a.ends).any(1) | jnp.isnan(b.ends).any(1)
    gaps = [a.gap, b.gap, *(jnp.where(is_linear, x.gap, 0) for x in (p, contrast))]
    ends = jnp.where((is_empty | (ends[:, 0] > ends[:, 1]))[:, None], jnp.nan, ends)
    return Range(ends, functools.reduce(jnp.maximum, gaps), contrast.extremes)
