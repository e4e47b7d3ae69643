"""The simulated designs: a function for each part of the study."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import jaxeb as eb
from benchmarks.coverage.truths import Exponentials, Mixture, Truth, uniform_poisson_marginal
from jaxeb.methods import Method
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample
from jaxeb.targets import Target

Rng = np.random.Generator
Observe = Callable[[Rng, np.ndarray], Sample]

_DEFAULTS = {"F-localization": eb.FLocalization(), "AMARI": eb.AMARI()}
_OURS = _DEFAULTS | {"simultaneous AMARI": eb.AMARI(simultaneous=True)}
_COMPARED = _OURS | {
    "DKW": eb.FLocalization(eb.DKW()),
    "density band": eb.FLocalization(eb.DensityBand()),
}


class Question(NamedTuple):
    """A target at some z, with its true values."""

    name: str
    target: Target
    z: np.ndarray
    truth: np.ndarray

    def ask(self, sample: Sample) -> tuple[Target, np.ndarray]:
        return self.target, self.truth


class RowQuestion(NamedTuple):
    """The posterior mean at the observed rows that have these quantiles of z."""

    prior: Mixture
    z: np.ndarray
    name: str = "mean at rows"

    def ask(self, sample: Sample) -> tuple[Target, np.ndarray]:
        z, noise = np.broadcast_arrays(sample.z, sample.noise)
        rows = np.argsort(z)[np.rint(self.z * (z.size - 1)).astype(int)]
        at = sample.plain().replace(z=z[rows], noise=noise[rows])
        return eb.PosteriorMean(at), self.prior.mean(at)


class Case(NamedTuple):
    part: str
    name: str
    n: int
    simulate: Callable[[Rng], Sample]
    priors: PriorClass | None
    questions: list[Question | RowQuestion]
    methods: dict[str, Method]


def _questions(prior: Truth, at: Sample, lower: float) -> list[Question]:
    above = eb.PosteriorProbability(at, lower=lower)
    return [
        Question("mean", eb.PosteriorMean(at), at.z, prior.mean(at)),
        Question("probability", above, at.z, prior.probability(at, lower)),
    ]


def _normal(rng: Rng, mu: np.ndarray) -> Sample:
    return eb.NormalSample(rng.normal(mu))


def _unequal_normal(rng: Rng, mu: np.ndarray) -> Sample:
    se = rng.uniform(0.5, 2.0, mu.size)
    return eb.NormalSample(rng.normal(mu, se), se)


def _significant(rng: Rng, mu: np.ndarray) -> Sample:
    z = rng.normal(mu)
    return eb.SelectedSample(eb.NormalSample(z[abs(z) >= 1.96]), 1.96, absolute=True)


def _poisson(rng: Rng, mu: np.ndarray) -> Sample:
    return eb.PoissonSample(rng.poisson(mu))


def _unequal_poisson(rng: Rng, mu: np.ndarray) -> Sample:
    exposure = rng.uniform(0.1, 2.0, mu.size)
    return eb.PoissonSample(rng.poisson(mu * exposure), exposure)


def _positive_poisson(rng: Rng, mu: np.ndarray) -> Sample:
    z = rng.poisson(mu)
    return eb.SelectedSample(eb.PoissonSample(z[z > 0]), 1)


def _binomial(rng: Rng, mu: np.ndarray) -> Sample:
    return eb.BinomialSample(rng.binomial(10, mu), 10)


def _unequal_binomial(rng: Rng, mu: np.ndarray) -> Sample:
    trials = rng.integers(2, 13, mu.size)
    return eb.BinomialSample(rng.binomial(trials, mu), trials)


def _simulator(prior: Truth, observe: Observe, n: int) -> Callable[[Rng], Sample]:
    return lambda rng: observe(rng, prior.draw(rng, n))


def paper() -> list[Case]:
    """Ignatiadis and Wager's design. NegSpiky is not symmetric, so no scale mixture is near it."""
    truths = {
        "Spiky": Mixture([0.4, 0.2, 0.2, 0.2], 0.0, [0.25, 0.5, 1.0, 2.0]),
        "NegSpiky": Mixture([0.8, 0.2], [-0.25, 0.0], [0.25, 1.0]),
    }
    classes = {
        "location": eb.NormalLocationMixtures(np.linspace(-4, 4, 161), 0.25),
        "scale": eb.NormalScaleMixtures(0.1 * 1.1 ** np.arange(54)),
    }
    methods = _COMPARED | {"log-spline": eb.LogSpline()}
    at, n = eb.NormalSample(np.linspace(-3, 3, 31)), 5000
    return [
        Case(
            "paper",
            f"{name}, {kind} class",
            n,
            _simulator(prior, _normal, n),
            priors,
            _questions(prior, at, 0.0),
            methods,
        )
        for kind, priors in classes.items()
        for name, prior in truths.items()
    ]


