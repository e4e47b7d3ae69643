"""Smooth cells against their definition, and their derivatives against differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2, norm

import jaxeb as eb

RNG = np.random.default_rng(0)
Z = RNG.normal(RNG.laplace(size=3000))


MU, VARIANCES = np.linspace(-6, 6, 60), np.geomspace(0.2, 5, 60)


def smooth(sample, support):
    return eb.summarize(sample).cells(eb.DiscretePriors(support)).smooth_or_at(None)


def normal_cdf(z, mu):
    return norm.cdf(z - mu)


def selected_cdf(z, mu):
    below, above = norm.cdf(np.minimum(z, -1) - mu), norm.sf(1 - mu)
    return (below + above - norm.sf(np.maximum(z, 1) - mu)) / (norm.cdf(-1 - mu) + above)


# With the least share of cuts that are wholly smooth. Two densities have a jump or a pole.
CASES = {
    "narrow": (eb.NormalSample(Z), MU, normal_cdf, 0.9),
    "wide": (eb.NormalSample(5 * Z), 5 * MU, normal_cdf, 0.3),
    "unresolved": (eb.NormalSample(300 * Z), 300 * MU, normal_cdf, 0),
    "jump": (
        eb.SelectedSample(eb.NormalSample(Z[abs(Z) > 1]), 1, absolute=True),
        MU,
        selected_cdf,
        0.8,
    ),
    "pole": (eb.ScaledChiSquaredSample(Z**2, 1), VARIANCES, lambda z, mu: chi2.cdf(z / mu, 1), 0.8),
}


@pytest.mark.parametrize("case", CASES)
def test_data_and_model_are_averaged_over_the_same_ranges(case):
    sample, support, cdf, share = CASES[case]
    z, cells = sample.z, smooth(sample, support)
    cuts = np.asarray(cells.cuts)[np.isfinite(cells.cuts)]
    places = np.searchsorted(cuts, z)
    t = (z - cuts[places - 1]) / (cuts[places % cuts.size] - cuts[places - 1])
    # Each inner cell's weight in the averages at its two cuts.
    mean_t = (np.bincount(places, t) / np.maximum(np.bincount(places), 1))[1 : cuts.size]
    left, right = (
        cells.spills[:, 0, 1 : cuts.size, None] / np.stack([1 - mean_t, mean_t])[..., None]
    )
    is_whole = np.isclose(right[:-1] + left[1:], 1, atol=1e-2)
    assert np.all(right[:-1] + left[1:] < 1 + 1e-9) and is_whole.mean() >= share

    def averaged(cdf, means):
        ahead, behind = left * (means - cdf[:-1]), right * (means - cdf[1:])
        return cdf + np.pad(ahead, ((0, 1), (0, 0))) + np.pad(behind, ((1, 0), (0, 0)))

    x, widths = cuts[:, None] - z, np.diff(cuts)[:, None]
    units = averaged(1.0 * (x >= 0), np.diff(np.maximum(x, 0), axis=0) / widths).sum(1)
    assert_allclose(np.cumsum(cells.counts)[: cuts.size], units, atol=1e-6)
    points, weights = np.polynomial.legendre.leggauss(100)
    within = cdf((cuts[:-1, None] + widths * (points + 1) / 2)[..., None], support)
    exact = averaged(cdf(cuts[:, None], support), weights @ within / 2)
    errors = np.abs(np.cumsum(cells.probabilities[0], 0)[: cuts.size] - exact).max(1)
    assert np.all(errors <= cells.cut_errors[0, : cuts.size] + 1e-10)
    assert cells.cut_errors.max() < 3e-5

    values = RNG.normal(size=(*cells.counts.shape, 1))
    each = cells.by_sharp_cell(values)[0, places, 0]
    assert_allclose(each.sum(), cells.counts[0] @ values[0, :, 0])


def test_rounded_values_keep_sharp_cells():
    assert not smooth(eb.NormalSample(np.round(Z, 1)), MU).spills.any()


def test_a_saved_summary_keeps_its_sums(tmp_path):
    summary = eb.summarize(eb.NormalSample(Z))
    eb.save(tmp_path / "summary.jaxeb", summary)
    assert_allclose(eb.load(tmp_path / "summary.jaxeb").tally.sums, summary.tally.sums, rtol=1e-15)
    assert_allclose(summary.tally.sums.sum(), Z.sum())


def test_every_set_moves_with_the_observations_as_differences_do():
    priors, weights = eb.DiscretePriors(np.linspace(0.5, 2, 8)), np.full(8, 1 / 8)
    z = RNG.choice(priors.support, 600) * RNG.chisquare(6, 600) / 6

    def misfits(z):
        cells = eb.summarize(eb.ScaledChiSquaredSample(z, 6.0)).cells(priors)
        band, ball = (each.constraint(cells, 0.05) for each in (eb.DKW(), eb.ChiSquared()))
        rows = eb.Multiscale().constraint(cells, 0.05)[0]
        pairs = (band.matrix, band.centre), (ball.probabilities, ball.observed), (rows, 0)
        return jnp.stack([jnp.sum((matrix @ weights - seen) ** 2) for matrix, seen in pairs])

    direction = z * RNG.normal(size=z.size)
    moved = jax.jit(lambda z: jax.jvp(misfits, (z,), (direction,)))
    differences = (moved(z + 1e-7 * direction)[0] - moved(z - 1e-7 * direction)[0]) / 2e-7
    assert_allclose(moved(z)[1], differences, rtol=1e-4)


def test_cuts_follow_exact_values_and_the_ends_of_censored_ranges():
    def cuts(scale):
        data = eb.CensoredSample.beyond(eb.NormalSample(scale * Z), at_least=2 * scale)
        return eb.summarize(data).cuts

    points, slopes = map(np.asarray, jax.jvp(cuts, (1.0,), (1.0,)))
    is_cut = np.isfinite(points)
    assert points[is_cut].max() == 2
    assert_allclose(slopes[is_cut], points[is_cut], atol=1e-12)


def test_smooth_cells_under_vmap_are_those_of_each_data_set():
    def counts(z):
        cells = eb.summarize(eb.NormalSample(z)).cells(eb.DiscretePriors(np.linspace(-3, 3, 9)))
        return cells.smooth_or_at(None).counts

    data = np.random.default_rng(0).normal(0, 1.5, (2, 2000))
    np.testing.assert_allclose(jax.jit(jax.vmap(counts))(data)[1], counts(data[1]), atol=1e-8)
