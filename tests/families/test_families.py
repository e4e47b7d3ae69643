"""Each further family, from simulated data to a fit and to intervals."""

import jax
import numpy as np
import pytest
from jax.scipy.stats import laplace
from scipy import optimize, stats

import jaxeb as eb

RNG = np.random.default_rng(3)
N = 20_000
PRIORS = eb.DiscretePriors(np.arange(8) / 2)
TRUTH = PRIORS.with_weights([0, 0, 0.6, 0, 0, 0, 0.4, 0])
MU = RNG.choice(PRIORS.support, N, p=TRUTH.weights)
X, COUNTS = MU + RNG.normal(size=N), RNG.poisson(MU)
BINS = np.arange(7.0)


def starred(z):
    """Values from 2 to 3 are reported only as such."""
    hidden = (z > 2) & (z < 3)
    ends = (np.where(hidden, end, z) for end in (2, 3))
    return eb.CensoredSample(eb.FoldedNormalSample(np.where(hidden, np.nan, z)), *ends)


DATA = {
    "folded": eb.FoldedNormalSample(np.abs(X)),
    "selected": eb.SelectedSample(eb.NormalSample(X[np.abs(X) > 1.5]), 1.5, absolute=True),
    "zero-truncated": eb.SelectedSample(eb.PoissonSample(COUNTS[COUNTS > 0]), lower=1),
    "selected and censored": eb.SelectedSample(starred(np.abs(X)[np.abs(X) > 1]), lower=1),
    "student": eb.StudentSample(MU + RNG.standard_t(4, N), 1, 4),
    "variance": eb.ScaledChiSquaredSample(MU * RNG.chisquare(6, N) / 6, 6),
    "custom": eb.CustomSample(MU + RNG.laplace(size=N), laplace.logpdf),
}


@pytest.mark.parametrize("family", DATA)
def test_intervals_hold_the_truth(family):
    at = eb.PoissonSample if DATA[family].discrete else eb.NormalSample
    target = eb.PosteriorMean(at([2.0, 3.0]))
    truth = target(TRUTH)
    summary = eb.summarize(DATA[family], bins=BINS)
    for method in (eb.FLocalization(eb.DKW(BINS)), eb.AMARI(eb.DKW(BINS), bins=BINS)):
        found = eb.confint(target, summary, PRIORS, method, rank=8)
        assert ((found.lower <= truth) & (truth <= found.upper)).all()
        assert (found.upper - found.lower < 0.9).all()


@pytest.mark.parametrize("family", DATA)
def test_the_default_class_covers_the_truth(family):
    support = eb.default_priors(DATA[family]).support
    assert np.abs(support[:, None] - [1, 3]).min(0).max() < 0.08


def test_the_default_class_reaches_where_selection_hides_the_units():
    assert eb.default_priors(eb.SelectedSample(eb.NormalSample([2, 3]), 1.96)).support[0] < -8
    assert eb.default_priors(eb.SelectedSample(eb.PoissonSample([100, 130]), 100)).support[0] == 0


@pytest.mark.parametrize("binned", [False, True])
def test_the_npmle_is_the_prior_before_selection(binned):
    z, rates = np.arange(1, 25), np.array([0, 0.5, 4])
    counts = 1e4 * stats.poisson.pmf(z[:, None], rates) @ [0.2, 0.6, 0.2]
    data = eb.SelectedSample(eb.PoissonSample(z, counts=counts), lower=1)
    fit = eb.npmle(data, eb.DiscretePriors(rates), binned=binned)
    np.testing.assert_allclose(fit.prior.weights, [0, 0.75, 0.25], atol=1e-6)
    assert fit.log_likelihood == pytest.approx(counts @ np.log(counts / counts.sum()), abs=1e-4)


def test_folded_data_leave_the_sign_even():
    data = eb.FoldedNormalSample(np.abs(X[:60]))
    weights = eb.npmle(data, eb.DiscretePriors([-3, -1, 1, 3])).prior.weights

    def loss(w):
        return -np.log(stats.foldnorm.pdf(data.z[:, None], [1, 3]) @ [w, 1 - w]).sum()

    best = optimize.minimize_scalar(loss, bounds=(0, 1)).x
    np.testing.assert_allclose(weights, np.array([1 - best, best, best, 1 - best]) / 2, atol=1e-4)


def test_a_selected_fit_under_transforms():
    z = X[X > 1.5][:60]

    def share(lower):
        data = eb.SelectedSample(eb.NormalSample(z), lower)
        return eb.npmle(data, eb.DiscretePriors([1, 3]), tol=1e-11).prior.weights[0]

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(share)))(np.array([1.399, 1.4, 1.401, 9]))
    np.testing.assert_allclose(slopes[1], (values[2] - values[0]) / 0.002, rtol=1e-3)
    assert slopes[1] > 0
    assert np.isnan(values[3])


def test_cells_respect_the_censoring():
    z = np.abs(X)
    cells = eb.summarize(starred(z)).cells(PRIORS)
    cuts = cells.cuts[np.isfinite(cells.cuts)]
    assert not ((cuts > 2) & (cuts < 3)).any()
    np.testing.assert_array_equal(
        cells.counts[0].cumsum()[: cuts.size], (z[:, None] <= cuts).sum(0)
    )


def test_five_or_more_is_one_cell_whatever_the_exposure():
    counts = eb.PoissonSample([3, 60, 70, 200, 300], [1, 2, 3, 4, 5])
    summary = eb.summarize(eb.CensoredSample.beyond(counts, at_least=100))
    assert not summary.layout.by_rate
    assert summary.cuts[np.isfinite(summary.cuts)].max() == 99


def test_published_z_values(shared_table):
    z = shared_table("data/published_z_osc2015.csv").z
    data = eb.SelectedSample(eb.FoldedNormalSample(z[z > 1.96]), lower=1.96)
    priors = eb.NormalScaleMixtures([4.0])
    law = stats.halfnorm(scale=np.hypot(4, 1))
    expected = (law.logpdf(data.z) - law.logsf(1.96)).sum()
    assert eb.npmle(data, priors).log_likelihood == pytest.approx(expected)


def normal(*z, se=1.0):
    return eb.NormalSample(z, se)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([eb.SelectedSample(normal(2, 3), lower) for lower in (1, 2)], "different settings"),
        (eb.SelectedSample(normal(2, 3), [1, 2]), "one lower end of the selection"),
        (eb.SelectedSample(eb.StudentSample([1, 2], 1, [3, 4]), 0), "one se, df and range"),
        (eb.CensoredSample(normal(0, 1, 2), [0, 0.5, 1.5], [1, 2, 3]), "ranges overlap"),
        ([normal(0, 1, 2), eb.CensoredSample(normal(0), upper=2)], "passes over a cut"),
        (eb.CustomSample(X, laplace.logpdf, np.exp(X)), "curvature="),
    ],
)
def test_data_that_have_no_cells_are_refused(data, message):
    with pytest.raises(ValueError, match=message):
        eb.summarize(data)
