"""What an analysis returns."""

import abc
import dataclasses
from typing import TYPE_CHECKING, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxeb.core.display import (
    as_ratios,
    flat_arguments,
    format_table,
    percent,
    status_names,
    varying,
)
from jaxeb.core.status import Status
from jaxeb.kernels.staging.tracing import is_traced
from jaxeb.plots.intervals import plot_intervals, plot_modulus
from jaxeb.priors import PriorClass
from jaxeb.targets import Difference, PosteriorMean, PosteriorQuantile, Target

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def is_effect(target: Target) -> bool:
    """Whether the target's values are on the scale of μ."""
    if isinstance(target, Difference):
        return is_effect(target.target) and is_effect(target.base)
    return isinstance(target, PosteriorMean | PosteriorQuantile)


class _Tabular:
    """A table with a row for each target, and for each member of a batch that `vmap` made."""

    status: Array
    target: Target
    priors: PriorClass
    _values: ClassVar[tuple[str, ...]]

    def arguments(self) -> dict[str, np.ndarray]:
        """What each row is about. The first column that varies is the one to plot against."""
        if is_traced(self):
            raise ValueError("A result has no table inside a transform: return it first.")
        return flat_arguments({k: self._spread(a) for k, a in self.target.arguments().items()})

    def to_frame(self) -> "pd.DataFrame":
        """The arguments and the results, with the status by name."""
        import pandas as pd

        return pd.DataFrame(self.arguments() | self._columns(*self._values, "gap"))

    def describe(self) -> str:
        """What was computed, and how."""
        title, facts = self._heading()
        facts |= {"class": self.priors.describe(), "at": ", ".join(varying(self.arguments())[1])}
        counts = np.bincount(np.ravel(self.status))
        if counts[1:].any():
            facts["status"] = ", ".join(
                f"{n:,} {Status(i).name}" for i, n in enumerate(counts) if n
            )
        return "\n".join([title, *(f"  {key:<10} {fact}" for key, fact in facts.items() if fact)])

    def __repr__(self) -> str:
        leaves = jax.tree.leaves(self)
        if is_traced(self) or not leaves or not all(map(eqx.is_array_like, leaves)):
            return f"{type(self).__name__} of {self.target.label}, without values"
        table = varying(self.arguments())[0] | self._columns(*self._values)
        return f"{self.describe()}\n{format_table(table)}"

    @abc.abstractmethod
    def _heading(self) -> tuple[str, dict[str, str]]: ...

    def _columns(self, *names: str) -> dict[str, np.ndarray]:
        columns = {name: np.ravel(getattr(self, name)) for name in names}
        return columns | {"status": status_names(self.status).ravel()}

    def _spread(self, leaf: Array | np.ndarray) -> np.ndarray:
        """An argument at the shape of the results. Axes from `vmap` stay in front."""
        batch, shape = np.ndim(jax.tree.leaves(self.priors)[0]) - 1, np.shape(self.status)
        added = range(batch, batch + len(shape) - np.ndim(leaf))
        return np.broadcast_to(np.expand_dims(np.asarray(leaf), tuple(added)), shape)


class ConfidenceInterval(_Tabular, eqx.Module):
    """Intervals for a target. The first five attributes have the target's shape.

    Attributes:
        estimate: a point estimate inside the interval.
        gap: how much a perfect solve might have taken off either end, as a share of the width.
        status: values of `Status`. The numbers are NaN where it is `EMPTY` or `INVALID`.
        guarantee: the sense in which the intervals have their level.
    """

    lower: Float[Array, "*shape"]
    upper: Float[Array, "*shape"]
    estimate: Float[Array, "*shape"]
    gap: Float[Array, "*shape"]
    status: Int[Array, "*shape"]
    level: Float[Array | np.ndarray, ""]
    target: Target
    priors: PriorClass
    method: str = eqx.field(static=True)
    guarantee: str = eqx.field(static=True)
    in_ratios: bool = eqx.field(static=True, default=False)
    _values: ClassVar = ("estimate", "lower", "upper")

    @property
    def label(self) -> str:
        label = self.target.label
        if self.in_ratios and is_effect(self.target):
            label = f"exp({label})" if isinstance(self.target, Difference) else f"exp {label}"
        return label + " in a set of units" * bool(self.target.sets)

    def as_ratios(self) -> "ConfidenceInterval":
        """For data that are logarithms of ratios: means, quantiles and their points as ratios."""
        names = self._values if is_effect(self.target) and not self.in_ratios else ()
        ratios: dict = {name: jnp.exp(getattr(self, name)) for name in names}
        return dataclasses.replace(self, in_ratios=True, **ratios)

    def arguments(self) -> dict[str, np.ndarray]:
        return as_ratios(super().arguments()) if self.in_ratios else super().arguments()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The intervals along the target's argument. `plot_intervals` draws several methods."""
        return plot_intervals(self, ax=ax)

    def _heading(self) -> tuple[str, dict[str, str]]:
        title = f"{percent(self.level)} confidence intervals for {self.label}"
        floor = 0 if self.in_ratios and is_effect(self.target) else -np.inf
        ends = {"below": np.asarray(self.lower) == floor, "above": np.isinf(self.upper)}
        opened = [f"{way} at {x.sum():,} of {x.size:,}" for way, x in ends.items() if x.any()]
        facts = {"method": self.method, "guarantee": self.guarantee}
        return title, facts | {"unbounded": ", ".join(opened)}


class Modulus(_Tabular, eqx.Module):
    """The modulus of continuity of a linear target, and the affine estimator that it implies.

    Attributes:
        omega: a certified upper bound on how far the target differs between two priors of the
            pilot set whose marginals are within `delta`.
        slope: the derivative of `omega` in `delta`, which is also the estimator's `se`.
        max_bias: the estimator's certified worst bias.
        gap: how far `omega` may be above the true modulus, as a share of it.
        weights: the hardest pair of priors. The first has the larger target. Like `gap`, they
            are a diagnostic, and have no derivative.
    """

    omega: Float[Array, "*shape"]
    slope: Float[Array, "*shape"]
    max_bias: Float[Array, "*shape"]
    se: Float[Array, "*shape"]
    gap: Float[Array, "*shape"]
    status: Int[Array, "*shape"]
    delta: Float[Array | np.ndarray, "*shape"]
    target: Target
    priors: PriorClass
    weights: Float[Array, "*shape 2 components"]
    _values: ClassVar = ("omega", "slope", "max_bias", "se")

    def arguments(self) -> dict[str, np.ndarray]:
        arguments = super().arguments()
        return {"delta": self._spread(self.delta).ravel()} | arguments

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The curve ω(δ), or one for each of a few targets."""
        return plot_modulus(self, ax)

    def _heading(self) -> tuple[str, dict[str, str]]:
        return f"Modulus of continuity of {self.target.label}", {}
