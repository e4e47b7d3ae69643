"""The modulus in jaxopt's OSQP and in MPAX.

Neither has a cone constraint, so each is given the ball's multiplier, and solves the quadratic
program: the largest functional·d − price/2 · (‖design d‖² − δ²), whose value is the modulus.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.linalg import block_diag

from jaxeb.kernels.sets import Band


class Program(NamedTuple):
    """The least x·quadratic·x / 2 + linear·x + offset with x ≥ 0, totals x = 1, |rows x| ≤ 1."""

    quadratic: np.ndarray
    linear: np.ndarray
    offset: float
    totals: np.ndarray
    rows: np.ndarray

    @classmethod
    def of_modulus(
        cls, band: Band, design: np.ndarray, functional: np.ndarray, delta: float, price: float
    ) -> "Program":
        rows = (band.matrix - band.centre[:, None]) / band.radius[:, None]
        difference, ones = np.hstack([design, -design]), np.ones(len(functional))
        return cls(
            price * difference.T @ difference,
            np.append(-functional, functional),
            -price * delta**2 / 2,
            block_diag(ones, ones),
            block_diag(rows, rows),
        )

    def error(self, x: Array, optimum: float) -> float:
        """The larger of the relative error in the value and the violation, in half-widths."""
        weights = np.maximum(np.asarray(x), 0)
        weights /= self.totals @ weights @ self.totals
        value = weights @ self.quadratic @ weights / 2 + self.linear @ weights + self.offset
        return float(np.maximum(abs(value / optimum - 1), np.abs(self.rows @ weights).max() - 1))


Solve = Callable[[Program, float], Array]


def jaxopt_solver(max_steps: int = 2_000) -> Solve:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from jaxopt import BoxOSQP

    @jax.jit
    def solve(program: Program, tol: float) -> Array:
        size, height = len(program.linear), len(program.rows)
        matrix = jax.numpy.vstack([program.totals, program.rows, np.eye(size)])
        lower = np.concatenate([np.ones(2), -np.ones(height), np.zeros(size)])
        solver = BoxOSQP(
            eq_qp_solve="lu",
            maxiter=max_steps,
            tol=tol,
            stepsize_updates_frequency=100,
            check_primal_dual_infeasability=False,
            implicit_diff=False,
            unroll=False,
        )
        objective, box = (program.quadratic, program.linear), (lower, np.ones(len(lower)))
        return solver.run(None, objective, matrix, box).params.primal[0]

    return solve


def mpax_solver(max_steps: int = 10_000) -> Solve:
    from mpax import create_qp, raPDHG

    @jax.jit
    def solve(program: Program, tol: float) -> Array:
        size, rows = len(program.linear), jax.numpy.vstack([program.rows, -program.rows])
        problem = create_qp(
            program.quadratic,
            program.linear,
            program.totals,
            np.ones(2),
            rows,
            -np.ones(len(rows)),
            np.zeros(size),
            np.full(size, np.inf),
            use_sparse_matrix=False,
        )
        # Under jit MPAX traces this flag, and then branches on it.
        problem.is_lp = False
        solver = raPDHG(eps_abs=tol, eps_rel=tol, iteration_limit=max_steps)
        return solver.optimize(problem).primal_solution

    return solve
