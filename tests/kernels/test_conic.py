"""Both solvers against HiGHS and Clarabel.

Those can stop early in thin cells and in the tails, so their answers are made feasible and valued
again: no bound may be below such a value, and each must be close to one.
"""

import functools
import itertools

import jax
import numpy as np
import pytest

from jaxeb.kernels.conic.newton import Newton
from jaxeb.kernels.conic.problems import Minimax, ModulusProblem, Ratio
from jaxeb.kernels.conic.projected import Projected
from jaxeb.kernels.sets import Band
from tests.kernels import conic_cases as cases

SIZES, UNITS = [50, 1000, 10**4, 10**6, 10**8], [1.0, 1e-6, 1e5, 1.0]
SETTINGS = [
    (name, localization, SIZES[seed % 5], UNITS[seed % 4], seed)
    for seed, (name, localization) in enumerate(
        itertools.product(cases.CLASSES, cases.LOCALIZATIONS)
    )
]
KINDS = [Ratio, ModulusProblem, Minimax]
CENTRAL = slice(2)
each_setting = pytest.mark.parametrize("setting", SETTINGS, ids=lambda s: "-".join(map(str, s)))
each_kind = pytest.mark.parametrize("kind", KINDS)

simulate = functools.cache(cases.simulate)


@functools.cache
def reference(setting, kind):
    return cases.reference(simulate(*setting), kind)


@functools.cache
def solve(setting, kind, solver, tol):
    return cases.solve(simulate(*setting), kind, solver, tol)


def value_of(setting, kind, solution):
    return cases.value_at(simulate(*setting), kind, solution.point.x)


def rounding(setting, kind):
    case = simulate(*setting)
    return 1e-11 * abs(case.values if kind is Ratio else case.functionals).max(1, keepdims=True)


def width(setting, kind, solution):
    """The length of a range, or the modulus or risk itself."""
    floor = 1e5 * rounding(setting, kind)
    return np.maximum(solution.bound.sum(1, keepdims=True), 2 * floor)


def assert_valid(setting, kind, solution):
    # In the tails Newton often finds better priors than the general solvers do.
    newton, _ = solve(setting, kind, Newton(), 1e-4)
    attained = np.maximum(reference(setting, kind), value_of(setting, kind, newton))
    assert np.all(solution.bound >= attained - rounding(setting, kind))


@each_kind
@each_setting
def test_newton_is_valid_and_within_tol_of_a_feasible_value(setting, kind):
    solution, gap = solve(setting, kind, Newton(), 1e-4)
    assert_valid(setting, kind, solution)
    assert np.all(gap <= 1e-4)
    excess = solution.bound - value_of(setting, kind, solution)
    assert np.all(excess <= 1e-4 * width(setting, kind, solution))


@each_kind
def test_newton_agrees_with_the_general_solvers_at_central_z(kind):
    agrees = []
    for setting in SETTINGS:
        solution, _ = solve(setting, kind, Newton(), 1e-4)
        excess = (solution.bound - reference(setting, kind)) / width(setting, kind, solution)
        agrees.append(excess[CENTRAL] <= 1e-4)
    assert np.mean(agrees) >= 0.9


@each_kind
@each_setting
def test_projected_is_valid_and_its_gap_is_true(setting, kind):
    solution, gap = solve(setting, kind, Projected(), 1e-3)
    assert_valid(setting, kind, solution)
    excess = solution.bound - value_of(setting, kind, solution)
    assert np.all(excess <= (gap[:, None] + 1e-5) * width(setting, kind, solution))


@each_kind
def test_projected_closes_most_problems_at_central_z(kind):
    gaps = [solve(setting, kind, Projected(), 1e-3)[1][CENTRAL] for setting in SETTINGS]
    assert np.mean(np.array(gaps) <= 1e-3) >= 0.8


@pytest.mark.parametrize("solver", [Newton(max_steps=4), Projected(max_steps=30)], ids=repr)
@pytest.mark.parametrize(("kind", "in_band"), [(Ratio, True), (Minimax, False)])
def test_a_solver_cut_short_is_loose_but_valid(kind, in_band, solver):
    gaps = []
    for setting in SETTINGS:
        if isinstance(simulate(*setting).constraint, Band) == in_band:
            solution, gap = solve(setting, kind, solver, 1e-4)
            assert_valid(setting, kind, solution)
            gaps.append(gap)
    assert np.mean(np.array(gaps) > 1e-4) > 0.5


def test_projected_resumes_from_a_nearby_solution():
    solver = Projected(max_steps=200)
    run = jax.jit(
        lambda frame, problems, known: solver.run(
            frame, solver.setup(frame), problems, np.ones(4, bool), np.array(0.0), known
        )
    )
    gaps = []
    for setting in (s for s in SETTINGS if s[1] != "chi squared"):
        frame, problems = cases.pose(simulate(*setting), ModulusProblem)
        exact, _ = solve(setting, ModulusProblem, Newton(), 1e-4)
        moved = ModulusProblem(problems.functional, 1.05 * problems.delta)
        nearby = exact._replace(bound=1.05 * exact.bound)
        nothing = None
        warm, cold = (run(frame, moved, known) for known in (nearby, nothing))
        assert np.all(warm.bound >= reference(setting, ModulusProblem))
        gaps.append([moved.gap(found.attained, found.bound) for found in (warm, cold)])
    warm_gap, cold_gap = np.median(gaps, axis=(0, 2))
    assert warm_gap < cold_gap / 3


@pytest.mark.parametrize("localization", cases.LOCALIZATIONS)
@pytest.mark.parametrize("n", [10**4, 10**8])
@pytest.mark.parametrize("name", ["normal location", "poisson gamma", "binomial beta"])
def test_data_narrower_than_the_noise_give_an_empty_region(name, n, localization):
    probabilities = cases.cell_probabilities(name)
    counts = n * np.eye(cases.CELLS)[13]
    constraint = cases.localize(localization, probabilities, counts)
    region, empty = cases.region_of(constraint)
    assert empty
    assert np.isnan(region.centre).all()


@pytest.mark.parametrize("factor", [0.999, 1.001])
@pytest.mark.parametrize("name", cases.CLASSES)
def test_a_band_is_empty_just_below_the_least_radius(name, factor):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(200, np.full(cases.CELLS, 1 / cases.CELLS))
    band = cases.localize("dkw", cases.cell_probabilities(name), counts)
    band = band._replace(radius=np.full(cases.CELLS, factor * cases.least_radius(band)))
    region, empty = cases.region_of(band)
    assert empty == (factor < 1)
    assert empty or cases.strain(band, np.asarray(region.centre)) < 1


@pytest.mark.parametrize("solver", [Newton, Projected])
def test_negative_max_steps_are_refused(solver):
    with pytest.raises(ValueError, match="max_steps must be at least 0"):
        solver(max_steps=-1)
