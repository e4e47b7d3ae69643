"""Ratios, the modulus and the minimax risk in CVXPY, each compiled once and solved by Clarabel."""

import warnings
from collections.abc import Callable

import cvxpy as cp
import numpy as np

from jaxeb.kernels.sets import Band, ChiSquaredBall

from . import Optima

_OWN_TOL = 1e-8


def _membership(constraint: Band | ChiSquaredBall, w: cp.Expression) -> list[cp.Constraint]:
    """That w ≥ 0 is a multiple of a member's weights."""
    total = cp.sum(w)
    if isinstance(constraint, Band):
        matrix, centre, radius = map(np.asarray, constraint)
        # A variable of its own keeps the dense matrix from appearing twice.
        deviation = cp.Variable(len(centre))
        scale = cp.Variable()
        in_half_widths = (matrix - centre[:, None]) / radius[:, None]
        return [
            deviation == in_half_widths @ w,
            scale == total,
            deviation <= scale,
            deviation >= -scale,
        ]

    probabilities, observed, n, threshold = map(np.asarray, constraint)
    seen = observed > 0
    share = observed[seen, None]
    error = (probabilities[seen] - share) * np.sqrt(n / threshold / share) @ w
    level = (probabilities[seen] / share) @ w
    terms = cp.Variable(len(share))
    return [
        cp.SOC(level + terms, cp.vstack([2 * error, level - terms])),
        cp.sum(terms) + n / threshold * probabilities[~seen].sum(0) @ w <= total,
    ]


def _solve(problem: cp.Problem, members: cp.Variable, unit: float, tol: float = _OWN_TOL) -> Optima:
    failure = Optima(np.array(np.nan), np.full(members.shape, np.nan))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            problem.solve(cp.CLARABEL, tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol)
    except cp.SolverError:
        return failure
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        return failure
    return Optima(unit * problem.value, members.value / members.value.sum(-1, keepdims=True))


def _unit(objective: np.ndarray) -> float:
    return float(np.abs(objective).max()) or 1.0


def largest_ratios(
    constraint: Band | ChiSquaredBall,
    values: np.ndarray,
    weights: np.ndarray,
    tol: float = _OWN_TOL,
) -> Optima:
    """The largest Σ w·weights·values / Σ w·weights, for each row of `values` and `weights`."""
    size = values.shape[1]
    w, numerator, denominator = (
        cp.Variable(size, nonneg=True),
        cp.Parameter(size),
        cp.Parameter(size),
    )
    problem = cp.Problem(
        cp.Maximize(numerator @ w), [denominator @ w == 1, *_membership(constraint, w)]
    )
    optima = []
    for value, weight in zip(values, weights, strict=True):
        denominator.value = weight / _unit(weight)
        numerator.value = value / _unit(value) * denominator.value
        optima.append(_solve(problem, w, _unit(value), tol))
    return Optima.stack(optima)


def _pair(
    constraint: Band | ChiSquaredBall, size: int
) -> tuple[cp.Variable, cp.Expression, list[cp.Constraint]]:
    pair = cp.Variable((2, size), nonneg=True)
    members = [*_membership(constraint, pair[0]), *_membership(constraint, pair[1])]
    return pair, pair[0] - pair[1], members


def modulus_solver(
    constraint: Band | ChiSquaredBall, design: np.ndarray, tol: float = _OWN_TOL
) -> Callable[[np.ndarray, float], tuple[Optima, float]]:
    """A function of one functional and one delta, which gives the modulus and its slope."""
    pair, difference, members = _pair(constraint, design.shape[1])
    objective, radius = cp.Parameter(design.shape[1]), cp.Parameter(nonneg=True)
    ball = cp.norm(design @ difference) <= radius
    problem = cp.Problem(
        cp.Maximize(objective @ difference), [ball, cp.sum(pair, axis=1) == 1, *members]
    )

    def solve(functional: np.ndarray, delta: float) -> tuple[Optima, float]:
        unit = _unit(functional)
        objective.value, radius.value = functional / unit, delta
        best = _solve(problem, pair, unit, tol)
        return best, np.nan if np.isnan(best.value) else unit * float(ball.dual_value)

    return solve


def moduli(
    constraint: Band | ChiSquaredBall,
    design: np.ndarray,
    functionals: np.ndarray,
    deltas: np.ndarray,
) -> Optima:
    """The largest functional·(w₁ − w₂) with ‖design (w₁ − w₂)‖ ≤ delta, for each row and delta."""
    solve = modulus_solver(constraint, design)
    return Optima.stack([solve(*one)[0] for one in zip(functionals, deltas, strict=True)])


def minimax_risks(
    constraint: Band | ChiSquaredBall,
    design: np.ndarray,
    functionals: np.ndarray,
    variance_prices: np.ndarray,
) -> Optima:
    """The least √(bias² + price · variance) of an affine estimator, for each row and price.

    It is the largest ω(δ) / √(4 + δ² / price), which is one cone program in the scaled pair.
    """
    pair, difference, members = _pair(constraint, design.shape[1])
    objective, precision = cp.Parameter(design.shape[1]), cp.Parameter(nonneg=True)
    length = cp.norm(cp.hstack([precision * (design @ difference), cp.sum(pair)]))
    problem = cp.Problem(
        cp.Maximize(objective @ difference), [length <= 1, cp.sum(difference) == 0, *members]
    )
    optima = []
    for functional, price in zip(functionals, variance_prices, strict=True):
        objective.value, precision.value = functional / _unit(functional), price**-0.5
        optima.append(_solve(problem, pair, _unit(functional)))
    return Optima.stack(optima)
