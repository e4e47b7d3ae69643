"""Simulated problems for the conic solvers, built with scipy alone and all of the same shapes."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special, stats

from benchmarks.baselines import clarabel, highs
from jaxeb.kernels.conic.interior import find_region, spectrum
from jaxeb.kernels.conic.problems import Minimax, ModulusProblem, Ratio
from jaxeb.kernels.conic.region import Region, cone_rows
from jaxeb.kernels.conic.sweep import Search
from jaxeb.kernels.sets import Band, ChiSquaredBall

COMPONENTS, CELLS, CHI_SQUARED_CELLS, RANK, DESIGN_RANK, TRIALS = 36, 30, 10, 32, 16, 29
# A component is an even mixture of this many of its quantiles, so that one formula serves all.
LEVELS = (np.arange(24) + 0.5) / 24
GRID = np.linspace(0, 1, COMPONENTS)[:, None]
CLASSES = {
    "normal discrete": 8 * GRID - 4 + 0 * LEVELS,
    "normal location": stats.norm.ppf(LEVELS, 6 * GRID - 3, 0.25),
    "normal scale": stats.norm.ppf(LEVELS, 0, 0.1 * 60**GRID),
    "normal uniform": stats.uniform.ppf(LEVELS, np.minimum(10 * GRID - 5, 0), abs(10 * GRID - 5)),
    "poisson discrete": 0.02 + 10 * GRID**2 + 0 * LEVELS,
    "poisson gamma": stats.gamma.ppf(LEVELS, 2, scale=0.03 * 100**GRID),
    "binomial discrete": 0.01 + 0.98 * GRID + 0 * LEVELS,
    "binomial beta": stats.beta.ppf(LEVELS, 1 + 30 * GRID, 31 - 30 * GRID),
}
# For each family: the law of z, the cuts, and two central z followed by two far in the tails.
FAMILIES = {
    "normal": (stats.norm, np.linspace(-5, 5, CELLS - 1), [-1.0, 2.0, -9.0, 25.0]),
    "poisson": (stats.poisson, np.arange(CELLS - 1), [0, 2, 20, 60]),
    "binomial": (lambda p: stats.binom(TRIALS, p), np.arange(CELLS - 1), [10, 17, 0, TRIALS]),
}
LOCALIZATIONS = ["dkw", "density band", "chi squared"]


class Case(NamedTuple):
    """A confidence set, with four posterior targets and the design for their pair problems."""

    constraint: Band | ChiSquaredBall
    region: Region
    values: np.ndarray
    weights: np.ndarray
    functionals: np.ndarray
    design: np.ndarray
    deltas: np.ndarray
    prices: np.ndarray


def localize(name, probabilities, counts, alpha=1e-3):
    n, observed = float(counts.sum()), counts / counts.sum()
    if name == "chi squared":
        # Equal widths leave thin and empty cells, which are the hard ones.
        merge = np.repeat(np.eye(CHI_SQUARED_CELLS), CELLS // CHI_SQUARED_CELLS, axis=1)
        threshold = stats.chi2.isf(alpha, CHI_SQUARED_CELLS - 1)
        return ChiSquaredBall(merge @ probabilities, merge @ observed, n, threshold)
    if name == "dkw":
        rows, radius = np.tri(CELLS), np.sqrt(np.log(2 / alpha) / (2 * n))
    else:
        rows = stats.norm.pdf(np.arange(CELLS)[:, None], np.arange(CELLS), 0.7)
        radius = stats.norm.isf(alpha / CELLS) * np.sqrt((rows**2 @ observed).max() / n)
    return Band(rows @ probabilities, rows @ observed, np.full(CELLS, radius))


@jax.jit
def region_of(constraint):
    rows = cone_rows(constraint)
    return find_region(rows, spectrum(rows.matrix)[0][:, :RANK])


def cell_probabilities(name):
    law, cuts, _ = FAMILIES[name.split()[0]]
    given = law(CLASSES[name])
    below, above = (f(cuts[:, None, None]).mean(-1) for f in (given.cdf, given.sf))
    from_left = np.diff(below, axis=0, prepend=0, append=1)
    from_right = -np.diff(above, axis=0, prepend=1, append=0)
    return np.where(np.cumsum(from_left, axis=0) < 0.5, from_left, from_right)


def design_of(probabilities, marginal, n, rank):
    full = np.sqrt(n / (marginal + probabilities.mean(1) / n))[:, None] * probabilities
    return np.linalg.svd(full)[0][:, :rank].T @ full


def simulate(name, localization, n, unit, seed):
    """A case whose targets, and whose band if it has one, are multiplied by `unit`."""
    rng, atoms, probabilities = np.random.default_rng(seed), CLASSES[name], cell_probabilities(name)
    truth = rng.dirichlet(np.full(COMPONENTS, rng.choice([0.1, 1.0])))
    marginal = probabilities @ truth
    constraint = localize(localization, probabilities, rng.multinomial(n, marginal))
    if isinstance(constraint, Band):
        constraint = Band(*(unit * part for part in constraint))

    law, _, zs = FAMILIES[name.split()[0]]
    density = law(atoms).logpdf if law is stats.norm else law(atoms).logpmf
    log_joint = density(np.array(zs)[:, None, None])
    posterior = special.softmax(log_joint, axis=-1)
    means, shares = (posterior * atoms).sum(-1), (posterior * (atoms >= np.median(atoms))).sum(-1)
    values = unit * np.where(rng.random((len(zs), 1)) < 0.6, means, shares)
    weights = special.softmax(special.logsumexp(log_joint, axis=-1), axis=-1)
    weights /= weights.max(1, keepdims=True)
    true_values = (values * weights) @ truth / (weights @ truth)

    design = design_of(probabilities, marginal, n, DESIGN_RANK)
    functionals = (values - true_values[:, None]) * weights
    deltas, prices = rng.uniform(0.2, 7, len(zs)), 0.3 * 10 ** rng.random(len(zs))
    return Case(
        constraint, region_of(constraint)[0], values, weights, functionals, design, deltas, prices
    )


def pose(case, kind):
    """The frame and the batch of problems."""
    if kind is Ratio:
        values, weights = np.stack([case.values, -case.values], 1), np.stack([case.weights] * 2, 1)
        return Ratio.frame(case.region), Ratio(values, weights)
    radii = case.deltas if kind is ModulusProblem else case.prices
    return kind.frame(case.region, case.design), kind(case.functionals[:, None], radii[:, None])


@eqx.filter_jit
def _search(solver, frame, problems, tol):
    keys = jnp.arange(1.0 * len(jax.tree.leaves(problems)[0]))[:, None]
    solution = Search(solver, tol, keys)(frame, problems)
    return solution, problems.gap(solution.attained, solution.bound)


def solve(case, kind, solver, tol):
    """The solutions and their gaps."""
    return jax.device_get(_search(solver, *pose(case, kind), np.array(tol)))


def strain(constraint, w):
    """A convex function of the weights that is at most 1 exactly on the set."""
    if isinstance(constraint, Band):
        return np.max(abs(w @ constraint.matrix.T - constraint.centre) / constraint.radius, axis=-1)
    p = w @ constraint.probabilities.T
    terms = (p - constraint.observed) ** 2 / np.maximum(p, 1e-300)
    return constraint.n * terms.sum(-1) / constraint.threshold


def members(case, x):
    """The weights in x, moved toward a point inside the set until they are certainly in it."""
    size = case.values.shape[1]
    inside = np.asarray(case.region.centre[:size])
    inside, w = inside / inside.sum(), np.maximum(x[..., :size], 0)
    assert inside.min() >= 0 and strain(case.constraint, inside) < 1
    w = np.where(np.isfinite(w), w / w.sum(-1, keepdims=True), inside)
    excess = np.maximum(strain(case.constraint, w) - 1, 0)[..., None]
    return w + (inside - w) * excess / (excess + 1 - strain(case.constraint, inside))


def value_at(case, kind, x):
    """What the members nearest to x[problems, sides, blocks] attain, by plain arithmetic."""
    w = members(case, x)
    if kind is Ratio:
        mass = w[:, :, 0] * case.weights[:, None]
        total = np.maximum(mass.sum(-1), 1e-300)
        ratios = [1, -1] * (mass * case.values[:, None]).sum(-1) / total
        return np.where(total > 1e-300, ratios, -np.inf)
    difference = w[:, 0, 0] - w[:, 0, 1]
    gain = (difference * case.functionals).sum(-1)
    distance = np.linalg.norm(difference @ case.design.T, axis=-1)
    if kind is ModulusProblem:
        return (gain * case.deltas / np.maximum(distance, case.deltas))[:, None]
    return (gain / np.sqrt(4 + distance**2 / case.prices))[:, None]


def reference(case, kind):
    """The value that a general solver's answer attains, once it is made feasible."""
    if kind is Minimax:
        found = clarabel.minimax_risks(case.constraint, case.design, case.functionals, case.prices)
    elif kind is ModulusProblem:
        found = clarabel.moduli(case.constraint, case.design, case.functionals, case.deltas)
    else:
        _, problems = pose(case, kind)
        rows = [a.reshape(-1, a.shape[-1]) for a in (problems.values, problems.weights)]
        general = [clarabel, highs] if isinstance(case.constraint, Band) else [clarabel]
        priors = [solver.largest_ratios(case.constraint, *rows).weights for solver in general]
        shape = (len(case.values), 2, 1, -1)
        return np.max([value_at(case, kind, w.reshape(shape)) for w in priors], axis=0)
    return value_at(case, kind, found.weights[:, None])


def least_radius(band):
    """The radius at which the band first holds a prior, by linear programming."""
    deviation = band.matrix - band.centre[:, None]
    rows = np.block([[deviation, -np.ones((CELLS, 1))], [-deviation, -np.ones((CELLS, 1))]])
    radius = np.eye(COMPONENTS + 1)[-1]
    return optimize.linprog(radius, rows, np.zeros(2 * CELLS), [1 - radius], [1]).fun
