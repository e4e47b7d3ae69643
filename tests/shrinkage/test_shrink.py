import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxeb as eb
from benchmarks import shrinkage
from jaxeb.dependence.rows import condensed
from jaxeb.families import KnownScaleStudentSample
from jaxeb.kernels.dirichlet import dirichlet_weights
from jaxeb.shrinkage import student
from jaxeb.shrinkage.lists import running_means
from jaxeb.shrinkage.prior import default_prior

# The columns that depend on no other row.
OWN = ["posterior_mean", "posterior_sd", "credible_lower", "credible_upper", "lfsr", "lfdr"]
OWN += ["prob_beyond", "prob_above", "expected_loss"]
WEIGHTS, LOCATIONS, SCALES = np.array([[0.4, 0.3, 0.2, 0.1], [0, 0, -4, 5], [0.02, 3, 0.1, 0.3]])


@pytest.fixture(scope="module")
def prior():
    priors = eb.NormalScaleMixtures([0.0]) | eb.NormalLocationMixtures(LOCATIONS, SCALES)
    return priors.with_weights(np.append(0.5, WEIGHTS / 2))


def simulated(mu, seed=1):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.5, 1.5, mu.size)
    return eb.NormalSample(mu + se * rng.normal(size=mu.size), se)


def by_scipy(z, se, threshold):
    total = np.hypot(se, SCALES)
    logs = np.log(WEIGHTS) + stats.norm.logpdf(z, LOCATIONS, total)
    *shares, spike = special.softmax(np.append(logs, stats.norm.logpdf(z, 0, se)))
    slabs = stats.norm(LOCATIONS + (SCALES / total) ** 2 * (z - LOCATIONS), SCALES * se / total)
    mean = shares @ slabs.mean()
    sd = np.sqrt(shares @ (slabs.var() + (slabs.mean() - mean) ** 2) + spike * mean**2)
    ends = [
        optimize.brentq(lambda x, q=q: shares @ slabs.cdf(x) + spike * (x >= 0) - q, -99, 99)
        for q in (0.05, 0.95)
    ]
    lfsr = spike + min(shares @ slabs.cdf(0), shares @ slabs.sf(0))
    beyond = shares @ (slabs.sf(abs(threshold)) + slabs.cdf(-abs(threshold)))
    above = shares @ slabs.sf(threshold) + spike * (threshold < 0)
    t = (threshold - slabs.mean()) / slabs.std()
    loss = shares @ (slabs.std() * (t * special.ndtr(t) + stats.norm.pdf(t)))
    return mean, sd, *ends, lfsr, spike, beyond, above, loss + spike * max(threshold, 0)


@pytest.mark.parametrize("threshold", [1, 0, -0.5])
def test_multimodal_posteriors_match_scipy(prior, threshold):
    rng = np.random.default_rng(0)
    z, se = 5 * rng.normal(size=60), np.exp(rng.normal(size=60))
    found = eb.shrink(eb.NormalSample(z, se), prior, level=0.9, threshold=threshold).to_frame()
    expected = np.array([by_scipy(*row, threshold) for row in zip(z, se, strict=True)])
    assert_allclose(found[OWN], expected, rtol=1e-6, atol=1e-7)


def test_student_posteriors_match_a_fine_grid(prior):
    z, se = np.array([0.3, -3, 12, 883, 2, 2, np.nan]), np.array([1, 0.2, 2, 1, 0, np.inf, 1])
    df = np.array([2, 30, 5, 4, 3, 3, 3])
    found = eb.shrink(KnownScaleStudentSample(z, se, df), prior, level=0.9, threshold=1)
    table, total = found.to_frame()[OWN], 0
    mu = (np.arange(-300_000, 300_000) + 0.5) / 10_000
    slabs = stats.norm.pdf(mu[:, None], LOCATIONS, SCALES) @ WEIGHTS / 10_000
    for row in range(4):
        masses = stats.t.pdf(z[row], df[row], mu, se[row]) * slabs
        masses[300_000] += (spike := stats.t.pdf(z[row], df[row], 0, se[row]))
        total += np.log(masses.sum() / 2)
        masses, spike = masses / masses.sum(), spike / masses.sum()
        mean, below = masses @ mu, masses[mu < 0].sum()
        ends = mu[np.searchsorted(masses.cumsum(), [0.05, 0.95])]
        rates = min(below + spike, 1 - below), spike, masses[abs(mu) > 1].sum()
        expected = mean, np.sqrt(masses @ (mu - mean) ** 2), *ends, *rates
        expected += masses[mu > 1].sum(), masses @ np.maximum(1 - mu, 0)
        assert_allclose(table.iloc[row], expected, atol=1e-4)
    assert found.log_likelihood == pytest.approx(total, abs=1e-6)
    limits = eb.shrink(eb.NormalSample(z, se), prior, level=0.9, threshold=1).to_frame()
    assert_allclose(table[4:], limits[OWN][4:], atol=1e-7)