def untuned() -> list[Case]:
    """Priors that had no part in choosing the methods' constants, with a fine grid as class."""
    truths: dict[str, Truth] = {
        "Laplace": Exponentials([-1.0, 1.0]),
        "Exponential": Exponentials([1.0]),
        "Two modes": Mixture([0.5, 0.5], [-2.0, 2.0], 0.3),
        "Sparse": Mixture([0.9, 0.1], 0.0, [0.0, 3.0]),
    }
    at, n = eb.NormalSample(np.linspace(-3, 3, 31)), 5000
    priors = eb.DiscretePriors(np.linspace(-10, 10, 161))
    designs = [(name, prior, _normal) for name, prior in truths.items()]
    designs.append(("Laplace, per-unit se", truths["Laplace"], _unequal_normal))
    return [
        Case("untuned", name, n, _simulator(g, seen, n), priors, _questions(g, at, 0.45), _COMPARED)
        for name, g, seen in designs
    ]


def hard() -> list[Case]:
    """Few units, and priors on the edge of the class. Under selection, n counts the unseen too."""
    grid = np.arange(61)
    real = eb.DiscretePriors((grid - 30) / 10), eb.NormalSample(np.arange(-2.0, 5)), 0.95
    rates = eb.DiscretePriors(grid / 10), eb.PoissonSample(np.arange(7)), 1.45
    shares = eb.DiscretePriors(grid / 60), eb.BinomialSample([0, 1, 2, 4, 6, 8, 10], 10), 0.49
    bell = Mixture(np.exp(-(real[0].support ** 2) / 2), real[0].support)
    decay = Mixture(np.exp(-rates[0].support), rates[0].support)
    table = [
        ("Normal, one point", 100, Mixture([1.0], [0.0]), _normal, real),
        ("Normal, two points", 500, Mixture([0.5, 0.5], [-1.0, 1.0]), _normal, real),
        ("Normal, thin tail", 200, Mixture([0.99, 0.01], [0.0, 3.0]), _normal, real),
        ("Normal, bell", 100, bell, _normal, real),
        ("Normal, per-unit se", 300, Mixture([0.9, 0.1], [0.0, 2.0]), _unequal_normal, real),
        ("Normal, selected", 1000, Mixture([0.8, 0.2], [0.0, 2.5]), _significant, real),
        ("Poisson, one point", 100, Mixture([1.0], [1.0]), _poisson, rates),
        ("Poisson, rare events", 100, Mixture([0.9, 0.1], [0.0, 0.5]), _poisson, rates),
        ("Poisson, thin tail", 300, Mixture([0.99, 0.01], [0.3, 4.0]), _poisson, rates),
        ("Poisson, decay", 200, decay, _poisson, rates),
        ("Poisson, exposures", 300, Mixture([0.8, 0.2], [0.5, 3.0]), _unequal_poisson, rates),
        ("Poisson, no zeros", 400, Mixture([0.7, 0.3], [0.5, 2.0]), _positive_poisson, rates),
        ("Binomial, two points", 100, Mixture([0.5, 0.5], [0.2, 0.7]), _binomial, shares),
        ("Binomial, thin tail", 200, Mixture([0.98, 0.02], [0.1, 0.9]), _binomial, shares),
        ("Binomial, per-unit trials", 200, Mixture([1.0], [0.3]), _unequal_binomial, shares),
    ]
    return [
        Case("hard", name, n, _simulator(prior, observe, n), priors, _questions(prior, *at), _OURS)
        for name, n, prior, observe, (priors, *at) in table
    ]


