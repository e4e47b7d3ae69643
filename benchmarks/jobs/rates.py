"""How near the solvers' steps come to the device's rate for float64 matrix products."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxeb as eb
from benchmarks import inputs
from benchmarks.table import Table
from benchmarks.timing import timed
from jaxeb.kernels.conic.form import Frame
from jaxeb.kernels.conic.problems import Ratio
from jaxeb.kernels.conic.solver import Solver, each_side

_SIDE, _BATCHES, _ADVANCES = 2000, 16, 10


@jax.jit
def _advanced(solver: Solver, frame: Frame, batches: Ratio) -> jax.Array:
    """A fixed number of steps on each problem, with no certificate and no early stop."""
    shared = solver.setup(frame)

    def iterate(problem: Ratio) -> jax.Array:
        program = problem.program(frame)

        def advance(_: int, state: tuple) -> tuple:
            return solver.advance(shared, program, state, jnp.array(1e-6))[0]

        return jax.lax.fori_loop(0, _ADVANCES, advance, solver.start(shared, program))

    return jax.lax.map(each_side(iterate), batches)


def kernels(table: Table) -> None:
    """The flop rates of a matrix product, of Newton's steps and of the projected solver's."""
    matrix = jnp.asarray(np.random.default_rng(0).standard_normal((_SIDE, _SIDE)))
    product = timed(lambda: matrix @ matrix)
    peak = 2 * _SIDE**3 / product.warm.wall
    table.add(f"float64 product of side {_SIDE:,}", product, f"{peak / 1e9:.1f} Gflop/s")

    data = eb.NormalSample(inputs.prostate())
    engine = eb.prepare(data, inputs.location_class(), eb.FLocalization()).engine
    (rows, rank), columns = engine.region.left.shape, engine.priors.size
    # Two weighted Gram matrices, ten products with the low-rank rows, and the factorisations.
    newton = 2 * rank * (rank + 10) * (rows + columns) + 11 / 3 * rank**3
    # Into the rows' basis and out of it, and there and back through the normals.
    projected = 4 * rows * rank + 4 * (rank + 1) * (columns + rank)
    for solver, flops in ((eb.Newton(), newton), (eb.Projected(), projected)):
        shape = (_BATCHES, solver.batch_size(Ratio.frame(engine.region)), 2, columns)
        terms = engine.terms(inputs.mean_at(np.linspace(-3, 3, np.prod(shape[:-1]))).flatten())
        batches = Ratio(terms.values.reshape(shape), terms.weights.reshape(shape))
        ours = timed(functools.partial(_advanced, solver, Ratio.frame(engine.region), batches))
        steps = len(terms.values) * _ADVANCES * solver.stride
        rate = steps * flops / ours.warm.wall
        table.add(
            f"{steps:,} `{type(solver).__name__}` steps, {rows} × {columns} of rank {rank}",
            ours,
            f"{rate / 1e9:.1f} Gflop/s, {rate / peak:.0%} of the product's rate",
            f"{1e6 * ours.warm.wall / steps:.3g} µs a step",
            alone=True,
        )
