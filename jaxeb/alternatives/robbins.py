"""Robbins's estimator for Poisson counts."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxeb.alternatives.shared import critical
from jaxeb.alternatives.unit_means import Scalar, UnitEngine, unit_rows
from jaxeb.core.settings import Settings
from jaxeb.core.status import Status
from jaxeb.families import PoissonSample
from jaxeb.kernels.alternatives import ratios
from jaxeb.methods.base import Engine, Evidence, Method
from jaxeb.summary import Summary

_INTERVALS = {"score": ratios.score_ends, "delta": ratios.delta_ends}


class Robbins(Method):
    """E[μ^m | z] = (z + m)! / z! · f(z + m) / f(z), with the observed frequencies for f.

    Args:
        interval: `"score"` for Wilson's interval on the odds of the two counts, or `"delta"` for
            the estimate ± its standard errors. They agree for large counts.
    """

    interval: str = eqx.field(static=True, default="score")
    allows_clusters: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.interval not in tuple(_INTERVALS):
            raise ValueError(f'interval must be "score" or "delta"; got {self.interval!r}.')

    def describe(self, summary: Summary) -> str:
        return f"Robbins ({self.interval} interval)"

    def guarantee(self, summary: Summary) -> str:
        return "pointwise, asymptotic, for any prior"

    def prepare(self, evidence: Evidence, settings: Settings) -> Engine:
        rows = unit_rows(evidence, "Robbins", (PoissonSample,))
        return _Engine(evidence.priors, settings, jnp.array(int(Status.OK)), rows, self.interval)


class _Engine(UnitEngine):
    interval: str = eqx.field(static=True)

    name: ClassVar[str] = "Robbins"

    def one(self, z: Scalar, noise: Scalar, m: Scalar, most: int) -> tuple[Array, Scalar]:
        top, bottom, _, factor = self.poisson_counts(z, noise, m)
        ends = _INTERVALS[self.interval](top, bottom, critical(self.settings))
        return factor * ends, factor * ratios.plain_ratio(top, bottom)
