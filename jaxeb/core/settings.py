"""The options that every method takes."""

import dataclasses

import equinox as eqx
from jax.sharding import Mesh

from jaxeb.kernels.conic.solver import Solver
from jaxeb.kernels.staging.tracing import Numbers, namespace


class Settings(eqx.Module):
    """The options of `prepare`, checked. `ends` says whether there is a lower and an upper end."""

    alpha: Numbers
    tol: Numbers
    solver: Solver
    ends: tuple[bool, bool] = eqx.field(static=True)
    rank: int | None = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True)

    def sharing(self, wanted: Numbers | float) -> tuple[Numbers, "Settings"]:
        """An error rate for a part of a method, which is at most half; and what that leaves."""
        xp = namespace(wanted, self.alpha)
        share = xp.asarray(xp.minimum(wanted, self.alpha / 2))
        return share, dataclasses.replace(self, alpha=xp.asarray(self.alpha - share))
