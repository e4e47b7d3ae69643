"""Every family with every kind of component, against SciPy's adaptive quadrature."""

import functools
import warnings

import jax
import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from jaxeb.families import (
    BinomialSample,
    NormalSample,
    PoissonSample,
    ScaledChiSquaredSample,
    StudentSample,
)
from jaxeb.models import log_marginal, marginal_cdf
from jaxeb.models.marginal import pair
from jaxeb.priors import (
    BetaMixtures,
    DiscretePriors,
    GammaMixtures,
    NormalLocationMixtures,
    NormalScaleMixtures,
    UniformMixtures,
)

xlogy, xlog1py, gammaln = special.xlogy, special.xlog1py, special.gammaln

# The sample, its log density and its distribution function.
FAMILIES = {
    "normal": (
        NormalSample([-1.5, 0.3, 0.4, 40, 883], [1, 2, 0.004, 1, 1]),
        lambda z, se, mu: -0.5 * ((z - mu) / se) ** 2 - np.log(se * np.sqrt(2 * np.pi)),
        lambda z, se, mu: special.ndtr((z - mu) / se),
    ),
    "poisson": (
        PoissonSample([0, 1, 4, 40, 120_000], [1, 0.01, 6, 1, 3e5]),
        lambda z, e, mu: xlogy(z, e * mu) - e * mu - gammaln(z + 1),
        lambda z, e, mu: special.pdtr(z, e * mu),
    ),
    "binomial": (
        BinomialSample([0, 1, 7, 40, 120_000], [9, 2, 20, 40, 300_000]),
        lambda z, n, mu: (
            xlogy(z, mu) + xlog1py(n - z, -mu) - np.log(n + 1) - special.betaln(z + 1, n - z + 1)
        ),
        lambda z, n, mu: special.bdtr(z, int(n), mu),
    ),
    # At z = 14 the posterior under N(0, 3²) has a peak near each of the two centres.
    "student": (
        StudentSample([-1.5, 0.3, 0.4, 14, 883], [1, 2, 0.004, 0.1, 1], 3),
        lambda z, se, mu: np.log(
            2 / (np.pi * np.sqrt(3) * se) / (1 + ((z - mu) / se) ** 2 / 3) ** 2
        ),
        lambda z, se, mu: special.stdtr(3, (z - mu) / se),
    ),
    "variance": (
        ScaledChiSquaredSample([0.001, 0.3, 0.4, 2, 30], [1, 2.5, 5000, 10, 4]),
        lambda z, df, mu: gamma(df / 2, 2 * mu / df)[0](z) if mu > 0 else -np.inf,
        lambda z, df, mu: special.chdtr(df, df * z / mu) if mu > 0 else 1.0,
    ),
}


def flat(lower, upper):
    return (lambda x: -np.log(upper - lower) + 0 * x, lower, upper) if lower < upper else lower


def normal(mean, sd):
    return (lambda x: -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi)), -99, 2000)


def gamma(a, scale):
    return (lambda x: xlogy(a - 1, x / scale) - x / scale - gammaln(a) - np.log(scale), 0, 2000)


def beta(a, b):
    return (lambda x: xlogy(a - 1, x) + xlog1py(b - 1, -x) - special.betaln(a, b), 0, 1)


ENDS = [0, 0.1, 0.4, 0.3, 0], [1, 0.45, 0.4, 0.3 + 1e-7, 0]
GAMMAS = [0.2, 2, 900], [3, 0.05, 0.0005]
BETAS = [0.3, 2, 800], [4, 1, 1100]
# The class, and each component as an atom or as a log density with its ends.
CLASSES = {
    "point": (DiscretePriors([0, 0.4, 1]), [0, 0.4, 1]),
    "uniform": (UniformMixtures(*ENDS), list(map(flat, *ENDS))),
    "gamma": (GammaMixtures(*GAMMAS), list(map(gamma, *GAMMAS))),
    "beta": (BetaMixtures(*BETAS), list(map(beta, *BETAS))),
    "location": (NormalLocationMixtures([-2, 1], 0.5), [normal(-2, 0.5), normal(1, 0.5)]),
    "scale": (NormalScaleMixtures([0, 3]), [0, normal(0, 3)]),
}
PAIRS = [
    *(("normal", kind) for kind in CLASSES),
    *(("poisson", kind) for kind in ["point", "uniform", "gamma", "beta"]),
    *(("binomial", kind) for kind in ["point", "uniform", "beta"]),
    *(("student", kind) for kind in ["point", "scale"]),
    *(("variance", kind) for kind in ["point", "gamma"]),
]
CUT = 0.4


