"""The default class and its fit, on real tables and on data that break other grids."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxeb as eb
from jaxeb.kernels.conic.region import cone_rows
from jaxeb.kernels.sets import ChiSquaredBall
from jaxeb.localizations import default_localization
from jaxeb.mixture.defaults import default_grid
from jaxeb.mixture.misfit import describe_misfit

N = 2000
RNG = np.random.default_rng(0)
SE, NOISE = RNG.uniform(0.5, 1.5, N), RNG.normal(size=N)
Z = RNG.choice([-2.0, 0.0, 0.0, 2.5], N) + SE * NOISE
AT = np.array([-2.0, 0.0, 1.0, 3.0])

TABLES = {
    "prostate": lambda t: eb.NormalSample(t.z),
    "deseq2_airway": lambda t: eb.NormalSample(t.log2FoldChange, t.lfcSE),
    "cochrane_pairwise70_z": lambda t: eb.NormalSample(t.z.dropna()),
    "published_z_osc2015": lambda t: eb.NormalSample(t.z),
    "insurance_aus_auto": lambda t: eb.PoissonSample(t.ClaimNb, t.Exposure),
    "shakespeare": lambda t: eb.PoissonSample(t.x, counts=t["count"]),
    "surgery": lambda t: eb.BinomialSample(t.s, t.n),
}


def least_load(localization, summary, priors):
    """At most 1 if the default pilot, of level 0.998, holds a prior of the class."""
    region = jax.tree.map(np.asarray, localization.constraint(summary.cells(priors), 0.002))
    if not isinstance(region, ChiSquaredBall):
        rows = 1 - np.asarray(cone_rows(region).matrix)
        bounds = np.column_stack([rows, -np.ones(len(rows))])
        last = np.eye(priors.size + 1)[-1]
        return optimize.linprog(last, bounds, 0 * bounds[:, 0], [1 - last], [1]).fun
    seen = region.observed > 0
    matrix, observed = region.probabilities[seen], region.observed[seen]
    weights = np.full(priors.size, 1 / priors.size)
    for _ in range(2000):
        weights *= np.sqrt((observed / (matrix @ weights)) ** 2 @ matrix)
        weights /= weights.sum()
    return region.n * (observed**2 @ (1 / (matrix @ weights)) - 1) / region.threshold


def means(data, at, **options):
    fit = eb.npmle(data, **options)
    assert fit.status == eb.Status.OK
    return np.asarray(eb.PosteriorMean(at)(fit.prior))


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.filterwarnings("ignore:The data look cut")
def test_no_real_table_rejects_it_for_lack_of_range_or_resolution(name, shared_table):
    data = TABLES[name](shared_table(f"data/{name}.csv"))
    summary, priors = eb.summarize(data), eb.default_priors(data, independent=True)
    load = least_load(default_localization(summary), summary, priors)
    if name != "deseq2_airway":
        assert load <= 1
    else:
        # Its genes of very low count break the model itself: no grid fits them better.
        finer = eb.DiscretePriors(np.sinh(np.linspace(-4, 4, 512)) / 2)
        assert least_load(default_localization(summary), summary, finer) > 0.99 * load


def test_a_wild_z_keeps_its_value_and_leaves_the_rest_alone():
    at = eb.NormalSample([*AT, 883])
    plain, wild = (eb.NormalSample(np.append(Z[1:], last), SE) for last in (Z[0], 883))
    found = means(wild, at)
    assert_allclose(found[:-1], means(plain, at)[:-1], atol=0.03)
    assert_allclose(found[-1], 883, atol=0.7)
    assert np.sum(abs(default_grid(wild)) > 12) < 12


def test_one_claim_in_one_day_leaves_the_other_rates_alone():
    rng = np.random.default_rng(1)
    exposure = rng.integers(30, 366, 20_000) / 365
    claims = rng.poisson(exposure * rng.gamma(2, 0.1, exposure.size))
    wild = eb.PoissonSample(np.append(claims, 1), np.append(exposure, 1 / 365))
    at = eb.PoissonSample([0, 1, 2])
    assert_allclose(means(wild, at), means(eb.PoissonSample(claims, exposure), at), rtol=0.02)
    assert np.sum(default_grid(wild) < 1) >= 20


@pytest.mark.parametrize("factor", [1e-6, 1e5])
@pytest.mark.parametrize("binned", [False, True])
def test_rescaling_multiplies_the_answer(factor, binned):
    scaled = eb.NormalSample(factor * Z, factor * SE), eb.NormalSample(factor * AT, factor)
    plain = means(eb.NormalSample(Z, SE), eb.NormalSample(AT), binned=binned)
    assert_allclose(means(*scaled, binned=binned) / factor, plain, atol=1e-6)


@pytest.mark.parametrize(
    ("data", "mean", "within"),
    [
        (eb.NormalSample(3.0), 3, 0.04),
        (eb.NormalSample(np.full(50, -40.0), 2), -40, 0.08),
        (eb.PoissonSample(np.zeros(50)), 0, 1e-9),
        (eb.PoissonSample(7, 2), 3.5, 0.06),
        (eb.BinomialSample(np.full(50, 4), 4), 1, 1e-9),
    ],
)
def test_one_distinct_value_is_its_own_estimate(data, mean, within):
    assert_allclose(means(data, data), mean, atol=within)


def test_a_class_of_one_component_is_the_fit():
    fit = eb.npmle(eb.NormalSample(Z, SE), eb.NormalScaleMixtures([2.0]))
    assert fit.status == eb.Status.OK and fit.prior.weights == 1
    assert_allclose(fit.log_likelihood, stats.norm.logpdf(Z, 0, np.hypot(SE, 2)).sum())


def test_data_spread_over_thousands_of_standard_errors_are_not_snapped_to_a_grid():
    mu = 7 + 3000 * np.random.default_rng(2).normal(size=N) * (np.arange(N) % 2)
    data = eb.NormalSample(mu + NOISE)
    errors = means(data, data) - mu
    assert np.mean(errors[1::2] ** 2) < 1.3 and np.mean(errors[::2] ** 2) < 0.05
    summary = eb.summarize(data)
    assert least_load(eb.ChiSquared(), summary, eb.default_priors(data)) <= 1


@pytest.mark.parametrize(("streamed", "within"), [(False, 0.7), (True, 4)])
def test_outliers_survive_the_binning_of_large_sorted_data(streamed, within):
    z = np.sort(np.append(np.random.default_rng(3).normal(0, 2**0.5, 500_000), [-40, 100, 883]))
    data = eb.NormalSample(z)
    found = means(iter([data]) if streamed else data, eb.NormalSample([-40, 100, 883, 2]))
    assert_allclose(found[:3], [-40, 100, 883], atol=within)
    assert_allclose(found[3], 1, atol=0.03)


@pytest.mark.filterwarnings("ignore:The data look cut")
def test_misfit_names_repeated_values_and_missing_counts(shared_table):
    trials = TABLES["cochrane_pairwise70_z"](shared_table("data/cochrane_pairwise70_z.csv"))
    message = describe_misfit(eb.summarize(trials), eb.default_priors(trials))
    assert message.startswith("222 observations are exactly 0,")
    words = TABLES["shakespeare"](shared_table("data/shakespeare.csv"))
    message = describe_misfit(eb.summarize(words), eb.default_priors(words))
    assert "to be 0, and the data have 0. The class holds all priors" in message


def test_misfit_names_a_range_and_the_noise_that_it_is_confined_to():
    priors = eb.DiscretePriors(np.linspace(-1, 1, 128))
    z = np.where(np.arange(N) < 100, 20 + NOISE, NOISE)
    message = describe_misfit(eb.summarize(eb.NormalSample(z)), priors)
    edge, seen = re.search(r"fewer than 1 .* above (.*), and the data have (\d+)", message).groups()
    assert int(seen) == np.sum(z > float(edge)) > 90
    z = np.where(SE > 1.3, 0.02, 1) * SE * NOISE
    message = describe_misfit(eb.summarize(eb.NormalSample(z, SE)), priors)
    assert "with se from 1.2" in message and "to be between -0.0" in message


def test_sizes_past_the_limits_are_refused():
    data, huge = eb.NormalSample(Z), eb.DiscretePriors(np.arange(5001))
    many = eb.NormalSample(np.broadcast_to(2.0, 10**6))
    for message, call in [
        ("at most 5,000 components", lambda: eb.npmle(data, huge)),
        ("at most 5,000 components", lambda: eb.summarize(data).cells(huge)),
        ("at most 10,000 cut points", lambda: eb.DKW(np.arange(10_001))),
        (
            "binned=False allows",
            jax.jit(lambda: eb.npmle(many, eb.DiscretePriors(Z), binned=False)),
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
