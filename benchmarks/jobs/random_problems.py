"""Seeded random problems, whose bounds are checked against priors in the set and against HiGHS.

All named classes have the same size and all summaries the same cells, so that few shapes compile.
"""

import collections
import warnings
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

import jaxeb as eb
from benchmarks.baselines import highs
from benchmarks.table import Check, Table
from benchmarks.timing import timed
from jaxeb.kernels.ranges import SIGNS
from jaxeb.kernels.sets import Band, Constraint, HalfSpaces
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample
from jaxeb.statuses import RejectedError
from jaxeb.summary.cuts import DEFAULT_CUTS, take

SETS, TARGETS, COMPARED = 250, 400, 2000
_SIZE, _VALUES, _TOL, _EACH_COMPARED = 48, 1024, 1e-4, 12
_LOCALIZATIONS = eb.Multiscale(), eb.DKW(), eb.ChiSquared(), eb.DensityBand()
_EVEN = np.linspace(0, 1, _SIZE)


def _logistic(z: jax.Array, mu: jax.Array, scale: jax.Array) -> jax.Array:
    return jax.scipy.stats.logistic.logpdf(z, mu, scale)


def _logistic_cdf(z: jax.Array, mu: jax.Array, scale: jax.Array) -> jax.Array:
    return jax.nn.sigmoid((z - mu) / scale)


def _points(x: np.ndarray) -> PriorClass:
    return eb.DiscretePriors(x)


def _pieces(x: np.ndarray) -> PriorClass:
    return eb.UniformMixtures(x, x + (x[1] - x[0]))


def _scales(x: np.ndarray) -> np.ndarray:
    return x[-1] * np.geomspace(0.01, 1, x.size)


def _gammas(x: np.ndarray) -> PriorClass:
    return eb.GammaMixtures(4.0, _scales(x) / 4)


class _Model(NamedTuple):
    """A family from z and a noise, and a class from an even grid. With `is_default` that class only
    gives the truth."""

    sample: Callable[..., Sample]
    priors: Callable[[np.ndarray], PriorClass]
    kind: str = "real"
    is_default: bool = False


_MODELS = (
    _Model(eb.NormalSample, _points),
    _Model(eb.NormalSample, lambda x: eb.NormalLocationMixtures(x, x[-1] / 12)),
    _Model(
        eb.NormalSample, lambda x: eb.NormalLocationScaleMixtures(x[::4], _scales(x[::12] - x[0]))
    ),
    _Model(eb.NormalSample, lambda x: _points(x[::2]) | _pieces(x[::2])),
    _Model(lambda z, se: eb.StudentSample(z, se, 6), lambda x: eb.NormalScaleMixtures(_scales(x))),
    _Model(lambda z, se: eb.KnownScaleStudentSample(z, se, 6), _points),
    _Model(lambda z, se: eb.CustomSample(z, _logistic, se, cdf=_logistic_cdf), _points),
    _Model(eb.FoldedNormalSample, lambda x: eb.SymmetricPriors(_points(x)), "folded"),
    _Model(eb.ScaledChiSquaredSample, lambda x: _points(_scales(x)), "variance"),
    _Model(eb.PoissonSample, _points, "count"),
    _Model(eb.PoissonSample, _gammas, "count"),
    _Model(eb.BinomialSample, _points, "share"),
    _Model(eb.BinomialSample, lambda x: eb.BetaMixtures(1 + 30 * x, 31 - 30 * x), "share"),
    _Model(eb.NormalSample, _points, is_default=True),
    _Model(eb.PoissonSample, _gammas, "count", is_default=True),
)


