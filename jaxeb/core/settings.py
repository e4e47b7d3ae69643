"""The options that every method takes."""

import equinox as eqx
from jax.sharding import Mesh

from jaxeb.kernels.conic.solver import Solver
from jaxeb.kernels.staging.tracing import Numbers


class Settings(eqx.Module):
    """The options of `prepare`, checked. `ends` says whether there is a lower and an upper end."""

    alpha: Numbers
    tol: Numbers
    solvers: tuple[Solver, ...]
    ends: tuple[bool, bool] = eqx.field(static=True)
    rank: int | None = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True)
