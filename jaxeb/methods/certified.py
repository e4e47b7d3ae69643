"""What F-localization and AMARI share: targets as ratios, and solves that can be reused."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeb.kernels.conic.region import Region
from jaxeb.kernels.conic.sweep import Search
from jaxeb.kernels.ranges import Range, Ratios, scaled_weights
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.methods.anchors import Anchors
from jaxeb.methods.base import Ends, Engine
from jaxeb.methods.continuum import bounding_ratios, estimates
from jaxeb.methods.probing import without_derivative
from jaxeb.methods.quantile import quantile_range
from jaxeb.methods.variance import variance_range
from jaxeb.priors import AllPriors, DiscretePriors, Prior, PriorClass
from jaxeb.targets import LocalFalseSignRate, PosteriorQuantile, PosteriorVariance, Target

# A component that is seen less often than e to this power counts as seen that often.
_RAREST = -100.0
# Targets whose ends come from a search over many ratios. They have no witness and no derivative.
SEARCHED: dict[type, Callable[..., Range]] = {
    PosteriorQuantile: quantile_range,
    PosteriorVariance: variance_range,
}


class CertifiedEngine(Engine):
    """An engine whose ends come from certificates over a region.

    Under selection its weights are those of the units seen, and `log_selection` converts them.
    If it is `simultaneous`, one set of priors gives every range, and its extremes attain the ends.
    """

    plug_in: Prior
    log_selection: Float[Array, " components"] | None
    anchors: Anchors | None
    simultaneous: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def region(self) -> Region: ...

    @abc.abstractmethod
    def ratio_range(self, terms: Ratios, guess: Any = None, witness: bool = False) -> Range: ...

    @abc.abstractmethod
    def minimum_range(self, pair: list[Ratios], guess: Any, witness: bool) -> Range:
        """The range of the smaller of P(μ ≥ 0 | z) and P(μ ≤ 0 | z)."""

    @property
    def numbers_per_target(self) -> int:
        rows, columns = self.region.rows.matrix.shape
        return 4 * (rows + 2 * columns)

    def terms(self, targets: Target) -> Ratios:
        targets.require_defined(self.priors)
        return ratios_of(targets, self.priors, self.region, self.log_selection, self.anchors)

    def search(self, terms: Ratios) -> Search:
        assert terms.keys is not None
        return Search(self.settings.solvers, self.settings.tol, terms.keys, self.settings.polish)

    def ends(self, targets: Target, guess: Any = None, witness: bool = False) -> Ends:
        """With `witness`, the result holds what can serve other targets as a `guess`."""
        if isinstance(targets, LocalFalseSignRate):
            found = self.minimum_range([*map(self.terms, targets.sides())], guess, witness)
        elif type(targets) in SEARCHED:
            found = SEARCHED[type(targets)](*without_derivative(self, targets))
        else:
            found = self.ratio_range(self.terms(targets), guess, witness)
        n = None if self.anchors is None else self.anchors.n
        return Ends(
            found.ends, estimates_of(targets, self.plug_in, self.log_selection, n), *found[1:]
        )


def _is_many(targets: Target, priors: PriorClass | Prior, *_: Any) -> bool:
    """Point masses need no quadrature, so optimised code repays its making only for many more."""
    has_points = isinstance(getattr(priors, "priors", priors), DiscretePriors)
    return targets.shape[0] > (512 if has_points else 64)


@functools.partial(quick_jit, heavy=_is_many)
def ratios_of(
    targets: Target,
    priors: PriorClass,
    region: Region,
    log_selection: Array | None,
    anchors: Anchors | None,
) -> Ratios:
    if isinstance(priors, AllPriors):
        ratios = bounding_ratios(targets, priors, region, log_selection, anchors)
    else:
        values, log_weights = targets.ratio(priors)
        weights = scaled_weights(region, log_weights - _floored(log_selection))
        ratios = Ratios(values.astype(float), weights)
    return ratios._replace(keys=jnp.stack(targets.sweep(), axis=-1))


@functools.partial(quick_jit, heavy=_is_many)
def estimates_of(
    targets: Target, plug_in: Prior, log_selection: Array | None = None, n: Numbers | None = None
) -> Float[Array, " targets"]:
    if not isinstance(plug_in.priors, AllPriors):
        return targets(plug_in)
    return estimates(targets, plug_in, log_selection, 1e30 if n is None else n)


def compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A solver's kernel, compiled once for each shape, whatever the target or the class."""
    return quick_jit(kernel, heavy=lambda *_: True)


def range_kernel(kernel: Callable[..., Range], witness: bool) -> Callable[..., Range]:
    return lambda *given: _range(kernel, witness, given)


@functools.partial(quick_jit, heavy=lambda *_: True, static=("kernel", "witness"))
def _range(kernel: Callable[..., Range], witness: bool, given: tuple) -> Range:
    return kernel(*given) if witness else kernel(*given)._replace(witness=None)


def _floored(log_selection: Array | None) -> Array | float:
    return 0.0 if log_selection is None else jnp.maximum(log_selection, _RAREST)


@functools.partial(jax.jit, static_argnames="undo")
def selected(
    weights: Float[Array, "... components"], log_selection: Array | None, undo: bool = False
) -> Float[Array, "... components"]:
    """The weights of the units seen, from the prior's; or with `undo`, the reverse."""
    weights = weights * jnp.exp(_floored(log_selection) * (-1 if undo else 1))
    return weights / weights.sum(-1, keepdims=True)
