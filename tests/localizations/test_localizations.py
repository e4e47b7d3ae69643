import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxeb as eb
from jaxeb.families import BinomialSample, NormalSample, PoissonSample
from jaxeb.kernels.sets import Band, HalfSpaces
from jaxeb.localizations import DKW, ChiSquared, DensityBand, Multiscale, default_localization
from jaxeb.priors import DiscretePriors, NormalLocationMixtures
from jaxeb.summary import summarize
from jaxeb.summary.summarize import summarize_for

MU, WEIGHTS = np.array([0.05, 0.4, 0.9]), np.array([0.6, 0.3, 0.1])
PRIORS = DiscretePriors(MU)
LOCALIZATIONS = DKW(), ChiSquared(), DensityBand(), Multiscale()
BICHSEL = np.array([103704, 14075, 1766, 255, 45, 6, 2.0])


def constraint(localization, sample, priors=PRIORS, alpha=0.05):
    return localization.constraint(summarize(sample, bins=localization.bins).cells(priors), alpha)


def load(region, weights=WEIGHTS):
    """At most 1 where the set holds these weights."""
    if isinstance(region, HalfSpaces):
        return 1 - (region.matrix @ weights).min()
    if isinstance(region, Band):
        return (jnp.abs(region.matrix @ weights - region.centre) / region.radius).max()
    p = region.probabilities @ weights
    return region.n * ((region.observed - p) ** 2 / jnp.where(p > 0, p, 1)).sum() / region.threshold


@jax.jit
def loads(summary, alpha):
    cells = summary.cells(PRIORS)
    return jnp.stack([load(each.constraint(cells, alpha)) for each in LOCALIZATIONS])


def simulate(family, rng, n):
    mu, noise = rng.choice(MU, n, p=WEIGHTS), rng.integers(1, 7, n)
    if family == "normal":
        return NormalSample(rng.normal(mu, 0.2), 0.2)
    if family == "unequal normal":
        return NormalSample(rng.normal(mu, noise / 10), noise / 10)
    if family == "precise normal":
        return NormalSample(rng.normal(mu, noise / 1000), noise / 1000)
    if family == "rare events":
        return PoissonSample(rng.poisson(mu / 20), 1 / 20)
    return BinomialSample(rng.binomial(noise + 8, mu), noise + 8)


@pytest.mark.parametrize(
    ("family", "n"),
    [
        ("normal", 25),
        ("normal", 1000),
        ("unequal normal", 1000),
        ("precise normal", 1000),
        ("rare events", 200),
        ("unequal binomial", 1000),
    ],
)
def test_each_set_holds_the_true_prior_at_its_level(family, n):
    rng, runs, alpha = np.random.default_rng(0), 300, 0.1
    results = np.array(
        [loads(summarize_for(simulate(family, rng, n), PRIORS), alpha) for _ in range(runs)]
    )
    assert np.all((results > 1).sum(0) <= stats.binom.ppf(0.995, runs, alpha))
    if n == 1000:
        assert np.all(np.quantile(results, 1 - alpha, axis=0) > 0.5)


def test_dkw_uses_the_wider_constant_only_for_unequal_noise():
    z, bins = np.arange(6.0), np.array([0.0, 2.5])
    for se, constant in (np.ones(6), 2), (1 + z, 2 * np.e):
        band = constraint(DKW(bins), NormalSample(z, se))
        np.testing.assert_allclose(band.radius, np.sqrt(np.log(constant / 0.05) / 12))
        np.testing.assert_allclose(band.centre, [1 / 6, 3 / 6])
        expected = stats.norm.cdf(bins[:, None, None], MU, se[:, None]).mean(1)
        np.testing.assert_allclose(band.matrix, expected)


def test_chi_squared_keeps_given_cells_and_merges_thin_default_ones():
    sample = PoissonSample(np.arange(7), counts=BICHSEL)
    given = constraint(ChiSquared(np.arange(8)), sample)
    np.testing.assert_allclose(given.observed * given.n, [*BICHSEL, 0, 0])
    np.testing.assert_allclose(given.threshold, stats.chi2.isf(0.05, 8))
    merged = constraint(ChiSquared(), sample)
    np.testing.assert_allclose(merged.observed * merged.n, [*BICHSEL[:4], 53, 0, 0, 0])
    np.testing.assert_allclose(merged.probabilities[4], stats.poisson.sf(3, MU), atol=1e-14)
    assert 1 <= merged.threshold / stats.chi2.isf(0.05, 4) < 1.01
    assert not np.any(merged.probabilities[5:])


def test_impossible_cells_add_no_degree_of_freedom():
    ball = constraint(ChiSquared(np.arange(6)), BinomialSample([0, 1, 3], 3))
    np.testing.assert_allclose(ball.threshold, stats.chi2.isf(0.05, 3))