def test_student_likelihoods_match_a_fine_grid():
    rows = eb.StudentSample(np.array([0.3, -3, 40]), np.array([1, 0.2, 2]), 3)
    found = student.likelihoods(rows, LOCATIONS, SCALES, 5, student.node_count(rows, 5))
    mu = np.linspace(-9, 9, 2001)[:, None, None]
    noise = stats.t.pdf(rows.z[:, None], 3, LOCATIONS + SCALES * mu, rows.se[:, None])
    assert_allclose(found, np.average(noise, 0, stats.norm.pdf(mu.ravel())), rtol=1e-6)


def test_exact_uninformative_and_missing_rows_stay_in_place(prior):
    found = eb.shrink(eb.NormalSample([2.5, 7, np.nan, 1], [0, np.inf, 1, np.nan]), prior)
    assert list(found.to_frame().iloc[0]) == [2.5, 0, 2.5, 2.5, 0, 0, 0, 1, 0, 1, 0]
    assert_allclose([found.posterior_mean[1], found.lfdr[1]], [WEIGHTS @ LOCATIONS / 2, 0.5])
    assert found.to_frame().iloc[2:].isna().all(axis=None)


def test_lfsr_is_symmetric_and_positive_far_out():
    prior = eb.NormalScaleMixtures([0, 1, 4]).with_weights([0.5, 0.3, 0.2])
    lfsr = eb.shrink(eb.NormalSample([-12, 12, -883, 883]), prior).lfsr
    assert lfsr[0] == lfsr[1] > lfsr[2] == lfsr[3] > 0


def test_counts_match_the_conjugate_gamma():
    z, exposure = np.array([0, 3, 1]), np.array([1, 2, 1 / 365])
    prior = eb.GammaMixtures(2, [0.5, 9]).with_weights([1, 0])
    found = eb.shrink(eb.PoissonSample(z, exposure), prior, threshold=1)
    law = stats.gamma(2 + z, scale=1 / (2 + exposure))
    laws = zip(2 + z, 1 / (2 + exposure), strict=True)
    expected = [law.mean(), law.std(), *law.interval(0.95), law.sf(1), law.sf(1)]
    expected.append([stats.gamma.expect(lambda x: 1 - x, (a,), scale=s, ub=1) for a, s in laws])
    assert_allclose(found.to_frame().drop(columns="qvalue").T, expected, rtol=1e-8)
    marginal = stats.nbinom(2, 2 / (2 + exposure))
    assert found.log_likelihood == pytest.approx(marginal.logpmf(z).sum())


@pytest.mark.parametrize("events", [0, 100])
def test_rare_events_are_shrunk_to_their_rate(events):
    found = eb.shrink(eb.PoissonSample([0, 1], counts=[100_000, events]))
    assert found.posterior_mean[0] == pytest.approx(events / 100_000, rel=0.3, abs=3e-5)


def test_a_few_units_with_no_event_leave_room_for_a_rate():
    # By the rule of three, a common rate could be up to 0.1.
    assert 0.05 < eb.shrink(eb.PoissonSample(np.zeros(30))).credible_upper[0] < 0.3


@pytest.mark.parametrize("shape", [2, 10])
def test_rare_claims_with_their_own_exposures_are_shrunk_nearly_as_by_the_true_prior(shape):
    rng = np.random.default_rng(0)
    exposure, rate = rng.uniform(0.01, 1, 100_000), rng.gamma(shape, 0.15 / shape, 100_000)
    z = rng.poisson(exposure * rate)
    prior = default_prior(eb.PoissonSample(z, exposure))
    found = eb.PosteriorMean(eb.PoissonSample(z, exposure))(prior)
    oracle = (shape + z) / (shape / 0.15 + exposure)
    assert np.mean((found - rate) ** 2) < 1.1 * np.mean((oracle - rate) ** 2)


