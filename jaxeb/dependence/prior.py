"""A prior that each unit has in a form of its own."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxeb.dependence.links import carried, link_of, pooled_link
from jaxeb.dependence.model import Dependence, Moves
from jaxeb.families.variances import VariancePrior
from jaxeb.kernels.staging.blocks import map_rows
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.priors import (
    BetaMixtures,
    GammaMixtures,
    NormalLocationMixtures,
    NormalScaleMixtures,
    Prior,
    PriorClass,
    UnionPriors,
)
from jaxeb.priors.beta import Beta
from jaxeb.priors.gamma import Gamma
from jaxeb.priors.normal import Normal
from jaxeb.samples.rows import Rows

_CLASSES = {"identity": NormalLocationMixtures, "log": GammaMixtures, "logit": BetaMixtures}
_BLOCK, _UNITS = 256, 256


class DependentPrior(Prior):
    """`priors` and `weights` are the prior of a unit at the centre of the data.

    A target that is taken `at` some units gives each its own prior, widened by the error of the
    fit. Normal components follow a spike at 0, which stays there.
    """

    dependence: Dependence
    variances: VariancePrior | None
    units: Float[Numbers, "7 units"] | None
    """The shares and the `Moves` of some units, over which a feature of the prior is averaged."""

    def __init__(
        self,
        priors: PriorClass,
        weights: Any,
        dependence: Dependence,
        variances: VariancePrior | None = None,
        units: Numbers | None = None,
    ):
        super().__init__(priors, weights)
        self.dependence, self.variances, self.units = dependence, variances, units
        if units is not None and np.shape(units)[:-1] != (1 + len(Moves._fields),):
            raise ValueError("its units do not fit its dependence")
        kind = _CLASSES[dependence.link]
        has_spike = isinstance(priors, UnionPriors) and type(priors.a) is NormalScaleMixtures
        if type(_slabs(priors)) is not kind or has_spike != (kind is NormalLocationMixtures):
            raise ValueError(f"{priors.describe()} cannot move on the {dependence.link} scale.")

    @classmethod
    def among(cls, prior: Prior, dependence: Dependence, rows: Rows) -> "DependentPrior":
        """For the units that these weighted rows stand for."""
        moves = dependence.moves(rows)
        some, shares = representatives(moves.shift, moves.scale * moves.null_odds, rows.counts)
        units = np.vstack([shares, np.stack(moves)[:, some]]) if dependence.effects() else None
        return cls(prior.priors, prior.weights, dependence, units=units)

    def thinned(self) -> "DependentPrior":
        return self

    def of_unit(self, moves: Moves) -> Prior:
        slabs = _slabs(self.priors)
        own = type(slabs)(*jax.tree.leaves(moved(slabs.components(), moves)))
        if slabs is self.priors:
            return Prior(own, self.weights)
        weights = jnp.asarray(self.weights).at[0].multiply(moves.null_odds)
        return Prior(eqx.tree_at(_slabs, self.priors, own), weights)

    def map(self, function: Callable[[PyTree, Prior], PyTree], rows: PyTree, moves: Any) -> PyTree:
        """`function` of each of some flat rows, and of its own prior."""

        def of_row(row: PyTree, moves: Moves) -> PyTree:
            return function(row, self.of_unit(moves))

        return map_rows(lambda block: jax.vmap(of_row)(*block), (rows, moves), _BLOCK)


def representatives(
    shifts: Numbers, scales: Numbers, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A systematic sample of rows that favours the extreme ones, and the share of each."""

    def ranks(values: Numbers) -> np.ndarray:
        _, place = np.unique(values, return_inverse=True)
        sizes = np.bincount(place, counts) / counts.sum()
        return (np.cumsum(sizes) - sizes / 2)[place]

    by_shift, by_scale = ranks(shifts), ranks(scales)
    rarity = (0.5 - np.maximum(abs(by_shift - 0.5), abs(by_scale - 0.5))) ** -0.5
    # Where both vary, the order snakes through the scales within bands of the shift.
    band = np.floor(by_shift * np.sqrt(_UNITS))
    order = np.lexsort((by_shift, by_scale * (-1) ** band, band))
    totals = np.cumsum((counts * rarity)[order])
    rows = order[np.searchsorted(totals, (np.arange(_UNITS) + 0.5) / _UNITS * totals[-1])]
    return rows, 1 / rarity[rows] / np.sum(1 / rarity[rows])


def moved(laws: Any, moves: Moves) -> Any:
    """Components of τ's prior as those of μ's, with the variance that the fit's error adds."""
    shift, scale, _, by_shift, both, by_scale = map(jnp.asarray, moves)

    def added(offset: Array) -> Array:
        return jnp.maximum(by_shift + offset * (2 * both + offset * by_scale), 0.0)

    spread = scale**2 * (1 + by_scale)
    if isinstance(laws, Normal):
        offset = scale * laws.location
        return Normal(shift + offset, jnp.sqrt(spread * laws.scale**2 + added(offset)))
    if isinstance(laws, Gamma):
        offset = scale * jnp.log(laws.shape * laws.scale)
        variance = spread / laws.shape + added(offset)
        return Gamma(1 / variance, variance * jnp.exp(jnp.clip(shift + offset, -300, 300)))
    # No beta law is another one moved in logit μ. This one has nearly its mean and its width.
    centre, reach = jnp.log(laws.a / laws.b), carried(laws.a + laws.b)
    odds = jnp.exp(jnp.clip(centre + reach * (shift + (scale - 1) * centre), -25, 25))
    variance = spread * (1 / laws.a + 1 / laws.b) + reach * added(scale * centre)
    return Beta((1 + odds) / variance, (1 + 1 / odds) / variance)


def standardised(rows: Rows, moves: Moves | None) -> Rows:
    """The rows as observations of τ. Counts only resemble those, and need not be whole."""
    if moves is None:
        return rows
    if rows.additive_noise:
        return rows.replace(z=(rows.z - moves.shift) / moves.scale, noise=rows.noise / moves.scale)
    factor = np.exp(moves.shift + (moves.scale - 1) * pooled_link(rows))
    if link_of(rows) == "log":
        return rows.replace(noise=rows.noise * factor)
    # These have the same log odds, less the shift, and as much information on them.
    misses, share = rows.noise - rows.z, (rows.z + 0.5) / (rows.noise + 1)
    odds = share / (1 - share) / factor
    trials = rows.noise * share * (1 - share) * (1 + odds) ** 2 / odds
    return rows.replace(z=trials * (rows.z / (rows.z + misses * factor)), noise=trials)


def _slabs(priors: PriorClass) -> PriorClass:
    return priors.b if isinstance(priors, UnionPriors) else priors
