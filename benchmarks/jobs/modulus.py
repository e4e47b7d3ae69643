"""Both solvers, beside an interior-point solver and two first-order ones."""

import functools

import numpy as np

import jaxeb as eb
from benchmarks import inputs
from benchmarks.baselines import first_order
from benchmarks.baselines.paper import DELTAS
from benchmarks.table import Table, at_most, certified
from benchmarks.timing import Seconds, Timing, timed

_TOL = 1e-3
# The places among the z and the δ of the problems that the baselines solve.
_SOME = np.array([150, 480, 830]), np.array([1, 6, 11])
_PEER_TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5)


def first_order_peers(table: Table) -> None:
    """The `modulus` job, against jaxopt and MPAX too."""
    modulus(table, with_peers=True)


def modulus(table: Table, with_peers: bool = False) -> None:
    """The modulus at 1,000 z × 14 δ, against Clarabel."""
    data, z = eb.NormalSample(inputs.prostate()), np.linspace(-3, 3, 1000)
    target = eb.MarginalDensity(eb.NormalSample(z[:, None]))
    method = eb.AMARI(eb.DensityBand())
    for solver in (eb.Newton(), eb.Projected()):
        analysis = eb.prepare(data, inputs.location_class(), method, tol=_TOL, solver=solver)
        ours = timed(functools.partial(analysis.modulus, target, DELTAS))
        run = f"`{type(solver).__name__}()`, marginal density, 14,000 problems"
        table.add(run, ours, certified(ours.result))

    band = inputs.confidence_set(analysis, eb.DensityBand(), 0.01)
    design, deltas = inputs.cell_design(analysis)[0], DELTAS[_SOME[1]]
    functionals, _ = inputs.ratio_terms(eb.MarginalDensity(eb.NormalSample(z[_SOME[0]])), analysis)
    omega, slope = np.asarray(ours.result.omega)[_SOME], np.asarray(ours.result.slope)[_SOME]
    factor, scaled = ours.result.omega.size / len(omega), f"scaled from {len(omega)} problems"

    with table.optional():
        from benchmarks.baselines import clarabel

        solve = clarabel.modulus_solver(band, design, 1e-6)
        theirs = timed(lambda: [best.value for best, _ in map(solve, functionals, deltas)])
        check = at_most(
            np.abs(np.divide(theirs.result, omega) - 1), 2 * _TOL, "relative difference"
        )
        table.add("CVXPY + Clarabel", theirs.scaled(factor), check, scaled)

    if not with_peers:
        return
    # In units of the modulus, so that a peer's absolute tolerance is a relative one.
    programs = [
        first_order.Program.of_modulus(band, design, *problem)
        for problem in zip(
            functionals / omega[:, None], deltas, slope / deltas / omega, strict=True
        )
    ]
    peers = {"jaxopt BoxOSQP": first_order.jaxopt_solver, "MPAX raPDHG": first_order.mpax_solver}
    for name, solver in peers.items():
        with table.optional():
            solve = solver()
            solve(programs[0], 1e9).block_until_ready()
            runs = [_loosest_run(solve, program) for program in programs]
            errors = np.array([run.result for run in runs])
            total = Seconds(*np.sum([run.cold for run in runs], axis=0))
            timing = Timing(None, total, None, max(run.memory for run in runs)).scaled(factor)
            table.add(name, timing, _verdict(errors), "given the ball's multiplier", scaled)


def _loosest_run(solve: first_order.Solve, program: first_order.Program) -> Timing:
    """The run at the loosest tolerance that is accurate enough, with its error as the result."""
    error = None
    for tol in _PEER_TOLERANCES:
        run = timed(lambda tol=tol: solve(program, tol), once=True)
        last, error = error, program.error(run.result, optimum=-1.0)
        # Ours may itself be `_TOL` above the optimum. An unchanged error means the step limit.
        if error <= 2 * _TOL or error == last:
            break
    return run._replace(result=error)


def _verdict(errors: np.ndarray) -> str:
    if misses := np.count_nonzero(~(errors <= 2 * _TOL)):
        return (
            f"a lower bound, as {misses} of {errors.size} stopped short of the accuracy "
            f"(worst error {errors.max():.1e})"
        )
    return f"worst error {errors.max():.1e}"