def test_insurance_claims_are_shrunk_nearly_as_by_a_fitted_gamma_prior(shared_table):
    policies = shared_table("data/insurance_aus_auto.csv").groupby(["ClaimNb", "Exposure"]).size()
    z, exposure = np.array(policies.index.tolist()).T

    def loss(logs):
        shape, rate = np.exp(logs)
        return -policies.values @ stats.nbinom.logpmf(z, shape, rate / (rate + exposure))

    shape, rate = np.exp(optimize.minimize(loss, [0, 2], method="Nelder-Mead").x)
    data = eb.PoissonSample(z, exposure, counts=policies.values)
    found = eb.shrink(data, default_prior(data, independent=True))
    ratios = (found.posterior_mean / (shape + z) * (rate + exposure))[z < 2]
    # The largest is for a claim in one day of exposure, a raw rate of 365.
    assert_allclose(np.sort(ratios)[:-1], 1, rtol=0.2)
    assert ratios.max() < 1.5
    assert found.log_likelihood >= -loss(np.log([shape, rate]))
    # The interval of `confint` for one claim in a year.
    assert 0.185 < eb.shrink(eb.PoissonSample(1), found.prior).posterior_mean < 0.236

    # Short policies have more claims for their time: the default matches each quarter's total.
    found = eb.shrink(data)
    means = eb.PosteriorMean(data)(found.prior) * exposure
    quarter = np.digitize(exposure, [0.1, 0.4, 0.7])
    totals = [np.bincount(quarter, policies.values * x) for x in (means, z)]
    assert_allclose(*totals, rtol=0.08)
    assert found.log_likelihood > 20 - loss(np.log([shape, rate]))


def test_zero_truncated_counts_are_shrunk_as_if_the_zeros_were_known():
    z, law = np.arange(1, 30), stats.nbinom(2, 1 / 2)
    data = eb.SelectedSample(eb.PoissonSample(z, counts=np.rint(1e5 * law.pmf(z))), lower=1)
    found = eb.shrink(data)
    assert_allclose(found.posterior_mean[:6], (2 + z[:6]) / 2, rtol=0.06)
    best = data.counts @ (law.logpmf(z) - law.logsf(0))
    assert best - 0.002 * data.counts.sum() < found.log_likelihood < best + 1


def test_censored_counts_get_a_default_prior():
    law = stats.nbinom(2, 1 / 2)
    counts = np.rint(1e5 * np.append(law.pmf(np.arange(8)), law.sf(7)))
    data = eb.CensoredSample.beyond(eb.PoissonSample(np.arange(9), counts=counts), at_least=8)
    assert_allclose(eb.shrink(data).posterior_mean[:5], (2 + np.arange(5)) / 2, rtol=0.06)


def test_airway_matches_ashr(shared_table):
    genes = shared_table("data/deseq2_airway.csv")
    priors = eb.NormalScaleMixtures(shared_table("reference/ashr_airway_prior.csv").sd)
    with pytest.warns(UserWarning, match="The model does not fit these data"):
        found = eb.shrink(eb.NormalSample(genes.log2FoldChange, genes.lfcSE), priors)
    assert found.log_likelihood == pytest.approx(-13891.9786, abs=1e-4)
    assert np.sum(found.lfsr < 0.05) == 2562
    ashr = shared_table("reference/ashr_airway_posterior_every40th.csv")
    ours = found.to_frame().iloc[ashr.row - 1]
    theirs = ashr[["PosteriorMean", "PosteriorSD", "lfdr", "lfsr"]]
    assert_allclose(ours[["posterior_mean", "posterior_sd", "lfdr", "lfsr"]], theirs, atol=1e-5)
    # ashr gives identical rows different s-values, by their order in the table.
    untied = ~genes.duplicated(["log2FoldChange", "lfcSE"], keep=False).to_numpy()[ashr.row - 1]
    assert_allclose(ours.svalue[untied], ashr.svalue[untied], atol=1e-4)