def test_all_zero_counts_still_reject_a_large_rate():
    sample = PoissonSample(np.zeros(1000))
    priors = DiscretePriors([0.0, 1e-3, 0.2])
    for localization in LOCALIZATIONS:
        region = constraint(localization, sample, priors)
        assert [load(region, w) <= 1 for w in np.eye(3)] == [True, True, False]


def test_sets_widen_by_the_error_of_grouped_noise():
    """Expected counts, at an n where the error of a coarse level dwarfs the sampling error."""
    se, bins, z = np.array([[90.0], [105.0]]), np.array([-200.0, 0, 200]), [-300, -100, 100, 300]
    shares = np.diff(
        stats.norm.cdf(bins[:, None], MU, se[..., None]) @ WEIGHTS, prepend=0, append=1
    )
    first = summarize(NormalSample(np.arange(300.0)), bins=bins)
    cells = summarize(NormalSample(z, se, counts=1e12 * shares), like=first).cells(PRIORS)
    for localization in DKW(bins), ChiSquared(bins):
        assert 1e-3 < load(localization.constraint(cells, 0.05)) <= 1


def test_gradients_match_central_differences():
    rng = np.random.default_rng(1)
    z, n = rng.standard_normal(600), 600
    point = (rng.uniform(1, 3, n), rng.uniform(0.5, 2, n), MU, np.array(0.05))

    def total(counts, se, support, alpha):
        cells = summarize(NormalSample(z, se, counts=counts)).cells(DiscretePriors(support))
        return sum(jnp.log(load(each.constraint(cells, alpha))) for each in LOCALIZATIONS)

    both = jax.jit(jax.value_and_grad(total, range(4)))
    for i, gradient in enumerate(both(*point)[1]):
        step = 1e-7 * rng.standard_normal(point[i].shape)
        up, down = (both(*point[:i], point[i] + s, *point[i + 1 :])[0] for s in (step, -step))
        np.testing.assert_allclose((gradient * step).sum(), (up - down) / 2, rtol=1e-4)


def test_the_default_is_the_same_under_jit():
    for sample, kind in [
        (NormalSample([0, 1]), Multiscale),
        (PoissonSample([0, 1], [1, 2]), Multiscale),
        (PoissonSample([0, 1]), ChiSquared),
    ]:
        seen = [default_localization(summary := summarize(sample))]
        jax.jit(lambda summary, seen=seen: seen.append(default_localization(summary)))(summary)
        assert list(map(type, seen)) == [kind, kind]


