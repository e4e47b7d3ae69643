"""Engines that estimate a posterior moment from means over the units, with no prior class.

A unit that is more precise than a target's is made as noisy as it, and one that is less precise
is left out.
"""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb.alternatives.polynomials import coefficients
from jaxeb.alternatives.shared import family_name
from jaxeb.core.checks import require
from jaxeb.kernels.alternatives.moments import log_rising, thinned
from jaxeb.kernels.clusters import design_effect_of
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.methods.base import Ends, Engine, Evidence
from jaxeb.samples import Sample
from jaxeb.samples.distinct import distinct_rows, padded
from jaxeb.samples.rows import usable_rows
from jaxeb.summary.cells import require_enough_clusters
from jaxeb.summary.layout import GROUPS
from jaxeb.targets import PosteriorExpectation, PosteriorMean, PosteriorMoment, Target

Scalar = Float[Array, ""]
Moments = PosteriorMean | PosteriorMoment | PosteriorExpectation

_MOST_ROWS = 10_000_000
# Noise that differs by less than this share is the same, as after a trip through float32.
_SAME_NOISE = 1e-6


def unit_rows(evidence: Evidence, method: str, families: tuple[type[Sample], ...]) -> Sample:
    """The distinct rows, with counts. Of selected samples only the Poisson is served.

    Clustered rows are all kept, with their group in place of their cluster.
    """
    template = evidence.summary.template
    plain, names = template.plain(), " or ".join(family.__name__ for family in families)
    selected = template.selection() is not None and (plain.whole_noise or not plain.discrete)
    if type(plain) not in families or selected or template.ranges() is not None:
        raise ValueError(f"{method} needs a {names}; got {family_name(template)}.")
    if evidence.sample is None:
        raise ValueError(
            f"{method} needs the rows of one sample, not a summary or a stream. Large data can be "
            "tabulated, with counts=."
        )
    if evidence.sample.ranges() is not None:
        raise ValueError(f"{method} needs a {names}; got {family_name(evidence.sample)}.")
    sample, summary = evidence.sample.replace(covariates=None), evidence.summary
    require_enough_clusters(summary.tally.clusters)
    if sample.clusters is not None:
        groups = summary.layout.slots(sample.clusters) % GROUPS
        rows = usable_rows(sample.replace(clusters=groups))[0]
    else:
        rows = distinct_rows(sample, _MOST_ROWS)[0]
    if rows is None:
        raise ValueError(
            f"{method} takes at most {_MOST_ROWS:,} distinct rows. Round the data and tabulate "
            "them, with counts=."
        )
    return padded(rows)


def snapped(ratio: Array) -> Array:
    """A ratio of two noises, made exactly 1 where they are the same."""
    return jnp.where(jnp.abs(ratio - 1) < _SAME_NOISE, 1.0, ratio)


class UnitEngine(Engine):
    rows: Sample

    name: ClassVar[str]
    highest_moment: ClassVar[int] = 63

    @property
    def columns(self) -> tuple[Any, Any, Any]:
        return self.rows.z, self.rows.noise, self.rows.counts

    @abc.abstractmethod
    def one(self, z: Scalar, noise: Scalar, m: Scalar, most: int) -> tuple[Array, Scalar]:
        """The ends and the estimate of E[μ^m | z], for m ≤ `most`. NaN ends mean no answer."""

    def clustered(self, *target: Any) -> tuple[Array, Scalar]:
        """`one`, with any clustered units counted as the independent ones that they are worth."""
        if self.rows.clusters is None:
            return self.one(*target)

        def counted(counts: Array) -> tuple[Array, Scalar]:
            return eqx.tree_at(lambda engine: engine.rows.counts, self, counts).one(*target)

        counts, group = self.columns[2], jnp.asarray(self.rows.clusters, int)
        influence = jnp.nan_to_num(jax.grad(lambda counts: counted(counts)[1])(counts))
        return counted(
            counts / design_effect_of(influence, counts, group, GROUPS, self.settings.alpha)
        )

    def ends(self, targets: Target) -> Ends:
        if not isinstance(targets, Moments):
            raise ValueError(
                f"{self.name} gives intervals for PosteriorMean, PosteriorMoment and a polynomial "
                f"PosteriorExpectation only; got {type(targets).__name__}."
            )
        at, family = targets.at, type(self.rows.plain())
        if targets.sets or type(at.plain()) is not family or at.ranges() is not None:
            raise ValueError(
                f"{self.name} needs the target at a {family.__name__}, as the data are; "
                f"got {'a set' if targets.sets else family_name(at)}."
            )
        if isinstance(targets, PosteriorMean):
            return _each(self, at, np.ones(at.shape), 1)
        rule = f"be at most {self.highest_moment} for {self.name} on a {family.__name__}"
        if isinstance(targets, PosteriorExpectation):
            polynomial = coefficients(targets.h, self.name)
            degree = len(polynomial) - 1
            require(degree <= self.highest_moment, degree, "The degree of h", rule)
            return self._combined(at, polynomial)
        require(targets.m.max() <= self.highest_moment, targets.m.max(), "m", rule)
        return _each(self, at, targets.m, self.highest_moment)

    def _combined(self, at: Sample, polynomial: np.ndarray) -> Ends:
        """The sum of the intervals of its terms, which share the error rate."""
        powers = np.flatnonzero(polynomial[1:]) + 1
        shared = eqx.tree_at(lambda e: e.settings.alpha, self, self.settings.alpha / powers.size)
        ends, estimate, gap = polynomial[0], polynomial[0], 0.0
        for m, factor in zip(powers, polynomial[powers], strict=True):
            term = _each(shared, at, np.full(at.shape, m), self.highest_moment)
            ends += factor * (term.ends if factor > 0 else term.ends[:, ::-1])
            estimate, gap = estimate + factor * term.estimate, gap + term.gap
        return Ends(ends, estimate, jnp.asarray(gap))

    def poisson_counts(self, z: Scalar, exposure: Scalar, m: Scalar) -> tuple[Array, ...]:
        """The units at z + m and at z, all the units used, and the factor on the first two's ratio.

        Selection leaves that ratio as it is, if both counts can be seen and nothing is thinned.
        """
        events, exposures, counts = self.columns
        kept, selection = snapped(exposure / exposures), self.rows.selection()
        used = kept <= 1
        if selection is not None:
            used = (kept == 1) & (selection.lower <= z) & (z + m <= selection.upper)
        counts = used * counts
        top, bottom = (thinned(x, events, jnp.minimum(kept, 1)) @ counts for x in (z + m, z))
        return top, bottom, counts.sum(), jnp.exp(log_rising(z, m) - m * jnp.log(exposure))


@jax.jit(static_argnames="most")
def _each(engine: UnitEngine, at: Sample, m: Array, most: int) -> Ends:
    message = (
        f"Cannot differentiate a {engine.name} interval in {at.noise_name}, which decides what "
        "units are used, or in a z that is a count."
    )
    fixed = at.noise, engine.rows.noise, m, at.z if at.discrete else None
    noise, own, m, z = refuse_derivative(fixed, message)
    engine = eqx.tree_at(lambda engine: engine.rows.noise, engine, own)
    columns = [jnp.asarray(x, float) for x in (at.z if z is None else z, noise, m)]
    # One target at a time holds only a few numbers for each row, and batches no factorisation.
    ends, estimate = jax.lax.map(
        jax.checkpoint(lambda row: engine.clustered(row[0], row[1], row[2], most)), columns
    )
    served = (m <= most) & ~jnp.isnan(ends).any(axis=1)
    return Ends(ends, estimate, jnp.where(served, 0.0, jnp.nan))