@pytest.mark.parametrize(
    ("null_share", "centre", "spread"), [(0.8, 0, 3), (0, 170, 2), (0.8, 4, 1)]
)
def test_the_default_prior_is_calibrated(null_share, centre, spread):
    rng = np.random.default_rng(0)
    mu = (rng.random(2000) >= null_share) * rng.normal(centre, spread, 2000)
    data = simulated(mu)
    found = eb.shrink(data)
    truth = eb.NormalScaleMixtures([0.0]) | eb.NormalLocationMixtures(centre, spread)
    oracle = eb.shrink(data, truth.with_weights([null_share, 1 - null_share]))
    risk, best = (np.mean((result.posterior_mean - mu) ** 2) for result in (found, oracle))
    assert risk < 1.05 * best
    assert np.mean((found.credible_lower <= mu) & (mu <= found.credible_upper)) > 0.93
    # Narrow slabs take a part of the spike, but not from the units that stand out.
    assert 0.8 * null_share <= found.lfdr.mean() < null_share + 0.05
    assert oracle.lfdr[found.lfdr < 0.2].mean() < 0.05
    assert oracle.lfdr[found.svalue < 0.05].mean() < 0.05


@pytest.mark.parametrize(
    "name",
    [
        "normal: N(0, 0.2²)",
        "normal: N(0, 0.7²)",
        "normal: N(1, 0.5²)",
        "normal: 90% zero, N(0, 3²)",
        "poisson: gamma(30), mean 3",
        "binomial: beta(0.7, 12)",
    ],
)
def test_credible_intervals_hold_the_effects_of_a_small_sample(name):
    # The study's bar is 0.92, less what so few runs leave to chance.
    assert shrinkage.study(shrinkage.CASES[name], 100, runs=24).coverage > 0.9


@pytest.mark.parametrize("name", ["normal: N(0, 0.3²)", "normal: t₃", "poisson: log-normal(0, 1)"])
def test_a_large_sample_does_nearly_as_well_as_the_oracle(name):
    found = shrinkage.study(shrinkage.CASES[name], 10_000, runs=2)
    assert found.coverage > 0.92
    assert found.length < 1.15
    assert found.squared_error < 1.03


@pytest.mark.parametrize("name", ["normal: 90% zero, N(0, 3²)", "normal: 80% zero, N(3, 1)"])
def test_exact_nulls_are_at_most_a_twentieth_of_the_discoveries(name):
    assert 0.03 < shrinkage.study(shrinkage.CASES[name], 1_000, runs=10).false_signs < 0.05


@pytest.mark.parametrize("n", [1, 5, 200, 5_000])
def test_units_far_apart_keep_their_own_intervals(n):
    z = 3e4 * np.random.default_rng(0).standard_t(2, n)
    found = eb.shrink(eb.NormalSample(z))
    assert_allclose(found.credible_lower, z - 1.96, rtol=0, atol=0.5 if n == 1 else 0.1)
    assert_allclose(found.credible_upper, z + 1.96, rtol=0, atol=0.5 if n == 1 else 0.1)


def test_a_wild_outlier_leaves_the_other_units_alone():
    z = np.random.default_rng(0).normal(0, 2, 300)
    plain, wild = eb.shrink(eb.NormalSample(z)), eb.shrink(eb.NormalSample(np.append(z, 1e100)))
    assert np.abs(wild.credible_upper[:-1] - plain.credible_upper).mean() < 0.1
    assert wild.posterior_mean[-1] == pytest.approx(1e100)


def test_a_saved_default_prior_gives_the_same_columns(tmp_path):
    data = simulated(np.random.default_rng(0).standard_t(2, 300))
    found = eb.shrink(data)
    eb.save(tmp_path / "prior.jaxeb", found.prior)
    again = eb.shrink(data, eb.load(tmp_path / "prior.jaxeb"))
    pd.testing.assert_frame_equal(again.to_frame(), found.to_frame(), check_exact=True)


def test_dirichlet_weights_maximise_the_penalised_likelihood():
    counts, imagined = np.array([1e6, 3, 0]), np.array([0.5, 1e-9, 0.01])
    posterior_mean = (counts + imagined) / (counts + imagined).sum()
    assert_allclose(dirichlet_weights(np.eye(3), counts, imagined), posterior_mean, rtol=1e-5)
    likelihood = np.random.default_rng(0).random((3, 3))

    def loss(logs):
        weights = special.softmax(logs)
        return -np.log(likelihood @ weights).sum() - 0.2 * np.log(weights).sum()

    best = special.softmax(optimize.minimize(loss, np.zeros(3)).x)
    assert_allclose(dirichlet_weights(likelihood, np.ones(3), np.full(3, 0.2)), best, rtol=1e-3)


