"""What every method shares."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
from jaxtyping import Array, Float, Int

from jaxeb.core.arrays import as_floats
from jaxeb.core.checks import require
from jaxeb.core.settings import Settings
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample
from jaxeb.summary import Summary
from jaxeb.targets import Target


class Evidence(NamedTuple):
    """What a method is prepared from. There is no `sample` for a stream or a summary."""

    sample: Sample | None
    summary: Summary
    priors: PriorClass


class Ends(NamedTuple):
    """A method's answer for a row of targets.

    NaN ends mean that no value is accepted; a NaN gap, that the target is not defined. A method
    that solves nothing has a gap of 0.
    """

    ends: Float[Array, "targets 2"]
    estimate: Float[Array, " targets"]
    gap: Float[Array, " targets"]
    extremes: Float[Array, "targets 2 components"] | None = None


class Engine(eqx.Module):
    """A method's work on the data, ready for any target. `status` is what all results inherit."""

    priors: PriorClass
    settings: Settings
    status: Int[Array, ""]

    @abc.abstractmethod
    def ends(self, targets: Target) -> Ends:
        """The intervals of a flat target. It may be called eagerly, so it compiles its own work."""

    def aimed_at(self, targets: Target) -> "Engine":
        """The engine for one call, all of whose targets are in this flat one."""
        return self

    @property
    def numbers_per_target(self) -> int:
        """Roughly how many numbers one target holds in memory."""
        return 4 * self.priors.size


class Method(eqx.Module):
    """A way to build intervals. One that `is_certified` allows for every prior of its class."""

    is_certified: ClassVar[bool] = False
    allows_clusters: ClassVar[bool] = False
    """Whether it heeds dependence within clusters. If not, clustered data are refused."""

    def cut_points(self) -> list[Any]:
        """The cut points that the summary must hold exactly: vectors, or None."""
        return []

    @abc.abstractmethod
    def prepare(self, evidence: Evidence, settings: Settings) -> Engine: ...

    @abc.abstractmethod
    def describe(self, summary: Summary) -> str:
        """A few words for a result to name it by, with its defaults filled in."""

    @abc.abstractmethod
    def guarantee(self, summary: Summary) -> str:
        """The sense in which the intervals have their level."""


def all_bins(method: Method) -> Numbers | None:
    given = [bins for bins in method.cut_points() if bins is not None]
    return namespace(given).concatenate(given) if given else None


def as_level(value: Any, name: str) -> Numbers:
    level = as_floats(value, name)
    if level.ndim:
        raise ValueError(f"{name} must be one number; got shape {level.shape}. Use vmap for more.")
    require((level > 0) & (level < 1), level, name, "lie strictly between 0 and 1, as 0.95 does")
    return level
