"""The cells of selected units whose noise, and so whose chance of being seen, differs."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.kernels.truncation import SeenUnits, truncated_weights
from jaxeb.models.selection import log_seen
from jaxeb.models.unseen import Chances, Unseen
from jaxeb.priors import PriorClass
from jaxeb.summary.levels import Levels

# The first pass serves only to weigh the levels within each stratum.
_PASSES = 2
_IMPOSSIBLE = 1e-280


def selected_cells(
    levels: Levels, cuts: Numbers, counts: Float[Array, "strata cells"], priors: PriorClass
) -> tuple[Float[Array, "strata cells components"], Unseen]:
    """Each component's probabilities among its seen units, under the fitted law of the noise."""
    nodes = levels.template.replace(noise=levels.noise.ravel())
    chances = Chances.of(log_seen(nodes, priors), levels.share.ravel())

    def one_pass(carry: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
        factors = chances.factors(carry[0])
        tilt = (factors[:, None] * chances.table).reshape(*levels.noise.shape, -1)
        table = levels.probabilities(cuts, priors, tilt)
        possible = jnp.where(table.max(-1) > _IMPOSSIBLE, counts, 0.0)
        flat = table.reshape(counts.size, -1), possible.ravel()
        weights, gap = truncated_weights(SeenUnits(*flat, table.sum(1), possible.sum(1)))
        return (weights, gap, factors, table), None

    blank = jnp.zeros(()), jnp.zeros(levels.noise.size), jnp.zeros((*counts.shape, priors.size))
    start: tuple[Array, ...] = (jnp.ones(priors.size), *blank)
    weights, gap, factors, table = jax.lax.scan(one_pass, start, length=_PASSES)[0]

    # The fit leaves the size of each stratum free.
    fitted = table.sum(1) @ weights
    scale = counts.sum(1) / counts.sum() / jnp.where(fitted > 0, fitted, 1.0)
    table *= scale[:, None, None]
    totals = table.sum((0, 1))
    factors *= scale[levels.stratum].repeat(levels.noise.shape[1])
    unseen = chances.unseen(weights, factors, gap)._replace(log_offset=jnp.zeros(()))
    return table / jnp.where(totals > 0, totals, 1.0), unseen