def on_a_grid(mu, masses, threshold):
    """Mean, sd, 90% interval, two chances and the loss, of masses in cells around the points."""
    masses = masses / masses.sum()
    ends = np.interp([0.05, 0.95], masses.cumsum() - masses / 2, mu)
    above, loss = masses @ (mu > threshold), masses @ np.maximum(threshold - mu, 0)
    return masses @ mu, np.sqrt(masses @ (mu - masses @ mu) ** 2), *ends, above, above, loss


def test_posteriors_of_variances_match_a_fine_grid():
    # The prior has a pole at 0, and the last row lies far beyond it.
    z, df = np.array([1e-4, 0.7, 3, 2, 4e3]), np.array([3, 1, 6, 5_000, 40])
    shapes, scales, weights = np.array([[0.3, 40], [2, 0.05], [0.4, 0.6]])
    prior = eb.GammaMixtures(shapes, scales).with_weights(weights)
    found = eb.shrink(eb.ScaledChiSquaredSample(z, df), prior, level=0.9, threshold=1)
    mu, total = np.exp((np.arange(-150_000, 80_000) + 0.5) / 10_000), 0
    logs = special.logsumexp(stats.gamma.logpdf(mu[:, None], shapes, scale=scales), 1, weights)
    for row in range(5):
        joint = logs + np.log(mu / 10_000) + stats.chi2.logpdf(z[row], df[row], scale=mu / df[row])
        total += special.logsumexp(joint)
        expected = on_a_grid(mu, special.softmax(joint), 1)
        assert_allclose(
            found.to_frame().drop(columns="qvalue").iloc[row], expected, rtol=3e-4, atol=1e-9
        )
    assert found.log_likelihood == pytest.approx(total, abs=1e-5)


def test_censored_posteriors_match_exact_rows_and_a_fine_grid(prior):
    z, se = np.array([0.3, -3, 883, 2, np.nan, 2]), np.array([1, 0.01, 1, 5, 1, 1])
    data = eb.CensoredSample(eb.NormalSample(z, se), upper=np.append(z[:-1], np.inf))
    found = eb.shrink(data, prior, level=0.9, threshold=1).to_frame()[OWN]
    exact = eb.shrink(eb.NormalSample(z, se), prior, level=0.9, threshold=1).to_frame()
    assert_allclose(found[:-1], exact[OWN][:-1], atol=1e-5)
    mu = (np.arange(-300_000, 300_000) + 0.5) / 10_000
    masses = stats.norm.pdf(mu[:, None], LOCATIONS, SCALES) @ WEIGHTS / 10_000
    masses[300_000] += 1
    expected = on_a_grid(mu, masses * stats.norm.sf(2, mu), 1)
    assert_allclose(found.iloc[-1, :4], expected[:4], atol=1e-4)


def test_folded_and_selected_rows_match_the_symmetric_prior():
    z, prior = np.array([2.0, 3.5]), eb.NormalLocationMixtures(1, 2).with_weights([1])
    found = eb.shrink(eb.SelectedSample(eb.FoldedNormalSample(z), lower=2), prior)
    sides = stats.norm(np.array([[1], [-1]]), np.sqrt(5))
    means = np.average((4 * z + [[1], [-1]]) / 5, axis=0, weights=sides.pdf(z))
    assert_allclose(found.posterior_mean, means)
    total = np.log(sides.pdf(z).sum(0) / sides.sf(2).sum()).sum()
    assert found.log_likelihood == pytest.approx(total)


def laplace(z, mu, noise):
    return -jax.numpy.abs(z - mu) / noise - jax.numpy.log(2 * noise)


def test_a_custom_likelihood_need_not_be_defined_at_the_end_of_its_range():
    def exponential(z, mu, noise):
        return -z / mu - jax.numpy.log(mu)

    rng = np.random.default_rng(0)
    mu = rng.gamma(3, 1, 200)
    found = eb.shrink(
        eb.CustomSample(rng.exponential(mu), exponential, parameter_range=(0, np.inf))
    )
    assert np.mean((found.credible_lower <= mu) & (mu <= found.credible_upper)) > 0.9