def integral(f, lower, upper, centres):
    offsets = np.outer([-1, 1], 10.0 ** np.arange(-5, 3)).ravel()
    points = np.add.outer([CUT, *centres], [0, *offsets]).ravel()
    points = np.unique(points[(lower + 1e-9 < points) & (points < upper - 1e-9)].round(12))
    with warnings.catch_warnings(action="ignore", category=integrate.IntegrationWarning):
        return integrate.quad(f, lower, upper, points=points, epsabs=0, epsrel=1e-9, limit=300)[0]


def oracle(log_density, cdf, component):
    """The log marginal and its cdf, and the posterior mean, variance and P(μ ≥ CUT)."""
    if np.isscalar(component):
        return log_density(component), cdf(component), component, 0, component >= CUT
    log_prior, lower, upper = component

    def log_joint(mu):
        return log_prior(mu) + log_density(mu)

    bounds = (lower + 1e-3 * (lower == 0), upper)
    mode = optimize.minimize_scalar(lambda x: -log_joint(x), bounds=bounds, options={"xatol": 1e-9})

    def mass(h):
        return integral(lambda x: h(x) * np.exp(log_joint(x) + mode.fun), lower, upper, [mode.x])

    total = mass(lambda x: 1)
    mean = mass(lambda x: x) / total
    return (
        np.log(total) - mode.fun,
        integral(lambda x: np.exp(log_prior(x)) * cdf(x), lower, upper, [mode.x]),
        mean,
        mass(lambda x: (x - mean) ** 2) / total,
        mass(lambda x: x >= CUT) / total,
    )


# Compiling takes most of these tests' time.
@functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
def everything(sample, priors):
    posterior = pair(sample, priors).posterior()
    above = jax.numpy.exp(posterior.log_probability(CUT, np.inf))
    marginals = log_marginal(sample, priors), marginal_cdf(sample, priors)
    return *marginals, posterior.mean(), posterior.variance(), above


@pytest.mark.parametrize(("family", "kind"), PAIRS)
def test_pair_matches_quadrature(family, kind):
    (sample, log_density, cdf), (priors, components) = FAMILIES[family], CLASSES[kind]
    expected = np.array(
        [
            [
                oracle(lambda x, u=unit: log_density(*u, x), lambda x, u=unit: cdf(*u, x), each)
                for each in components
            ]
            for unit in zip(sample.z, sample.noise, strict=True)
        ]
    ).transpose(2, 0, 1)
    actual = np.array(np.broadcast_arrays(*everything(sample, priors)))
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-12, atol=1e-7)
    np.testing.assert_allclose(actual[1], expected[1], atol=1e-8)
    possible = expected[0] > -np.inf
    np.testing.assert_allclose(actual[2:, possible], expected[2:, possible], rtol=1e-6, atol=1e-12)
    assert np.isfinite(actual[2:]).all()


@pytest.mark.parametrize("family", ["normal", "poisson", "binomial", "student"])
def test_cdf_at_any_real_or_infinite_z(family):
    z = np.array([-np.inf, -1e200, -0.5, 0, 2.7, 20, 1e200, np.inf])
    sample = FAMILIES[family][0].replace(z=z, noise=20)
    law = {
        "normal": stats.norm(0.4, 20),
        "poisson": stats.poisson(8),
        "student": stats.t(3, 0.4, 20),
        "binomial": stats.binom(20, 0.4),
    }
    actual = marginal_cdf(sample, CLASSES["point"][0])[:, 1]
    np.testing.assert_allclose(actual, law[family].cdf(z), rtol=1e-12, atol=1e-290)


def test_many_rows_go_in_blocks():
    z, exposure, rates = np.arange(101), np.linspace(0.5, 3, 7)[:, None], np.linspace(0, 30, 128)
    actual = marginal_cdf(PoissonSample(z, exposure), DiscretePriors(rates))
    expected = special.pdtr(z[:, None], exposure[..., None] * rates)
    np.testing.assert_allclose(actual, expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("sample", "priors", "message"),
    [
        (PoissonSample(1), NormalScaleMixtures([1]), "NormalScaleMixtures.*PoissonSample.*rate"),
        (PoissonSample(1), DiscretePriors([1, -2]), r"\[0, inf\].*row 1 is -2"),
        (BinomialSample(1, 2), GammaMixtures(2, [1]), r"GammaMixtures.*\[0, 1\]"),
        (BinomialSample(1, 2), UniformMixtures(0, [1, 1.5]), "success probability.*row 1 is 1.5"),
    ],
)
def test_senseless_pairs_are_refused(sample, priors, message):
    for function in (log_marginal, marginal_cdf):
        with pytest.raises(ValueError, match=message):
            function(sample, priors)


def test_a_traced_grid_out_of_range_gives_nan():
    assert np.isnan(jax.jit(log_marginal)(PoissonSample(0), DiscretePriors([1, -2]))).all()
