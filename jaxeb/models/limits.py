"""Posteriors at a standard error of 0, where μ is z, and of inf, where μ follows the prior."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool

from jaxeb.models.marginal import pair
from jaxeb.priors import PriorClass
from jaxeb.priors.composite import Composite
from jaxeb.priors.discrete import PointMass
from jaxeb.priors.distribution import Distribution, Values
from jaxeb.samples import Sample

# Under this much noise the likelihood is flat to the last bit, and its square is still finite.
_VAST_NOISE = 1e100


def component_posteriors(at: Sample, priors: PriorClass) -> tuple[Distribution, Values]:
    """Each component's posterior at each unit, and the log marginal that weighs it."""
    if at.ranges() is None:
        at = at.plain()
    if not at.additive_noise:
        model = pair(at, priors)
        return model.posterior(), model.log_marginal()
    exact, vague = at.noise == 0, at.noise == jnp.inf
    either = exact | vague
    flat = at.replace(
        z=jnp.where(either, 0.0, at.z), noise=jnp.where(either, _VAST_NOISE, at.noise)
    )
    model = pair(flat, priors)
    point = PointMass(jnp.where(exact, at.z, 1.0)[..., None])
    posterior = PointOr(jnp.expand_dims(exact, -1), point, model.posterior())
    return posterior, jnp.where(jnp.expand_dims(either, -1), 0.0, model.log_marginal())


class PointOr(Composite):
    """`point` in the rows that are `exact`, and `other` in the rest."""

    exact: Bool[Array, "*rows 1"]
    point: PointMass
    other: Distribution

    def each(self, feature: Callable[[Any], ArrayLike]) -> Array:
        return jnp.where(self.exact, feature(self.point), feature(self.other))
