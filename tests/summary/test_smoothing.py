"""Smooth cells against their definition, and their derivatives against differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import jaxeb as eb

RNG = np.random.default_rng(0)
Z = RNG.normal(RNG.laplace(size=3000))


def smooth(z, support):
    return eb.summarize(eb.NormalSample(z)).cells(eb.DiscretePriors(support)).smooth_or_at(None)


@pytest.mark.parametrize(("spread", "share"), [(1, 0.7), (2, 0.1), (5, 0), (300, 0)])
def test_data_and_model_are_averaged_over_the_same_ranges(spread, share):
    z, support = spread * Z, spread * np.linspace(-6, 6, 200)
    cells = smooth(z, support)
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

    def averaged(cdf, integral):
        means = np.diff(integral, axis=0) / np.diff(cuts)[:, None]
        ahead, behind = left * (means - cdf[:-1]), right * (means - cdf[1:])
        return cdf + np.pad(ahead, ((0, 1), (0, 0))) + np.pad(behind, ((1, 0), (0, 0)))

    x = cuts[:, None] - z
    units = averaged(1.0 * (x >= 0), np.maximum(x, 0)).sum(1)
    assert_allclose(np.cumsum(cells.counts)[: cuts.size], units, atol=1e-6)
    x = cuts[:, None] - support
    exact = averaged(norm.cdf(x), x * norm.cdf(x) + norm.pdf(x))
    errors = np.abs(np.cumsum(cells.probabilities[0], 0)[: cuts.size] - exact).max(1)
    assert np.all(errors <= cells.cut_errors[0, : cuts.size] + 1e-10)
    assert cells.cut_errors.max() < 3e-5

    values = RNG.normal(size=(*cells.counts.shape, 1))
    each = cells.by_sharp_cell(values)[0, places, 0]
    assert_allclose(each.sum(), cells.counts[0] @ values[0, :, 0])


def test_rounded_values_keep_sharp_cells():
    assert not smooth(np.round(Z, 1), np.linspace(-6, 6, 200)).spills.any()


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