def _axes(kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """The grid of μ, the values of z and the noise, in a unit from 1e-6 to 1e6."""
    unit, top = 10 ** rng.uniform(-6, 6), rng.uniform(1, 8)
    steps, whole = np.linspace(0, 1, _VALUES), np.arange(_VALUES, dtype=float)
    if kind == "share":
        trials = rng.integers(2, 60)
        return _EVEN, np.minimum(whole, trials), trials
    if kind == "count":
        return unit * 3 * top * _EVEN, whole, 1 / unit
    if kind == "variance":
        return unit * top * _EVEN, unit * np.geomspace(1e-8, 300, _VALUES), rng.uniform(3, 30)
    if kind == "folded":
        return unit * top * _EVEN, unit * (steps + steps[1] / 2) * (top + 8), unit
    return unit * top * (2 * _EVEN - 1), unit * 2 * np.sinh(10 * steps - 5), unit


def draw(seed: int) -> tuple[eb.Summary, PriorClass, eb.Localization, eb.Target, np.ndarray]:
    """Data from a sparse prior, a set, targets far into the tails, and those among the data."""
    rng, model = np.random.default_rng(seed), _MODELS[seed % len(_MODELS)]
    grid, z, noise = _axes(model.kind, rng)
    priors, rows = model.priors(grid), model.sample(z, noise)
    truth = priors.with_weights(rng.dirichlet(np.full(_SIZE, 10 ** rng.uniform(-2, 0.5))))
    widths = np.diff(z, prepend=-1) if rows.discrete else np.gradient(z)
    chances = np.asarray(eb.MarginalDensity(rows)(truth)) * widths
    counts = rng.multinomial(int(20 * 5e6 ** rng.random()), chances / chances.sum())
    summary = eb.summarize(rows.replace(counts=counts))
    cuts = take(summary.cuts, np.arange(DEFAULT_CUTS))
    summary = eqx.tree_at(lambda s: (s.cuts, s.default_cuts), summary, (cuts, cuts))

    seen = z[counts > 0][[0, -1]]
    if rows.discrete:
        # Counts have few values, so their targets differ in the noise too.
        noises = np.repeat(noise * np.geomspace(0.5, 4, 8), TARGETS // 8)
        noises = np.ceil(noises) if rows.whole_noise else noises
        at = np.tile(np.linspace(0, 1, TARGETS // 8), 8)
        at = np.rint(at * (noises if rows.whole_noise else 4 * seen[1] + 50))
    elif model.kind == "variance":
        at, noises = np.geomspace(seen[0] / 100, seen[1] * 10, TARGETS), noise
    else:
        far = (np.ptp(seen) / 2 + 25 * noise) * np.sinh(np.linspace(-3, 3, TARGETS)) / np.sinh(3)
        at = seen.mean() + far if model.kind == "real" else np.linspace(0, far[-1], TARGETS)
        noises = noise
    at = model.sample(at, noises)
    target = eb.PosteriorMean(at)
    if rng.random() < 0.5:
        target = eb.PosteriorProbability(at, grid[0] + np.ptp(grid) * rng.uniform(0.2, 0.8))
    is_among = (seen[0] <= at.z) & (at.z <= seen[1])
    if model.is_default:
        return summary, eb.default_priors(summary), eb.Multiscale(), target, is_among
    return summary, priors, _LOCALIZATIONS[seed // len(_MODELS) % 4], target, is_among


def _holds(constraint: Constraint, weights: np.ndarray) -> np.ndarray:
    fitted = weights @ constraint[0].T
    if isinstance(constraint, HalfSpaces):
        return (fitted >= 0).all(1)
    if isinstance(constraint, Band):
        return (abs(fitted - constraint.centre) <= constraint.radius).all(1)
    _, observed, n, threshold = constraint
    return n * ((observed - fitted) ** 2 / np.maximum(fitted, 1e-300)).sum(1) <= threshold


def check(seed: int) -> collections.Counter:
    """How many of one set's targets are solved, wrong, open, compared with HiGHS, and so on."""
    summary, priors, localization, target, is_among = draw(seed)
    try:
        analysis = eb.prepare(summary, priors, eb.FLocalization(localization), tol=_TOL, rank=64)
    except RejectedError:
        return collections.Counter(rejected=1)
    engine, rows = analysis.engine, target.flatten()
    alpha, centre = engine.settings.alpha, np.asarray(engine.region.centre[: priors.size])
    constraint = jax.tree.map(np.asarray, localization.constraint(summary.cells(priors), alpha))
    ends, _, gap, extremes = jax.tree.map(np.asarray, engine.ends(rows))
    problems = jax.tree.map(np.asarray, engine.terms(rows).problems())
    values, weights, bounds = problems.values, problems.weights, ends * SIGNS
    caps = np.full(bounds.shape, np.inf) if problems.cap is None else problems.cap

    # Every target is tried on the worst priors of all the targets, drawn just inside the set.
    members = extremes.reshape(-1, priors.size)
    for mix in (1e-12, 1e-9, 1e-6, 1):
        members = members + mix * ~_holds(constraint, members)[:, None] * (centre - members)
    ratios = (values * weights) @ members.T / (weights @ members.T)
    attained = np.minimum(np.nanmax(ratios, axis=-1), caps)
    rounding = 1e-12 * abs(values).max(-1)
    found = collections.Counter(
        solved=len(gap),
        wrong=np.sum(~(bounds + rounding >= attained).all(1)),
        open=np.sum(~(gap <= _TOL)),
    )
    if isinstance(constraint, Band | HalfSpaces):
        among = np.flatnonzero(is_among & (bounds < caps).all(1))
        some = np.sort(np.random.default_rng(seed).permutation(among)[:_EACH_COMPARED])
        for side in range(2 * (some.size > 0)):
            theirs = highs.largest_ratios(constraint, values[some, side], weights[some, side]).value
            allowed = 2 * _TOL * bounds[some].sum(1) + 1e3 * rounding[some, side]
            differs = ~(abs(theirs - bounds[some, side]) <= allowed)
            # A prior in the set that beats HiGHS's answer settles it.
            short = ~(theirs >= attained[some, side]) & (gap[some] <= _TOL)
            found.update(
                compared=some.size, short=sum(differs & short), differ=sum(differs & ~short)
            )
    return found


def random_problems(table: Table) -> None:
    """100,000 ranges of every family, class and localization, with n from 20 to 1e8."""
    total, failed = collections.Counter(), []

    def run() -> None:
        seed = 0
        while total["solved"] < SETS * TARGETS:
            total.update(found := check(seed))
            failed.extend([seed] * bool(found["wrong"] or found["differ"]))
            seed += 1

    with warnings.catch_warnings(action="ignore"):
        timing = timed(run, once=True)
    solved, compared = total["solved"], total["compared"]
    table.add(
        f"{solved:,} intervals over {SETS} sets, and {total['rejected']} empty sets",
        timing,
        Check(not total["wrong"], f"{total['wrong']:,} inside an attained value"),
        Check(total["open"] <= solved / 1000, f"{total['open']:,} not closed to `tol`"),
        Check(
            compared >= COMPARED and not total["differ"],
            f"{total['differ']:,} of {compared:,} ends differ from HiGHS's, "
            f"which falls short of a prior in the set at {total['short']:,} more",
        ),
        *([f"see `check(seed)` for {failed}"] if failed else []),
    )
