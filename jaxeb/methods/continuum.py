"""A target over all priors, as ratios on the class's grid that bound it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxeb.kernels.conic.region import Region
from jaxeb.kernels.envelopes import PROBES, coarseness, envelope, nearby_maximum, probed
from jaxeb.kernels.ranges import SIGNS, Ratios, scaled_weights
from jaxeb.kernels.staging.blocks import map_rows
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.methods.anchors import Anchors, landmarks, on_stretches
from jaxeb.models import marginal
from jaxeb.priors import AllPriors, DiscretePriors, Prior
from jaxeb.samples.placement import on_common_scale
from jaxeb.targets import MarginalDensity, PosteriorTarget, Target
from jaxeb.targets.arguments import raw_estimate

_ROWS_AT_ONCE = 8
_COARSE = 0.1
# With this share of the units near a z, and this many √n more, any band sees them.
_CROWD, _CROWD_ERRORS = 0.05, 5.0
# The log likelihood falls by this much beside its best point if points are a standard error apart.
_UNRESOLVED = 0.75
_FEW_UNITS = 0.3


def bounding_ratios(
    targets: Target,
    priors: AllPriors,
    region: Region,
    log_selection: Array | None,
    anchors: Anchors | None,
) -> Ratios:
    """For a flat target."""
    points = probed(jnp.asarray(priors.support), priors.lowest, priors.highest)
    values, log_weights = on_stretches(targets, points, priors)
    if log_selection is not None:
        log_weights -= jnp.pad(log_selection, PROBES, "edge")
    coarse = coarseness(log_weights[:, PROBES:-PROBES])
    if isinstance(targets, MarginalDensity):
        values, coarse = _with_peaks(targets, points, values, coarse)
    found = envelope(points, values, log_weights, coarse)
    weights, limits = scaled_weights(region, found.log_weights), found.suprema

    if anchors is not None and isinstance(targets, PosteriorTarget) and not targets.sets:
        peak = weights.argmax(1, keepdims=True)
        nearby = 1 / weights.max(1)
        is_sparse = nearby < _CROWD + _CROWD_ERRORS / jnp.sqrt(anchors.n)
        is_sparse |= jnp.take_along_axis(coarse, peak, 1)[:, 0] > _COARSE
        own = _where_needed(lambda row: anchors.limits(row, priors), targets, is_sparse, limits)
        limits = jnp.minimum(limits, own)
    least, most = -found.values[:, 0], found.values[:, 1]
    middle, slack = least / 2 + most / 2, most / 2 - least / 2
    return Ratios(middle, weights, slack, limits * SIGNS, found.edges * SIGNS)


def estimates(
    targets: Target, plug_in: Prior, log_selection: Array | None, n: Numbers | float
) -> Float[Array, " targets"]:
    """The plug-in's. Where it has no unit near a z, or too coarse a grid, those of a flat prior."""
    found = targets(plug_in)
    if not isinstance(targets, PosteriorTarget) or targets.sets:
        return found

    def under_flat_prior(row: PosteriorTarget) -> Array:
        points = jnp.clip(landmarks(row.at, 128), *row.at.parameter_range)
        widths = jax.lax.stop_gradient(jnp.gradient(points))
        return row(DiscretePriors(points).with_weights(widths))

    logs = jnp.maximum(marginal.log_density(targets.at, plug_in.priors), -1e300)
    beside = -nearby_maximum(jnp.where(logs > -1e300, -logs, -jnp.inf), 1)
    fall = jnp.take_along_axis(logs - beside, logs.argmax(1, keepdims=True), 1)[:, 0]
    seen = 1.0 if log_selection is None else plug_in.weights @ jnp.exp(log_selection)
    units = n / seen * jnp.exp(logs - logs.max(1, keepdims=True)) @ plug_in.weights
    share = jnp.where(fall > _UNRESOLVED, 1, jnp.maximum(1 - units / _FEW_UNITS, 0) ** 2)
    flat = _where_needed(under_flat_prior, targets, share > 0, found)
    return jnp.where(share == 1, flat, found + share * (flat - found))


def _with_peaks(
    targets: MarginalDensity, points: Array, values: Array, coarse: Array
) -> tuple[Array, Array]:
    """A density of z is a likelihood in μ, whose peak can hide between the points."""

    def peak(row: MarginalDensity) -> Array:
        near = jnp.clip(landmarks(row.at, 128), *row.at.parameter_range)
        return row.ratio(DiscretePriors(near)).values.max()

    fixed, estimate = jax.lax.stop_gradient(
        (values[:, 1], raw_estimate(on_common_scale(targets.at)))
    )
    own = coarseness(jnp.log(fixed + 1e-3 * fixed.max(1, keepdims=True) + 1e-300))
    gaps = jnp.pad(jnp.diff(points), 1, "edge")
    place = jnp.where(targets.at.folded, jnp.abs(points), points) - estimate[:, None]
    beside = (-gaps[1:] <= place) & (place <= gaps[:-1])
    highest = jax.vmap(peak)(targets)[:, None]
    # A peak far above every point leaves no trace in the changes between them.
    hidden = beside & (highest > 1.2 * jnp.where(beside, fixed, 0).max(1, keepdims=True))
    values = jnp.where(hidden[:, None], highest[..., None] * jnp.array([[0.0], [1.0]]), values)
    return values, jnp.maximum(coarse, own[:, PROBES:-PROBES] - 0.2)


def _where_needed(
    function: Callable[..., Array],
    targets: PosteriorTarget,
    needed: Bool[Array, " rows"],
    other: Array,
) -> Array:
    """`function` of each target that needs it and has a noise, and `other` for the rest."""
    noise = targets.at.noise
    has_noise = (noise > 0) & (noise < jnp.inf)
    targets = jax.tree.map(lambda leaf: jnp.where(has_noise, leaf, 1.0), targets)

    def of_block(block: tuple[Target, Array]) -> Array:
        rows, wanted = block
        nothing = jnp.zeros((len(wanted), *other.shape[1:]))
        return jax.lax.cond(wanted.any(), jax.vmap(function), lambda _: nothing, rows)

    found = map_rows(of_block, (targets, needed & has_noise), _ROWS_AT_ONCE)
    return jnp.where((needed & has_noise).reshape(-1, *(1,) * (other.ndim - 1)), found, other)
