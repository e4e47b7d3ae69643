"""What the fast scorers share: the form of prior that they take, and its coordinate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb.dependence.model import Moves
from jaxeb.dependence.prior import moved
from jaxeb.kernels.spike_slabs import SpikeSlabs
from jaxeb.priors import Prior
from jaxeb.priors.beta import Beta
from jaxeb.priors.combined import symmetrised
from jaxeb.priors.gamma import Gamma
from jaxeb.priors.normal import Normal
from jaxeb.priors.uniform import Uniform

_LAWS = (Normal, Gamma, Beta, Uniform)
# Components are padded to a multiple of this, so that similar fits share compiled code.
_SLAB_STEP = 4


class Mixture(NamedTuple):
    """A spike at 0, and densities of one of the `_LAWS`. The weights sum to 1."""

    spike: Array
    weights: Array
    laws: Any

    def of_rows(self, moves: Moves | None) -> "Mixture":
        """With rows along a new first axis, which has length 1 if they share the prior."""
        if moves is None:
            return jax.tree.map(lambda leaf: leaf[None], self)
        spike = self.spike * moves.null_odds
        total = spike + self.weights.sum()
        laws = moved(self.laws, jax.tree.map(lambda leaf: leaf[:, None], moves))
        return Mixture(spike / total, self.weights / total[:, None], laws)

    def spike_slabs(self) -> SpikeSlabs:
        """The form that the kernel takes, of normal laws with rows along the first axis."""
        return SpikeSlabs(self.spike, self.weights.T, self.laws.location.T, self.laws.scale.T)

    @classmethod
    def of_spike_slabs(cls, law: SpikeSlabs) -> "Mixture":
        return cls(law.spike, law.weights.T, Normal(law.locations.T, law.scales.T))

    def draws(self, key: Array, count: int) -> Float[Array, "rows count"]:
        """From normal, gamma or beta laws with rows along the first axis."""
        first, second = jax.random.split(key)
        ends = jnp.column_stack([self.spike, self.weights]).cumsum(1)
        levels = (1 - jax.random.uniform(first, (len(ends), count))) * ends[:, -1:]
        place = jax.vmap(jnp.searchsorted)(ends, levels) - 1
        a, b = (
            jnp.take_along_axis(jnp.broadcast_to(leaf, self.weights.shape), place, 1)
            for leaf in jax.tree.leaves(self.laws)
        )
        if isinstance(self.laws, Normal):
            return jnp.where(place < 0, 0.0, a + b * jax.random.normal(second, a.shape))
        if isinstance(self.laws, Gamma):
            return b * jax.random.gamma(second, a)
        return jax.random.beta(second, a, b)


def as_mixture(prior: Prior, folded: bool) -> Mixture | None:
    """The prior as a spike at 0 and densities of one family, if it is that."""
    prior = (symmetrised(prior.priors).with_weights(prior.weights) if folded else prior).split()
    laws = prior.priors.components()
    if type(laws) not in _LAWS:
        return None
    weights = np.asarray(prior.weights) / np.sum(prior.weights)
    is_atom, location, _ = np.broadcast_arrays(*laws.atoms(), weights)
    slab = ~is_atom & (weights > 0)
    if not slab.any() or location[is_atom & (weights > 0)].any():
        return None
    padding = (0, -slab.sum() % _SLAB_STEP)
    laws = jax.tree.map(lambda leaf: np.pad(np.asarray(leaf)[slab], padding, "edge"), laws)
    return Mixture(*jax.device_put((weights[~slab].sum(), np.pad(weights[slab], padding), laws)))


class Coordinate(NamedTuple):
    """A map from μ to t, in which densities have no pole."""

    forward: Callable[[Array], Array]
    backward: Callable[[Array], Array]
    log_slope: Callable[[Array], Array]


def coordinate_of(laws: Any) -> Coordinate:
    if isinstance(laws, Gamma):
        return Coordinate(lambda mu: jnp.log(jnp.clip(mu, 1e-250, 1e250)), jnp.exp, jnp.asarray)
    if isinstance(laws, Beta):
        return Coordinate(
            lambda mu: jax.scipy.special.logit(jnp.clip(mu, 1e-250, 1 - 1e-15)),
            jax.nn.sigmoid,
            lambda t: jax.nn.log_sigmoid(t) + jax.nn.log_sigmoid(-t),
        )
    return Coordinate(jnp.asarray, jnp.asarray, jnp.zeros_like)