def default() -> list[Case]:
    """The default class, under priors that lie on no grid. Each threshold is a hard one for it."""
    normal, counts = (
        eb.NormalSample(np.array([-2.0, 0, 1, 2, 3, 5, 7])),
        np.array([0, 1, 2, 3, 5, 8, 10]),
    )
    poisson, binomial = eb.PoissonSample(counts), eb.BinomialSample(counts, 10)
    levels = (np.arange(2000) + 0.5) / 2000
    heavy = Mixture(1.0, 0.0, np.sqrt(3 / stats.chi2.ppf(levels, 3)))
    gamma = Mixture(1.0, stats.gamma.ppf(levels, 2))
    large = Mixture(1.0, stats.gamma.ppf(levels, 25, scale=4e4))
    wide, million = (
        eb.NormalSample(150.0 * np.arange(-3, 4)),
        eb.PoissonSample(10**5 * np.arange(7, 14)),
    )
    table = [
        ("Normal, bell", 2000, Mixture([1.0], 0.0, 1.0), _normal, normal, 0.48),
        ("Normal, every μ = 1", 2000, Mixture([1.0], 1.0), _normal, normal, 1.0),
        ("Normal, t3", 200, heavy, _normal, normal, 12.0),
        (
            "Normal, rare far mass",
            2000,
            Mixture([1 - 1e-4, 1e-4], [0.0, 12.0]),
            _normal,
            normal,
            12.0,
        ),
        ("Normal, sd 300", 2000, Mixture([1.0], 0.0, 300.0), _normal, wide, 150.5),
        (
            "Normal, winners",
            100,
            Mixture([0.9, 0.1], 0.0, [0.1, 15.0]),
            _unequal_normal,
            normal,
            0.0,
        ),
        ("Normal, selected", 2000, Mixture([0.7, 0.3], 0.0, [0.3, 3.0]), _significant, normal, 0.0),
        ("Poisson, every rate π", 500, Mixture([1.0], np.pi), _poisson, poisson, np.pi),
        ("Poisson, gamma", 500, gamma, _unequal_poisson, poisson, 1.0),
        ("Poisson, near a million", 500, large, _poisson, million, 1e6),
        ("Binomial, fair coin", 500, Mixture([1.0], 0.5), _binomial, binomial, 0.5),
    ]
    ranks = np.array([0, 0.01, 0.2, 0.5, 0.8, 0.99, 1])
    return [
        Case(
            "default",
            name,
            n,
            _simulator(prior, observe, n),
            None,
            [*_questions(prior, *at), RowQuestion(prior, ranks)],
            _OURS,
        )
        for name, n, prior, observe, *at in table
    ]


def _in_clusters(
    prior: Mixture, family: str, clusters: int, n: int, spread: float, sharing: float
) -> Callable[[Rng], Sample]:
    """Sizes are lognormal. A unit has its cluster's μ with the chance `sharing`."""

    def simulate(rng: Rng) -> Sample:
        shares = rng.lognormal(0, spread, clusters)
        label = np.append(
            np.arange(clusters), rng.choice(clusters, n - clusters, p=shares / shares.sum())
        )
        mu = np.where(rng.random(n) < sharing, prior.draw(rng, clusters)[label], prior.draw(rng, n))
        if family == "poisson":
            return eb.PoissonSample(rng.poisson(mu), clusters=label)
        se = rng.uniform(0.5, 2.0, clusters)[label] if family == "cluster se" else 1.0
        common = 0.3 if family == "shared noise" else 0.0
        noise = rng.normal(np.sqrt(common) * rng.normal(size=clusters)[label], np.sqrt(1 - common))
        return eb.NormalSample(mu + se * noise, se, clusters=label)

    return simulate


def clustered() -> list[Case]:
    """Units that share their μ or a part of their noise, and the same data with no labels."""
    grid, n = np.arange(61), 5000
    real = eb.DiscretePriors((grid - 30) / 10), eb.NormalSample(np.arange(-2.0, 5)), 0.95
    rates = eb.DiscretePriors(grid / 10), eb.PoissonSample(np.arange(7)), 1.45
    bell = Mixture(np.exp(-(real[0].support ** 2) / 2), real[0].support)
    sparse, decay = Mixture([0.9, 0.1], [0.0, 2.0]), Mixture(np.exp(-grid / 10), grid / 10)
    table = [
        ("50 equal, independent", bell, "normal", 50, 0.0, 0.0),
        ("50 equal, one μ each", bell, "normal", 50, 0.0, 1.0),
        ("50 unequal, one μ each", bell, "normal", 50, 1.0, 1.0),
        ("50 unequal, one sparse μ each", sparse, "normal", 50, 1.0, 1.0),
        ("50 unequal, shared noise", sparse, "shared noise", 50, 1.0, 0.0),
        ("50 unequal, one se each", bell, "cluster se", 50, 1.0, 0.5),
        ("50 unequal, Poisson", decay, "poisson", 50, 1.0, 1.0),
        ("20 equal, one μ each", bell, "normal", 20, 0.0, 1.0),
        ("1,000 unequal, one μ each", bell, "normal", 1000, 1.0, 1.0),
    ]
    cases = []
    for name, prior, family, clusters, spread, sharing in table:
        priors, *at = rates if family == "poisson" else real
        simulate = _in_clusters(prior, family, clusters, n, spread, sharing)
        cases.append(Case("clusters", name, n, simulate, priors, _questions(prior, *at), _DEFAULTS))
    return cases + [
        case._replace(
            name=f"{case.name}, unlabelled",
            simulate=lambda rng, case=case: case.simulate(rng).replace(clusters=None),
            methods={"AMARI": eb.AMARI()},
        )
        for case in (cases[0], cases[2])
    ]


