"""Leaving out the units whose noise all but hides their μ."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.methods.splitting import part
from jaxeb.mixture.model import MixtureModel
from jaxeb.summary import Cells

# In interquartile ranges of z. Such a unit has under a hundredth of the usual weight on a variance.
_NOISIEST = 2.5


def informative(model: MixtureModel) -> MixtureModel:
    """Without the noisiest strata, which would fill a band's tails and often have the wrong se."""
    summary = model.summary
    if (
        model.cells is None
        or summary is None
        or summary.equal_noise
        or not summary.template.additive_noise
    ):
        return model
    return model.with_cells(
        _trimmed(model.cells, summary.tally.moments[:2], summary.layout.stratum)
    )


@quick_jit
def _trimmed(cells: Cells, moments: Numbers, stratum: Numbers) -> Cells:
    units, logs = jax.ops.segment_sum(moments.T, stratum, len(cells.counts)).T
    below = jnp.cumsum(cells.counts.sum(0)[:-1]) / cells.n
    # Just off the quartiles, so that whole counts are never on the edge.
    low, high = (jnp.take(cells.cuts, (below < q).sum(), mode="clip") for q in (0.2501, 0.7501))
    noise = logs / jnp.where(units > 0, units, 1)
    is_lost = (noise > jnp.log(_NOISIEST * (high - low))) & (
        jnp.cumsum(units) - units > cells.n / 2
    )
    kept = ~is_lost
    clusters = cells.clusters and cells.clusters._replace(
        counts=cells.clusters.counts * kept[:, None, None]
    )
    counts = cells.counts * kept[:, None]
    trimmed = part(cells, jax.lax.stop_gradient(counts.sum(1)))
    return dataclasses.replace(trimmed, counts=counts, clusters=clusters)