@pytest.mark.parametrize("family", ["folded", "selected", "censored", "t", "variances", "custom"])
def test_every_family_gets_calibrated_intervals(family):
    rng = np.random.default_rng(0)
    mu = np.append(rng.normal(0.5, 1.5, 2_499), 300)
    z = rng.normal(mu)
    if family == "folded":
        data, mu = eb.FoldedNormalSample(np.abs(z)), mu * np.sign(z)
    elif family == "selected":
        data, mu = (
            eb.SelectedSample(eb.NormalSample(z[abs(z) > 2]), 2, absolute=True),
            mu[abs(z) > 2],
        )
    elif family == "censored":
        data = eb.CensoredSample.beyond(eb.NormalSample(z), at_most=0)
    elif family == "t":
        mu = mu[-500:]
        data = eb.StudentSample(mu + rng.standard_t(5, 500), 1.0, 5)
    elif family == "variances":
        mu = np.exp(np.minimum(mu, 20))
        data = eb.ScaledChiSquaredSample(mu * rng.chisquare(4, 2_500) / 4, 4)
    else:
        mu = mu[-500:]
        data = eb.CustomSample(rng.laplace(mu), laplace)
    found = eb.shrink(data)
    assert 0.91 < np.mean((found.credible_lower <= mu) & (mu <= found.credible_upper)) < 0.98
    assert found.posterior_mean[-1] == pytest.approx(
        data.z[-1], rel=0.7 if family == "variances" else 0.01
    )


@pytest.mark.parametrize("factor", [1e-6, 1e5])
def test_units_and_outliers_do_not_matter(factor):
    data = simulated(np.append(883, np.random.default_rng(0).normal(size=1999)))
    plain, scaled = (eb.shrink(eb.NormalSample(data.z * f, data.se * f)) for f in (1, factor))
    assert_allclose(scaled.credible_upper / factor, plain.credible_upper, atol=1e-4)
    assert_allclose(scaled.lfsr, plain.lfsr, atol=1e-4)
    assert plain.posterior_mean[0] == pytest.approx(data.z[0], abs=0.1)
    expected = data.z[1:] / (1 + data.se[1:] ** 2)
    assert np.sqrt(np.mean((plain.posterior_mean[1:] - expected) ** 2)) < 0.1


@pytest.mark.parametrize("spread", [1, 1e4])
def test_condensed_rows_keep_the_moments_and_the_extremes(spread):
    data = simulated(spread * np.random.default_rng(0).normal(size=200_000))
    rows, inflation = condensed(data, 4096)
    assert rows.shape[0] <= 4096
    tolerance = 1e-9 if inflation == 1 else 0.08
    assert rows.counts.sum() == pytest.approx(200_000, rel=tolerance)
    variance = np.mean(data.z**2 - data.se**2)
    assert np.average(rows.z**2 - rows.se**2, weights=rows.counts) == pytest.approx(
        variance, rel=tolerance
    )
    assert rows.z.max() == pytest.approx(data.z.max(), abs=0.3)


@pytest.mark.parametrize("kind", [np.asarray, jax.numpy.asarray])
def test_s_values_share_ties_and_weigh_counts(kind):
    lfsr, counts = np.array([0.3, np.nan, 0.1, 0.3, 0.5]), np.array([1, 4, 2, 1, 1])
    assert_allclose(running_means(kind(lfsr), None), [0.7 / 3, np.nan, 0.1, 0.7 / 3, 0.3])
    assert_allclose(running_means(kind(lfsr), counts), [0.2, np.nan, 0.1, 0.2, 0.26])


def test_bad_arguments_are_named(prior):
    data = eb.NormalSample(pd.Series([1.0, -2.0]))
    with pytest.raises(ValueError, match="level"):
        eb.shrink(data, prior, level=95)
    for threshold in np.nan, [0, 1]:
        with pytest.raises(ValueError, match="threshold"):
            eb.shrink(data, prior, threshold=threshold)
    with pytest.raises(ValueError, match="threshold must not be negative"):
        eb.shrink(eb.PoissonSample([1, 2]), threshold=-1)
    with pytest.raises(ValueError, match="row 1 is 1e"):
        eb.shrink(eb.NormalSample([1, 1e200]), prior)
    with pytest.raises(ValueError, match="Pass a class, or a prior"):
        jax.jit(eb.shrink)(data)