def dependent() -> list[Case]:
    """A t₅ prior of scale 0.6 that changes with x: log se, which is uniform, or a covariate."""
    levels = (np.arange(400) + 0.5) / 400
    scales = 0.6 * np.sqrt(5 / stats.chi2.ppf(levels, 5))
    se, z = np.repeat([0.38, 0.95, 2.4], 3), np.tile([-1.5, 0.0, 2.0], 3)
    z = z * np.hypot(se, 0.6)

    def case(name: str, mean: float, scale: float, odds: float, by_covariate: bool) -> Case:
        def law(x: np.ndarray) -> tuple[np.ndarray, ...]:
            return mean * x, np.exp(scale * x), special.expit(odds * x) * (odds != 0)

        def simulate(rng: Rng) -> Sample:
            noise, x = np.exp(rng.uniform(np.log(0.3), np.log(3), (2, 5000)))
            shift, stretch, null = law(np.log(x if by_covariate else noise))
            mu = shift + stretch * 0.6 * rng.standard_t(5, 5000) * (rng.random(5000) > null)
            known = {"x": np.log(x)} if by_covariate else None
            return eb.NormalSample(rng.normal(mu, noise), noise, covariates=known)

        # With a covariate, that takes the three values and the noise is the median.
        noise = np.full(se.size, 0.95) if by_covariate else se
        at = eb.NormalSample(z, noise, covariates={"x": np.log(se)} if by_covariate else None)
        priors = [
            Mixture(np.append(null, np.full(400, 1 - null) / 400), shift, np.append(0, by * scales))
            for shift, by, null in zip(*law(np.log(se)), strict=True)
        ]
        rows = [eb.NormalSample([each], own) for each, own in zip(z, noise, strict=True)]
        truth = np.concatenate([prior.mean(row) for prior, row in zip(priors, rows, strict=True)])
        question = Question("mean", eb.PosteriorMean(at), z, truth)
        return Case("dependence", name, 5000, simulate, None, [question], {"AMARI": eb.AMARI()})

    table = [
        ("Independent", 0, 0, 0, False),
        ("Mean on se, slight", 0.06, 0, 0, False),
        ("Mean on se, strong", 0.6, 0, 0, False),
        ("Scale on se, slight", 0, 0.1, 0, False),
        ("Scale on se, strong", 0, 1, 0, False),
        ("Null share on se, slight", 0, 0, 0.3, False),
        ("Null share on se, strong", 0, 0, 2, False),
        ("Covariate with no effect", 0, 0, 0, True),
        ("Mean and scale on a covariate, slight", 0.06, 0.1, 0, True),
        ("Mean and scale on a covariate, strong", 0.6, 0.7, 0, True),
    ]
    cases = [case(*row) for row in table]
    one_prior = eb.default_priors(cases[0].simulate(np.random.default_rng(0)), independent=True)
    cases += [c._replace(name=f"{c.name}, one prior", priors=one_prior) for c in cases[:2]]
    return cases + _dependent_successes()


def _dependent_successes() -> list[Case]:
    """Log odds with a t₅ prior of scale 0.4, shifted by log trials (5 to 500) or a covariate."""
    log_odds = -1 + 0.4 * stats.t.ppf((np.arange(4000) + 0.5) / 4000, 5)
    trials = np.repeat([7, 50, 350], 3)
    x = np.log(trials / 50)

    def case(name: str, slope: float, by_covariate: bool) -> Case:
        def simulate(rng: Rng) -> Sample:
            size, known = np.rint(50 * 10 ** rng.uniform(-1, 1, (2, 5000))).astype(int)
            own = np.log((known if by_covariate else size) / 50)
            mu = special.expit(slope * own - 1 + 0.4 * rng.standard_t(5, 5000))
            covariates = {"x": own} if by_covariate else None
            return eb.BinomialSample(rng.binomial(size, mu), size, covariates=covariates)

        # A covariate takes its three values at each number of trials.
        own = np.tile(x[::3], 3) if by_covariate else x
        z = np.rint(trials * special.expit(slope * own - 1 + np.tile([-0.7, 0, 0.7], 3)))
        at = eb.BinomialSample(z, trials, covariates={"x": own} if by_covariate else None)
        truth = [
            Mixture(1.0, special.expit(slope * shift + log_odds)).mean(eb.BinomialSample([k], n))
            for k, n, shift in zip(z, trials, own, strict=True)
        ]
        question = Question("mean", eb.PosteriorMean(at), z, np.concatenate(truth))
        return Case("dependence", name, 5000, simulate, None, [question], {"AMARI": eb.AMARI()})

    table = [
        ("Binomial, none", 0, False),
        ("Odds on trials, slight", 0.015, False),
        ("Odds on trials, strong", 0.4, False),
        ("Odds on a covariate with no effect", 0, True),
        ("Odds on a covariate, slight", 0.015, True),
        ("Odds on a covariate, strong", 0.5, True),
    ]
    return [case(*row) for row in table]


