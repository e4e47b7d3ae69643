"""A confidence set for a prior's weights as a cone: the x ≥ 0 whose rows lie in K."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..sets import Band, Constraint, HalfSpaces
from .cones import Cone, Lorentz, Orthant, Vector

# A violation this small, in half-widths of the set, is rounding.
_FEASIBILITY = 1e-7


class ConeRows(eqx.Module):
    """Rows that must be nonnegative, then three rows for each of `cones` Lorentz cones.

    The columns are the prior's components, then one auxiliary variable for each Lorentz cone.
    The auxiliaries of a member sum to at most its weights' sum. Slacks are of order 1.
    """

    matrix: Float[Array, "rows columns"]
    cones: int = eqx.field(static=True)

    @property
    def components(self) -> int:
        return self.matrix.shape[1] - self.cones

    @property
    def kinds(self) -> list[type[Cone]]:
        return [Orthant, Lorentz] if self.cones else [Orthant]

    @property
    def barrier_weights(self) -> list[float]:
        """For each part: few rows among many columns get more, or iterates would hug them."""
        rows, columns = self.matrix.shape
        return [max(1, columns / (rows - 2 * self.cones))] * len(self.kinds)

    @property
    def identity(self) -> Float[Array, " rows"]:
        parts = self.split(self.matrix[:, 0])
        return self.join([k.identity(part) for k, part in zip(self.kinds, parts, strict=True)])

    def split(self, slack: Float[Array, "... rows"]) -> list[Vector]:
        if not self.cones:
            return [slack]
        linear = slack.shape[-1] - 3 * self.cones
        return [slack[..., :linear], slack[..., linear:].reshape(*slack.shape[:-1], -1, 3)]

    def join(self, parts: list[Vector]) -> Float[Array, "... rows"]:
        return jnp.concatenate([part.reshape(*parts[0].shape[:-1], -1) for part in parts], -1)

    def project(self, slack: Float[Array, "... rows"]) -> Float[Array, "... rows"]:
        parts = zip(self.kinds, self.split(slack), strict=True)
        return self.join([kind.project(part) for kind, part in parts])

    def pad(self, values: Float[Array, "... components"]) -> Float[Array, "... columns"]:
        return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, self.cones)])


def cone_rows(constraint: Constraint) -> ConeRows:
    """The homogeneous form of a confidence set."""
    if isinstance(constraint, HalfSpaces):
        return ConeRows(constraint.matrix, cones=0)
    if isinstance(constraint, Band):
        deviation = (constraint.matrix - constraint.centre[:, None]) / constraint.radius[:, None]
        return ConeRows(jnp.concatenate([1 - deviation, 1 + deviation]), cones=0)

    probabilities, observed, n, threshold = constraint
    cells = observed.shape[0]
    seen = (observed > 0)[:, None]
    share = jnp.where(seen, observed[:, None], 1)
    # A seen cell pays e² ≤ u v out of the budget; an empty cell's term is linear.
    error = jnp.where(seen, (probabilities - share) * jnp.sqrt(n * cells / (share * threshold)), 0)
    level = jnp.where(seen, probabilities / share, 1)
    unseen_cost = n / threshold * jnp.sum(jnp.where(seen, 0, probabilities), axis=0)
    spent = cells * jnp.eye(cells)
    budget = jnp.concatenate([1 - unseen_cost, -jnp.ones(cells)])
    triples = jnp.stack(
        [
            jnp.hstack([level, spent]) / 2,
            jnp.hstack([level, -spent]) / 2,
            jnp.hstack([error, jnp.zeros_like(spent)]),
        ],
        axis=1,
    )
    return ConeRows(jnp.vstack([budget, triples.reshape(3 * cells, -1)]), cones=cells)


class Region(eqx.Module):
    """Cone rows, an orthonormal basis `left` that nearly spans them, and a point deep inside."""

    rows: ConeRows
    left: Float[Array, "rows rank"]
    right: Float[Array, "columns rank"]
    centre: Float[Array, " columns"]
    # For each row, a bound on the error of any entry: in the full matrix, and in its factors.
    entry_error: Float[Array, "2 rows"]

    @classmethod
    def factored(
        cls, rows: ConeRows, left: Float[Array, "rows rank"], centre: Float[Array, " columns"]
    ) -> "Region":
        right = rows.matrix.T @ left
        rounding = 8 * jnp.finfo(float).eps * jnp.max(jnp.abs(rows.matrix), axis=1)
        left_out = jnp.max(jnp.abs(rows.matrix - left @ right.T), axis=1)
        return cls(rows, left, right, centre, jnp.stack([rounding, 2 * (rounding + left_out)]))

    def apply(self, x: Float[Array, "... columns"], exact: bool = False) -> Vector:
        return x @ self.rows.matrix.T if exact else (x @ self.right) @ self.left.T

    def adjoint(self, multipliers: Float[Array, "... rows"], exact: bool = False) -> Vector:
        return multipliers @ self.rows.matrix if exact else (multipliers @ self.left) @ self.right.T

    def total(self, x: Float[Array, "... columns"]) -> Float[Array, "... 1"]:
        return jnp.sum(x[..., : self.rows.components], axis=-1, keepdims=True)

    def allowance(self, multipliers: Float[Array, "... rows"], exact: bool) -> Vector:
        """A vector q with q·w ≥ 0 for every member's weights w, from any multipliers in K."""
        components = self.rows.components
        prices = self.adjoint(multipliers, exact)
        unpaid = jnp.max(prices[..., components:], axis=-1, keepdims=True, initial=0)
        entry_error = jnp.sum(
            jnp.abs(multipliers) * self.entry_error[0 if exact else 1], -1, keepdims=True
        )
        return prices[..., :components] + unpaid + entry_error

    def restore(self, x: Float[Array, "blocks columns"], exact: bool) -> Vector:
        """Members with weights summing to 1, mixed with as little of the centre as that takes."""
        x = x / self.total(x)
        inner, slack = self.apply(self.centre, exact), self.apply(x, exact)
        parts = zip(self.rows.kinds, self.rows.split(inner), self.rows.split(slack), strict=True)
        rates = [kind.exit_rate(a, b).reshape(x.shape[0], -1) for kind, a, b in parts]
        mix = jnp.max(jnp.concatenate(rates, axis=1), axis=1, keepdims=True)
        mix = jnp.where(mix <= _FEASIBILITY, 0, mix)
        return (x + mix * self.centre) / (1 + mix)
