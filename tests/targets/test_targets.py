"""Targets against sums over a fine grid of μ, and against published figures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxeb as eb

norm = stats.norm
CRITICAL = norm.isf(0.025)
Z, SE = np.array([-2.5, 0.3, 4.0]), np.array([1.0, 0.5, 2.0])
AT = eb.NormalSample(Z, SE)

# Atoms at 0 and ±1, and a density that is not symmetric.
PRIORS = eb.SymmetricPriors(eb.DiscretePriors([0, 1])) | eb.NormalLocationMixtures([-1, 2], 0.7)
PRIOR = PRIORS.with_weights([0.3, 0.2, 0.1, 0.4])

# The same prior as midpoints of cells, on whose edges every jump of the targets below lies.
STEP = 1e-4
CELLS = (np.arange(-120_000, 120_000) + 0.5) * STEP
DENSITY = 0.1 * norm.pdf(CELLS, -1, 0.7) + 0.4 * norm.pdf(CELLS, 2, 0.7)
MU = np.append([0, 1, -1], CELLS)
MASS = np.append([0.3, 0.1, 0.1], DENSITY * STEP)
JOINT = MASS * norm.pdf(Z[:, None], MU, SE[:, None])
POSTERIOR = JOINT / JOINT.sum(1, keepdims=True)


def given_z(values):
    return (POSTERIOR * values).sum(1)


def power(se):
    return norm.cdf(MU / se - CRITICAL) + norm.cdf(-MU / se - CRITICAL)


SIGN = np.sign(Z)[:, None]
COVERED = norm.cdf(Z[:, None] + 3 * CRITICAL, MU, 3) - norm.cdf(Z[:, None] - 3 * CRITICAL, MU, 3)
RATIOS = {
    "mean": (eb.PosteriorMean(AT), given_z(MU)),
    "probability": (eb.PosteriorProbability(AT, 0, 1), given_z((MU >= 0) & (MU <= 1))),
    "moment": (eb.PosteriorMoment(AT, 3), given_z(MU**3)),
    "expectation": (
        eb.PosteriorExpectation(AT, lambda mu: jnp.where(mu > 0.5, mu, 0.0)),
        given_z(MU * (MU > 0.5)),
    ),
    "lfdr": (eb.LocalFalseDiscoveryRate(AT), given_z(MU == 0)),
    "sign": (eb.SignAgreementProbability(AT), given_z(SIGN * MU > 0)),
    "replication": (
        eb.ReplicationProbability(AT),
        given_z(norm.cdf(SIGN * MU / SE[:, None] - CRITICAL)),
    ),
    "coverage": (eb.FutureCoverageProbability(AT, se=3), given_z(COVERED)),
    "posterior power": (eb.PosteriorPower(AT), given_z(power(SE[:, None]))),
    "marginal": (eb.MarginalDensity(AT), JOINT.sum(1)),
    "prior probability": (eb.PriorProbability([0, 1]), [MASS @ (MU >= 0), MASS @ (MU >= 1)]),
    "mean power": (eb.MeanPower(se=2), MASS @ power(2)),
}


@pytest.mark.parametrize("name", RATIOS)
def test_ratio_target(name):
    target, expected = RATIOS[name]
    values, log_weights = map(np.asarray, target.ratio(PRIORS))
    weights = PRIOR.weights * np.exp(log_weights)
    np.testing.assert_allclose((weights * values).sum(-1) / weights.sum(-1), expected, atol=1e-7)


def test_share_of_studies_by_power():
    lower, upper = np.array([0, 0.8, 0.1, 0, 0.05]), np.array([1, 1, 0.5, 0.04, 0.2])
    inside = (lower[:, None] - 1e-12 <= power(1)) & (power(1) <= upper[:, None] + 1e-12)
    np.testing.assert_allclose(eb.PowerShare(lower, upper)(PRIOR), inside @ MASS, atol=2e-5)


def test_targets_that_are_not_ratios():
    np.testing.assert_allclose(eb.PosteriorVariance(AT)(PRIOR), given_z(MU**2) - given_z(MU) ** 2)
    lfsr = np.minimum(given_z(MU >= 0), given_z(MU <= 0))
    np.testing.assert_allclose(eb.LocalFalseSignRate(AT)(PRIOR), lfsr, rtol=1e-7)
    order = np.argsort(MU)
    median = MU[order][(POSTERIOR[:, order].cumsum(1) < 0.5).sum(1)]
    actual = eb.PosteriorQuantile(AT, 0.5)(PRIOR)
    np.testing.assert_allclose(actual, median, atol=STEP)
    assert actual[1] == median[1] == 0


def test_quantiles_and_their_derivatives_under_a_conjugate_prior():
    z, q = np.array([[0], [3], [4000]]), np.array([1e-6, 0.025, 0.5, 0.999])
    prior = eb.GammaMixtures(2, [3]).with_weights([1])

    def quantile(q):
        return eb.PosteriorQuantile(eb.PoissonSample(z), q)(prior)

    actual, slope = jax.jit(lambda q: jax.jvp(quantile, (q,), (jnp.ones(4),)))(q)
    law = stats.gamma(2 + z, scale=0.75)
    np.testing.assert_allclose(actual, law.ppf(q), rtol=1e-7)
    np.testing.assert_allclose(slope, 1 / law.pdf(law.ppf(q)), rtol=1e-6)


def test_a_quantile_on_a_flat_part_is_its_least_point():
    prior = eb.DiscretePriors([-1, 1]).with_weights([1, 1])
    assert eb.PosteriorQuantile(eb.NormalSample(0), [0.5, 0.51])(prior).tolist() == [-1, 1]


def test_the_published_prior_for_clinical_trials():
    prior = eb.NormalScaleMixtures([0.61, 1.42, 2.16, 5.64]).with_weights([0.32, 0.31, 0.30, 0.07])
    at = eb.NormalSample([-1.81, -12, 12])
    assert eb.PosteriorMean(at)(prior)[0] == pytest.approx(-1.12, abs=0.005)
    lfsr = np.asarray(eb.LocalFalseSignRate(at)(prior))
    assert lfsr[0] == pytest.approx(0.091, abs=0.0005)
    assert lfsr[1] == pytest.approx(lfsr[2], rel=1e-12, abs=0)
    assert 0 < lfsr[1] < 1e-20


def test_a_folded_point_measures_mu_in_the_direction_of_the_estimate():
    z, se = np.abs(Z)[:, None], SE[:, None]
    up, down = MASS * norm.pdf(z, MU, se), MASS * norm.pdf(-z, MU, se)
    at = eb.FoldedNormalSample(np.abs(Z), SE)
    total = (up + down).sum(1)
    np.testing.assert_allclose(eb.PosteriorMean(at)(PRIOR), (up - down) @ MU / total)
    np.testing.assert_allclose(eb.MarginalDensity(at)(PRIOR), total)


def test_densities_of_a_symmetric_class_do_not_spike_at_zero():
    halves = eb.UniformMixtures(0, 2) | eb.GammaMixtures(1, 0.5)
    prior = eb.SymmetricPriors(halves).with_weights([0.6, 0.4])
    mu = np.array([-3, -1, 0, 1.5])
    expected = 0.6 * stats.uniform.pdf(mu, -2, 4) + 0.4 * stats.laplace.pdf(mu, scale=0.5)
    np.testing.assert_allclose(eb.PriorDensity(mu)(prior), expected)


def test_location_scale_mixtures():
    prior = eb.NormalLocationScaleMixtures([-1, 2], [0.5, 1, 3]).with_weights([0, 1, 0, 0, 0, 3])

    def density(mu):
        return (norm.pdf(mu, -1, 1) + 3 * norm.pdf(mu, 2, 3)) / 4

    marginal = (norm.pdf(Z, -1, np.hypot(1, SE)) + 3 * norm.pdf(Z, 2, np.hypot(3, SE))) / 4
    expected = density(0.4) * norm.pdf(Z, 0.4, SE) / marginal
    np.testing.assert_allclose(eb.PosteriorDensity(AT, 0.4)(prior), expected)


def test_components_of_no_weight_are_left_out_of_a_large_evaluation():
    priors = eb.DiscretePriors(np.linspace(-3, 3, 301)) | eb.NormalScaleMixtures(np.arange(9.0))
    weights = np.zeros(310)
    weights[[40, 150, 303]] = 0.2, 0.5, 0.3
    z = np.linspace(-6, 6, 20_001)
    parts = np.array([0.2 * norm.pdf(z + 2.2), 0.5 * norm.pdf(z), 0.3 * norm.pdf(z, 0, 5**0.5)])
    expected = (-2.2 * parts[0] + 0.8 * z * parts[2]) / parts.sum(0)
    prior = priors.with_weights(weights)
    np.testing.assert_allclose(eb.PosteriorMean(eb.NormalSample(z))(prior), expected, atol=1e-12)
    assert prior.thinned().priors.size <= 8


def test_the_derivative_of_a_power_share():
    def effect(wanted):
        return optimize.brentq(
            lambda x: norm.cdf(x - CRITICAL) + norm.cdf(-x - CRITICAL) - wanted, 0, 9
        )

    prior = eb.NormalScaleMixtures([2]).with_weights([1])
    expected = (norm.sf(effect(0.8001) / 2) - norm.sf(effect(0.7999) / 2)) / 1e-4
    actual = jax.jit(jax.grad(lambda lower: eb.PowerShare(lower)(prior)))(0.8)
    assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: eb.PriorDensity(0)(PRIOR), "needs priors with a density"),
        (lambda: eb.PosteriorMean(AT)(PRIORS), "takes one prior"),
        (lambda: eb.PosteriorMean(2.0), "at must be a sample"),
        (lambda: eb.PosteriorQuantile(AT, 1), "q must lie strictly between"),
        (lambda: eb.PosteriorProbability(AT, 1, 0), "lower must not exceed upper"),
        (lambda: eb.ReplicationProbability(eb.PoissonSample(1)), "is for a NormalSample"),
        (lambda: eb.PowerShare(80), "lower must be a power"),
        (lambda: eb.SelectionProbability(AT), "must be a SelectedSample"),
        (lambda: eb.PosteriorMean(eb.PoissonSample(1))(PRIOR), "UnionPriors cannot describe"),
        (lambda: eb.SymmetricPriors([0, 1]), "priors must be a prior class"),
        (lambda: PRIORS.with_weights([1, 1]), "each of the 4 components"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