def _hits(prior: Mixture, threshold: float | None, n: int) -> Callable[[Rng], Sample]:
    """The first n estimates with |z / se| past a threshold, or else Poisson counts above 0."""

    def simulate(rng: Rng) -> Sample:
        mu, noise = prior.draw(rng, 100 * n), np.exp(rng.uniform(-0.7, 0.7, 100 * n))
        if threshold is None:
            z = rng.poisson(mu * noise)
            return eb.SelectedSample(eb.PoissonSample(z[z > 0][:n], noise[z > 0][:n]), 1)
        z = rng.normal(mu, noise)
        kept = np.flatnonzero(abs(z) >= threshold * noise)[:n]
        rows = eb.NormalSample(z[kept], noise[kept])
        return eb.SelectedSample(rows, threshold, absolute=True, standardized=True)

    return simulate


def selected() -> list[Case]:
    """Units that were kept by a rule, with a noise from 0.5 to 2 that is even in its logarithm."""
    se, scales = np.array([1, 0.6, 1, 1, 1.8, 1, 1.8]), 0.25 * 2 ** (np.arange(13) / 2)
    points, rates = eb.DiscretePriors(np.arange(-6.0, 7)), eb.DiscretePriors(np.arange(1, 14) / 2)
    smooth, heavy = eb.NormalScaleMixtures(scales), Mixture([0.6, 0.3, 0.1], 0.0, [1.0, 2.0, 4.0])
    sparse = Mixture([0.8, 0.15, 0.05], [0.0, 2.0, -4.0])
    strict = eb.NormalSample(se * [-7, 5.5, 5.5, 6, 6, 8, 7], se), 5.2
    usual = eb.NormalSample(se * [-3, 2, 2, 2.5, 2, 4, 3], se), 1.2
    counts = eb.PoissonSample([1, 1, 2, 3, 2, 5, 6], se), 1.45
    table = [
        ("Heavy, past 5.45", 100, heavy, 5.45, smooth, strict),
        ("Heavy, past 5.45", 2000, heavy, 5.45, smooth, strict),
        ("Sparse, past 1.96", 2000, sparse, 1.96, points, usual),
        ("Poisson, no zeros", 2000, Mixture([0.7, 0.3], [0.5, 2.0]), None, rates, counts),
    ]
    return [
        Case(
            "selected",
            f"{name}, n = {n}",
            n,
            _hits(prior, threshold, n),
            priors,
            _questions(prior, *at),
            _DEFAULTS,
        )
        for name, n, prior, threshold, priors, at in table
    ]


def growing() -> list[Case]:
    """Poisson counts with rates uniform on (0, 2), and the posterior mean at z = 3."""
    counts, z = np.arange(30), np.array([3])
    marginal = uniform_poisson_marginal(counts, 2.0)
    mean = Question(
        "mean", eb.PosteriorMean(eb.PoissonSample(z)), z, 4 * marginal[4:5] / marginal[3]
    )
    edges = np.arange(62) / 15
    priors = eb.UniformMixtures(edges[:-1], edges[1:])
    methods = {"AMARI": eb.AMARI(), "delta method": eb.Robbins(interval="delta")}

    def simulator(n: int) -> Callable[[Rng], Sample]:
        return lambda rng: eb.PoissonSample(counts, counts=rng.multinomial(n, marginal))

    return [
        Case(
            "growing",
            f"Uniform, n = 1e{power}",
            10**power,
            simulator(10**power),
            priors,
            [mean],
            methods,
        )
        for power in range(2, 9)
    ]


def all_cases() -> list[Case]:
    parts = paper, untuned, hard, default, clustered, dependent, selected, growing
    return [case for part in parts for case in part()]
