"""Factor a region's rows, and find its analytic centre or a proof that it is empty."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..staging.batching import grouped
from .cones import Orthant, Vector, longest_step
from .region import ConeRows, Region
from .system import DenseRows, System, Unknowns

_MAX_STEPS = 500
# Steps that go nearly to the boundary leave the path, and take long to regain it.
_DAMPING = 0.8


def spectrum(matrix: Float[Array, "rows columns"]) -> tuple[Array, Array]:
    """Left singular vectors and singular values. Values that are not finite count as zero."""
    left, sizes, _ = jnp.linalg.svd(jnp.where(jnp.isfinite(matrix), matrix, 0), full_matrices=False)
    return left, sizes


@grouped
def find_region(rows: ConeRows, left: Float[Array, "rows rank"]) -> tuple[Region, Bool[Array, ""]]:
    """The region, and whether a certificate shows it to be empty.

    Newton's method starts from a set wide enough to hold even weights, and narrows it. If the set
    runs out of members first, the multipliers grow into the certificate.
    """
    kinds, total = [Orthant, *rows.kinds], rows.pad(jnp.ones((1, rows.components)))
    even = jnp.where(total > 0, 1 / rows.components, 1 / (2 * max(rows.cones, 1)))
    region = Region.factored(rows, left, even[0])

    def centred(points: list[Vector]) -> list[Vector]:
        parts = zip(kinds, [1, *rows.barrier_weights], points, strict=True)
        return [weight * kind.inverse(point) for kind, weight, point in parts]

    def narrow(carry: Any) -> Any:
        steps, slacks, duals, length, _, _ = carry
        x, slack, multipliers = slacks[0], rows.join(slacks[1:]), rows.join(duals[1:])
        cones = [k.at(s, d) for k, s, d in zip(kinds, slacks, duals, strict=True)]
        aims = [aim - slack for aim, slack in zip(centred(duals), slacks, strict=True)]
        system = System.factor(
            region, DenseRows(total[None]), x / duals[0], cones[1:], jnp.zeros((1, 1))
        )
        excess = region.apply(x) - slack
        price = jnp.vdot(x, region.adjoint(multipliers) + duals[0])
        step = system.solve(
            Unknowns(
                price * total - region.adjoint(multipliers) - 1 / x,
                rows.join(aims[1:]) - excess,
                1 - region.total(x)[0],
            )
        )
        d_slacks = [step.x, *rows.split(region.apply(step.x) + excess)]
        d_duals = [(aims[0] - step.x) / system.reach, *rows.split(step.rows)]
        length = longest_step(kinds * 2, slacks + duals, d_slacks + d_duals)
        length = jnp.where(length < 1, _DAMPING * length, 1)
        slacks, duals = jax.tree.map(
            lambda a, b: a + length * b, (slacks, duals), (d_slacks, d_duals)
        )
        empty = jnp.max(region.allowance(rows.join(duals[1:]), exact=True)) < 0
        moving = (length < 1) | (jnp.max(jnp.abs(step.x / x)) > 1e-3)
        return steps + 1, slacks, duals, length, empty, moving & ~empty & (length > 0)

    parts = rows.split(region.apply(even))
    depths = [jnp.min(kind.depth(part)) for kind, part in zip(rows.kinds, parts, strict=True)]
    widening = 2 * jnp.maximum(-jnp.min(jnp.stack(depths)), 0) + 1
    slacks = [even, *rows.split(region.apply(even) + widening * rows.identity)]
    _, slacks, _, _, empty, _ = jax.lax.while_loop(
        lambda carry: carry[-1] & (carry[0] < _MAX_STEPS),
        narrow,
        (0, slacks, centred(slacks), 1.0, jnp.array(False), True),
    )
    return dataclasses.replace(region, centre=jnp.where(empty, jnp.nan, slacks[0][0])), empty
