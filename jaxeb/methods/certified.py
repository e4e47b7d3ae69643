"""What F-localization and AMARI share: targets as ratios."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeb.core.settings import Settings
from jaxeb.kernels.conic import reuse
from jaxeb.kernels.conic.region import Region
from jaxeb.kernels.conic.sweep import Search
from jaxeb.kernels.ranges import Range, Ratios, ratio_range, scaled_weights
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.threads import started
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.methods.anchors import Anchors
from jaxeb.methods.base import Ends, Engine, Evidence, Method
from jaxeb.methods.continuum import bounding_ratios, estimates
from jaxeb.methods.strata import informative
from jaxeb.mixture.model import MixtureModel
from jaxeb.priors import AllPriors, DiscretePriors, Prior, PriorClass
from jaxeb.summary.tails import summary_tails
from jaxeb.targets import Target

# A component that is seen less often than e to this power counts as seen that often.
_RAREST = -100.0
# The anchors' share of the error rate. Their limits grow only as the root of its logarithm.
_ANCHORS_SHARE = 0.04


class CertifiedMethod(Method):
    """A method that needs only a mixture model, and allows for every prior of its class."""

    is_certified: ClassVar[bool] = True
    allows_clusters: ClassVar[bool] = True

    def prepare(self, evidence: Evidence, settings: Settings) -> Engine:
        _, summary, priors = evidence
        if (everything := priors.continuum()) is None:
            model = MixtureModel.of(summary, priors)
            return self.engine(model, model.smoothed(), settings, None)
        alpha, settings = settings.sharing(_ANCHORS_SHARE * settings.alpha)
        # Among all priors, a fit to the cells alone would put the outermost units anywhere.
        model = MixtureModel.of(summary, everything, summary_tails(summary))
        return self.engine(
            informative(model), model.smoothed(), settings, Anchors.of(summary, alpha)
        )

    @abc.abstractmethod
    def engine(
        self, model: MixtureModel, fitted: MixtureModel, settings: Settings, anchors: Anchors | None
    ) -> Engine:
        """The confidence set and estimators come from `model`, and the plug-in from `fitted`."""


class WholeClassEngine(Engine):
    """An engine that allows for every prior of its class. Its `plug_in` sizes the margins.

    Under selection its weights are those of the units seen, and `log_selection` converts them.
    """

    plug_in: Prior
    log_selection: Float[Array, " components"] | None
    anchors: Anchors | None
    simultaneous: ClassVar[bool] = False


class CertifiedEngine(WholeClassEngine):
    """An engine whose ends come from certificates over a region.

    It offers targets their `Ranges`.
    """

    @property
    @abc.abstractmethod
    def region(self) -> Region: ...

    @abc.abstractmethod
    def ratio_range(self, terms: Ratios) -> Range: ...

    @abc.abstractmethod
    def minimum_range(self, pair: list[Ratios]) -> Range: ...

    @property
    def numbers_per_target(self) -> int:
        rows, columns = self.region.rows.matrix.shape
        return 4 * (rows + 2 * columns)

    def terms(self, targets: Target) -> Ratios:
        targets.require_defined(self.priors)
        return ratios_of(targets, self.priors, self.region, self.log_selection, self.anchors)

    def region_range(self, terms: Ratios) -> Range:
        return reuse.run(ratio_range, self.region, terms, self.search(terms))

    def search(self, terms: Ratios) -> Search:
        assert terms.keys is not None
        return Search(self.settings.solver, self.settings.tol, terms.keys)

    def retuned(self, **settings: Any) -> Self:
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **settings))

    def ends(self, targets: Target) -> Ends:
        n = None if self.anchors is None else self.anchors.n
        estimates = started(estimates_of, targets, self.plug_in, self.log_selection, n)
        ends, gap, extremes = targets.interval(self)
        return Ends(ends, estimates(), gap, extremes)


def _is_many(targets: Target, priors: PriorClass | Prior, *_: Any) -> bool:
    """Point masses need no quadrature, so optimised code repays its making only for many more."""
    has_points = isinstance(getattr(priors, "priors", priors), DiscretePriors)
    return targets.work > (512 if has_points else 64)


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
        # A linear target's are constant, and XLA would take seconds to fold them.
        log_weights = jax.lax.optimization_barrier(log_weights)
        weights = scaled_weights(region, log_weights - floored(log_selection))
        ratios = Ratios(values.astype(float), weights)
    return ratios._replace(keys=jnp.stack(targets.sweep(), axis=-1))


@functools.partial(quick_jit, heavy=_is_many)
def estimates_of(
    targets: Target, plug_in: Prior, log_selection: Array | None = None, n: Numbers | None = None
) -> Float[Array, " targets"]:
    if not isinstance(plug_in.priors, AllPriors):
        return targets(plug_in)
    return estimates(targets, plug_in, log_selection, 1e30 if n is None else n)


def floored(log_selection: Array | None) -> Any:
    return 0.0 if log_selection is None else jnp.maximum(log_selection, _RAREST)