@pytest.mark.parametrize("n", [12, 300, 10**8])
def test_multiscale_limits_hold_clopper_and_pearsons_and_little_more(n):
    """Two bins make two ranges from −∞ and one between them."""
    units = np.array([1, n // 3, n - 1 - n // 3])
    sample = NormalSample([-1, 0.5, 2], 1e-3, counts=units)
    rows = np.asarray(constraint(Multiscale([0, 1]), sample, DiscretePriors([-1, 0.5, 2])).matrix)
    k, tail = np.array([1, 1 + units[1], units[1]]), 0.05 / 6
    exact = np.array([stats.beta.isf(tail, k + 1, n - k), stats.beta.ppf(tail, k, n - k + 1)])
    # A row is 0 at its limit, between its values for a unit inside the range and one outside.
    inside, outside = rows.reshape(2, 3, 3)[:, range(3), [0, 0, 1]], rows[:, 2].reshape(2, 3)
    ours = np.where(inside == outside, [[1], [0]], outside / (outside - inside + 1e-300))
    excess = (ours - exact) * [[1], [-1]]
    assert np.all((excess >= 0) & (excess < 2 / n))


@pytest.mark.parametrize("spread", [1, 30])
def test_multiscale_rows_each_fail_less_often_than_their_shares_allow(spread):
    """The chance of a row's failing is a Beta tail, since its ranges lie at fixed ranks."""
    n, z = 200, spread * stats.norm.ppf((np.arange(200) + 0.5) / 200)
    cells = summarize(NormalSample(z)).cells(PRIORS)
    size = cells.counts.size
    member = np.searchsorted(np.asarray(cells.cuts), z)
    # A component for each unit, in its cell. Its mass there chooses the design.
    each = jnp.eye(size)[None, :, member] / (1 if spread > 1 else 10)
    rows = Multiscale().constraint(dataclasses.replace(cells, probabilities=each), 0.05).matrix
    # Each spacing between order statistics counts as the worse of the two units beside it.
    beside = np.pad(rows[np.ptp(rows, axis=1) > 0], ((0, 0), (1, 1)), mode="edge")
    worst = np.minimum(beside[:, :-1], beside[:, 1:])
    against, in_favour = (worst < 0).sum(1), (worst > 0).sum(1)
    limit = worst.max(1) / np.ptp(worst, axis=1)
    assert worst.shape[1] == n + 1
    total = stats.beta.sf(limit, against, in_favour).sum()
    assert 0.2 < total / (0.005 if spread > 1 else 0.045) <= 1


def test_the_default_for_very_large_counts_still_rejects_a_wrong_prior():
    rng = np.random.default_rng(3)
    exposure = np.exp(rng.uniform(7, 13, 1000))
    sample = PoissonSample(rng.poisson(exposure * rng.choice(MU, 1000, p=WEIGHTS)), exposure)
    region = constraint(default_localization(summarize(sample)), sample)
    assert load(region) <= 1 < load(region, WEIGHTS[::-1])


def test_bad_arguments_are_named():
    for message, call in {
        "bins must increase": lambda: DKW([1, 1]),
        "bins must be a vector": lambda: ChiSquared(5),
        "lower must be below upper": lambda: DensityBand(3, -3),
        "upper must be finite": lambda: DensityBand(upper=np.nan),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


LOCATIONS = np.linspace(-3, 3, 121)


@pytest.fixture(scope="module")
def prostate(shared_table):
    z = shared_table("data/prostate.csv").z.to_numpy()
    return z, summarize(NormalSample(z)).cells(NormalLocationMixtures(LOCATIONS, 0.25))


def test_density_radius_matches_a_bootstrap_of_the_raw_values(prostate):
    z, cells = prostate
    bandwidth = 1 / np.sqrt(np.log(z.size))
    x = (np.linspace(-3, 3, 101)[:, None] - z) / bandwidth
    kernel = (np.cos(x) - np.cos(1.1 * x)) / (0.1 * np.pi * x**2 * bandwidth)
    covariance = np.cov(kernel) / z.size
    errors = np.random.default_rng(0).multivariate_normal(np.zeros(101), covariance, 20_000)
    expected = np.quantile(np.abs(errors).max(1), [0.95, 0.99])
    for band in DensityBand(-3, 3), DensityBand(-3, 3, jax.random.key(1)):
        radii = [band.constraint(cells, alpha).radius[0] for alpha in (0.05, 0.01, 1e-3, 1e-6)]
        np.testing.assert_allclose(radii[:2], expected, rtol=0.06)
        assert np.all(np.diff(radii) > 1e-3)
        np.testing.assert_allclose(band.constraint(cells, 0.05).centre, kernel.mean(1), atol=2e-3)


@pytest.mark.parametrize(
    ("method", "localization", "share"),
    [("dkw", DKW(), 0.03), ("density_band", DensityBand(-3, 3), 0.08)],
)
def test_prostate_intervals_match_the_authors(method, localization, share, prostate, shared_table):
    table = shared_table("reference/authors_intervals.csv")
    rows = table[(table.method == method) & (table.target == "posterior_mean")]
    band = localization.constraint(prostate[1], 0.05)
    for row in rows[::3].itertuples():
        ends = posterior_mean_range(band, row.z)
        np.testing.assert_allclose(
            ends, [row.lower, row.upper], atol=share * (row.upper - row.lower)
        )


def posterior_mean_range(band, z):
    """By HiGHS, after the Charnes–Cooper change of variables."""
    density = stats.norm.pdf(z, LOCATIONS, np.hypot(1, 0.25))
    numerator = density * (LOCATIONS + 0.25**2 * z) / (1 + 0.25**2)
    matrix, centre, radius = map(np.asarray, band)
    cone = np.concatenate(
        [matrix - (centre + radius)[:, None], (centre - radius)[:, None] - matrix]
    )
    return [
        sign * optimize.linprog(sign * numerator, cone, 0 * cone[:, 0], [density], [1]).fun
        for sign in (1, -1)
    ]


def test_a_batch_of_traced_data_sets_gives_the_eager_sets():
    rng = np.random.default_rng(2)
    samples = [simulate("normal", rng, 25) for _ in range(2)]
    batch = jax.jit(jax.vmap(lambda z: loads(summarize(NormalSample(z, 0.2)), 0.1)))
    expected = [loads(summarize(sample), 0.1) for sample in samples]
    np.testing.assert_allclose(batch(np.stack([s.z for s in samples])), expected, rtol=1e-9)


def test_a_density_band_of_tiny_variances_rules_out_a_wrong_prior():
    variances = 1e-6 * np.random.default_rng(0).chisquare(8, 2000) / 8
    priors = eb.DiscretePriors(1e-6 * np.array([0.25, 1.0, 4.0]))
    cells = eb.summarize(eb.ScaledChiSquaredSample(variances, 8)).cells(priors)
    matrix, centre, radius = eb.DensityBand().constraint(cells, 0.01)
    holds = np.all(np.abs(matrix.T - centre) <= radius, axis=1)
    assert holds.tolist() == [False, True, False]
