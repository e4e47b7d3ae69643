"""Targets about sets of units, and comparisons, against sums and integrals done in SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxeb as eb

CUT = stats.norm.isf(0.025)
MU, WEIGHTS = np.array([-2, 0, 0.7, 3]), np.array([0.1, 0.5, 0.3, 0.1])
PRIOR = eb.DiscretePriors(MU).with_weights(WEIGHTS)
CLAIMS = eb.examples.bichsel()


def noisy(n):
    rng = np.random.default_rng(n)
    return eb.NormalSample(rng.normal(size=n), np.exp(0.7 * rng.normal(size=n)))


def passing(se, cut=CUT):
    """The mass of each unit and μ that is significant above 0, and below it."""
    return [WEIGHTS * stats.norm.sf(cut - sign * MU / se[:, None]) for sign in (1, -1)]


@pytest.mark.parametrize(("n", "rtol"), [(50, 1e-12), (30_000, 1e-6)])
def test_a_set_weighs_each_unit_by_its_chance_of_being_in_it(n, rtol):
    data = noisy(n)
    se, (up, down) = data.se[:, None], passing(data.se)
    shipped, both = (
        eb.Among(data, CUT * data.se),
        eb.Among(data, CUT, absolute=True, standardized=True),
    )
    law = (up + down).sum(0) / (up + down).sum()
    sizes = (
        [se * stats.truncnorm.mean(CUT - m / se[:, :1], np.inf) + m for m in (MU, -MU)]
        if n < 99
        else None
    )
    expected = {
        eb.PosteriorMean: (shipped, (up * MU).sum() / up.sum()),
        eb.FalseSignRate: (both, (up * (MU <= 0) + down * (MU >= 0)).sum() / (up + down).sum()),
        eb.ReplicationProbability: (both, ((up**2 + down**2) / WEIGHTS).sum() / (up + down).sum()),
        eb.PosteriorVariance: (both, law @ MU**2 - (law @ MU) ** 2),
        eb.LocalFalseSignRate: (shipped, (up * (MU <= 0)).sum() / up.sum()),
        lambda at: eb.PosteriorQuantile(at, 0.5): (both, MU[np.argmax(law.cumsum() >= 0.5)]),
    }
    if sizes:
        expected[eb.Exaggeration] = (
            both,
            (up * sizes[0] + down * sizes[1]).sum() / ((up - down) * MU).sum(),
        )
    for kind, (among, value) in expected.items():
        assert_allclose(kind(among)(PRIOR), value, rtol=rtol)


def test_more_axes_give_more_sets_and_unusable_rows_are_left_out():
    data = noisy(2000)
    padded = eb.NormalSample([*data.z, np.nan, 1, 1], [*data.se, 9, 0, np.inf])
    cuts = np.array([0, CUT, 4])
    found = eb.PosteriorMean(eb.Among(padded, cuts[:, None], standardized=True))(PRIOR)
    ups = [passing(data.se, cut)[0] for cut in cuts]
    assert_allclose(found, [(up * MU).sum() / up.sum() for up in ups], rtol=3e-4)


def test_a_set_of_counts_has_closed_ends_and_heeds_tabulation():
    exposure, counts = np.array([1, 0.5, 2]), np.array([5, 1, 2])
    among = eb.Among(eb.PoissonSample([0, 1, 2], exposure, counts=counts), 1, 2)
    k, p = np.array([[1], [2]]), 1 / (1 + 1.5 * exposure)
    mass = counts * stats.nbinom.pmf(k, 2, p)
    found = eb.PosteriorMean(among)(eb.GammaMixtures(2, [1.5]).with_weights([1]))
    assert_allclose(found, (mass * (2 + k) * 1.5 * p).sum() / mass.sum(), rtol=1e-7)


def test_a_threshold_has_a_derivative():
    data = noisy(50)

    def exact(cut):
        up = passing(data.se, cut)[0]
        return (up * MU).sum() / up.sum()

    slope = jax.jit(jax.grad(lambda c: eb.PosteriorMean(eb.Among(data, c * data.se))(PRIOR)))(1.0)
    assert_allclose(slope, (exact(1 + 1e-5) - exact(1 - 1e-5)) / 2e-5, rtol=1e-6)


def test_under_a_dependent_prior_each_unit_of_a_set_has_its_own():
    prior = eb.load(
        __file__.replace("targets/test_sets.py", "storage/version_2/dependent_prior.jaxeb")
    )
    units = {"se": [0.5, 2.0], "covariates": {"kind": ["a", "b"]}}
    z, weights = np.polynomial.legendre.leggauss(60)
    at = eb.NormalSample(3 + 2 * z[:, None], **units)
    mass = weights[:, None] * eb.MarginalDensity(at)(prior)
    found = eb.PosteriorMean(eb.Among(eb.NormalSample([0, 0], **units), 1, 5))(prior)
    assert_allclose(found, (mass * eb.PosteriorMean(at)(prior)).sum() / mass.sum(), rtol=1e-6)


def test_bad_sets_and_comparisons_are_refused():
    data = noisy(50)
    for cause, build in {
        "be below upper": lambda: eb.Among(data, 2, 1),
        "not NaN": lambda: eb.Among(data, np.nan),
        "shape": lambda: eb.Among(data, [1, 2]),
        "takes a sample": lambda: eb.Among(data.z, 1),
        "standardized needs": lambda: eb.Among(CLAIMS, 1, standardized=True),
        "for posterior targets": lambda: eb.MarginalDensity(eb.Among(data)),
        "of a set of units": lambda: eb.Exaggeration(data),
        "got PosteriorVariance": lambda: eb.Difference(*[eb.PosteriorVariance(data)] * 2),
    }.items():
        with pytest.raises(ValueError, match=cause):
            build()


def test_a_comparison_holds_its_range_over_the_confidence_set_and_little_more():
    """The set is a DKW band, over which SciPy finds the extremes from many starts."""
    support, cuts = np.array([0.02, 0.1, 0.2, 0.4, 0.8, 1.6, 3]), np.arange(4)
    analysis = eb.prepare(CLAIMS, eb.DiscretePriors(support), eb.FLocalization(eb.DKW(cuts)))
    n, pmf = CLAIMS.counts.sum(), stats.poisson.pmf(cuts[:, None], support)
    seen, radius = CLAIMS.counts.cumsum()[:4] / n, np.sqrt(np.log(40) / (2 * n))
    band = [
        optimize.LinearConstraint(pmf.cumsum(0), seen - radius, seen + radius),
        optimize.LinearConstraint(np.ones(7), 1, 1),
    ]
    at, base = (eb.PosteriorMean(eb.PoissonSample(z)) for z in (1, 0))
    for kind, operation in (eb.Difference, np.subtract), (eb.Relativity, np.divide):

        def value(w, sign, operation=operation):
            return sign * operation(*((pmf[[1, 0]] * support) @ w / (pmf[[1, 0]] @ w)))

        starts = np.random.default_rng(0).dirichlet(np.ones(7), 5)
        options = {"method": "SLSQP", "bounds": [(0, 1)] * 7, "constraints": band, "tol": 1e-12}
        low, high = (
            sign * min(optimize.minimize(value, w, (sign,), **options).fun for w in starts)
            for sign in (1, -1)
        )
        found = analysis.confint(kind(at, base))
        assert found.lower <= low + 1e-9 and high - 1e-9 <= found.upper
        assert found.upper - found.lower < 1.1 * (high - low)


def test_the_list_is_the_longest_that_the_band_allows_and_survives_saving(tmp_path):
    rng = np.random.default_rng(1)
    mu = rng.normal(0, 4, 3000) * (rng.random(3000) < 0.3)
    data = eb.NormalSample(mu + rng.normal(size=3000))
    eb.save(tmp_path / "a", eb.prepare(data, method=eb.FLocalization()))
    analysis = eb.load(tmp_path / "a")
    found = eb.longest_list(data, 0.05, analysis)
    assert np.array_equal(found.rows, np.argsort(-abs(data.z))[: found.rows.size])
    assert found.rows.size > 400 and np.mean(mu[found.rows] * data.z[found.rows] <= 0) < 0.05
    cuts = np.array([[found.threshold], [abs(np.delete(data.z, found.rows)).max() - 0.005]])
    upper = analysis.confint(eb.FalseSignRate(eb.Among(data, cuts, absolute=True))).upper
    assert upper[0] <= 0.05 + 1e-5 < upper[1]
    ratio = analysis.confint(eb.Exaggeration(eb.Among(data, cuts, absolute=True)))
    assert np.all((ratio.lower <= 1.01) & (ratio.estimate < ratio.upper) & (ratio.upper < 1.3))
    assert not eb.longest_list(data, 1e-300, analysis).rows.size


def test_a_list_counts_zeros_as_wrong_when_the_other_effects_shift_with_the_noise():
    rng = np.random.default_rng(0)
    se = np.exp(0.8 * rng.normal(size=16_000))
    centre = 1.3 * np.log(se)
    found = eb.longest_list(
        eb.NormalSample(rng.normal((rng.random(se.size) < 0.4) * rng.normal(centre, 2), se), se)
    )
    cut, mu = found.threshold, stats.norm.ppf((np.arange(200)[:, None] + 0.5) / 200, centre, 2)
    right, wrong = (0.4 * stats.norm.sf(cut - sign * abs(mu) / se).mean() for sign in (1, -1))
    wrong += 0.6 * 2 * stats.norm.sf(cut)
    assert 0.03 < wrong / (right + wrong) < 0.05


def test_p_values_that_pile_up_near_1_still_give_a_list():
    rng = np.random.default_rng(0)
    mu = rng.normal(0, 4, 3000) * (rng.random(3000) < 0.3)
    z = rng.normal(mu)
    found = eb.longest_list(eb.FoldedNormalSample(np.where(abs(z) < 0.5, 0.25, abs(z))))
    assert found.rows.size > 400 and np.mean((mu * z)[found.rows] <= 0) < 0.05


def test_published_results_replicate_as_z_curve_says(shared_table):
    z = shared_table("data/published_z_osc2015.csv").z
    data = eb.SelectedSample(eb.FoldedNormalSample(z[z > 1.96]), 1.96)
    plug_in = eb.prepare(data, method=eb.FLocalization()).engine.plug_in
    assert abs(eb.ReplicationProbability(eb.Among(data, 1.96))(plug_in) - 0.62) < 0.01
    # Ten of the z are tied at 10, the largest, where cells alone cannot place them.
    assert abs(plug_in.priors.support[plug_in.weights > 1e-6]).max() < 10.5
