"""Units that depend on each other within clusters."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxeb as eb
from jaxeb.cli.source import Source
from jaxeb.families.variances import fit_variances
from jaxeb.kernels.clusters import quadratic_quantile, student_factor
from jaxeb.methods.regions import localize
from jaxeb.methods.splitting import halves

RATES, WEIGHTS = eb.DiscretePriors([0.3, 1.0, 3.0]), np.array([0.4, 0.4, 0.2])
BINS = np.arange(7)


def counts_in_clusters(seed, sizes):
    """Simulated Poisson counts, with one rate for each cluster."""
    rng, label = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    rates = rng.choice(RATES.support, len(sizes), p=WEIGHTS)
    return eb.PoissonSample(rng.poisson(rates[label]), clusters=label)


def jackknife(values, labels):
    return np.sum([(values[labels != g].mean() - values.mean()) ** 2 for g in np.unique(labels)])


def holds(region):
    region = jax.tree.map(np.asarray, region)
    if hasattr(region, "radius"):
        return np.all(abs(region.matrix @ WEIGHTS - region.centre) <= region.radius)
    p = region.probabilities @ WEIGHTS
    return region.n * np.sum((region.observed - p) ** 2 / (p + 1e-300)) <= region.threshold


def test_each_set_covers_with_fifty_unequal_clusters_and_only_with_their_labels():
    sizes, sets = (
        np.geomspace(5, 300, 50).astype(int),
        (eb.DensityBand(), eb.ChiSquared(), eb.DKW()),
    )
    held = []
    for seed in range(60):
        cells = eb.summarize(counts_in_clusters(seed, sizes), bins=BINS).cells(RATES)
        held.append([holds(each.constraint(cells, 0.05)) for each in sets])
        error = np.cumsum(cells.counts[0] / cells.n - cells.probabilities[0] @ WEIGHTS)
        held[-1].append(abs(error).max() < np.sqrt(np.log(40) / 2 / sizes.sum()))
    *robust, independent = np.mean(held, axis=0)
    assert min(robust) >= 0.9 and independent < 0.5


def test_amari_has_the_jackknifes_error_with_students_quantile():
    data = counts_in_clusters(0, [400] * 50)
    analysis = eb.prepare(data, RATES, eb.AMARI(bins=BINS))
    readings, basis = analysis.engine.folds[0].readings, np.asarray(analysis.engine.basis)
    influence = np.ones(basis.shape[-1])
    q = (basis[0] @ influence)[np.searchsorted(analysis.engine.cuts, data.z)]
    expected = np.sqrt(jackknife(q, data.clusters)) * stats.t.isf(0.025, 49) / 1.96
    # Two spare units, each a design effect strong, add a little.
    assert expected <= readings.se(influence) < 1.1 * expected
    assert readings.se(influence) > 5 * q.std() / np.sqrt(q.size)
    assert analysis.summary.describe_clusters().endswith("within 50 clusters")


def test_robbins_has_the_jackknifes_error():
    data = counts_in_clusters(1, [100] * 100)
    found = eb.confint(eb.PosteriorMean(eb.PoissonSample(0)), data, RATES, eb.Robbins("delta"))
    ones, zeros = data.z == 1, data.z == 0
    influence = (ones - ones.sum() / zeros.sum() * zeros) / zeros.mean()
    reach = stats.t.isf(0.025, 99) * np.sqrt(jackknife(influence, data.clusters))
    assert_allclose(found.upper - found.lower, 2 * reach, rtol=0.01)


def test_the_share_of_significant_trials_is_as_uncertain_as_resampling_reviews_says(shared_table):
    table = shared_table("data/cochrane_pairwise70_z.csv").dropna(subset="z")
    is_significant = table.z.abs() > 1.96
    data = eb.BinomialSample(is_significant, 1, clusters=table.review)
    clusters = eb.summarize(data).cells(eb.DiscretePriors([0.5])).at([0]).clusters
    se = np.sqrt(clusters.variances(np.array([[[0.0], [1.0]]]), 0.05)[0])
    reviews = is_significant.groupby(table.review).agg(["sum", "size"]).to_numpy()
    hits, trials = np.random.default_rng(0).choice(reviews, (2000, len(reviews))).sum(1).T
    assert_allclose(se, np.std(hits / trials), rtol=0.08)
    assert_allclose(se / is_significant.sem(), 3.5, atol=0.2)


def test_the_quantiles_match_scipys():
    for groups, alpha in (20, 0.05), (50, 0.01):
        exact = (stats.t.isf(alpha / 2, groups - 1) / stats.norm.isf(alpha / 2)) ** 2
        assert exact <= student_factor(np.ones(groups), alpha) < 1.01 * exact
    sizes = np.array([20.0, 3, *[1] * 10])
    squares = np.random.default_rng(0).chisquare(1, (100_000, 12)) @ sizes
    assert_allclose(np.mean(squares > quadratic_quantile(np.diag(sizes), 0.01)), 0.01, atol=0.002)


def test_chunks_sums_and_traces_count_the_same_clusters():
    rng = np.random.default_rng(2)
    z, se, label = rng.normal(size=900), rng.choice([1.0, 2.0], 900), rng.integers(400, size=900)

    def rows(part, label=label):
        return eb.NormalSample(z[part], se[part], clusters=label[part])

    first = eb.summarize(rows(slice(300)))
    whole = eb.summarize(rows(slice(None)), like=first).tally.clusters
    stream = eb.summarize(rows(slice(start, start + 300)) for start in (0, 300, 600))
    traced = jax.jit(lambda x: eb.summarize(rows(slice(None), x), like=first).tally.clusters)(label)
    added = first + eb.summarize(rows(slice(300, None)), like=first)
    for other in stream.tally.clusters, added.tally.clusters, traced:
        assert_array_equal(other.counts, whole.counts)
    groups = np.asarray(first.layout.slots(label)) % 251
    assert_array_equal(whole.counts.sum((0, 1)), np.bincount(groups, minlength=251))
    with pytest.raises(ValueError, match="clusters= for all the rows"):
        eb.summarize(eb.NormalSample(z, se), like=first)


def test_a_split_keeps_clusters_whole():
    summary = eb.summarize(counts_in_clusters(3, np.arange(10, 60)), bins=BINS)
    first, second, _ = halves(summary.cells(RATES), jax.random.key(0), summary)
    sizes = np.array([first.clusters.sizes[:50], second.clusters.sizes[:50]])
    assert_array_equal(np.sort(sizes, axis=0), [np.zeros(50), np.arange(10, 60)])
    assert np.count_nonzero(sizes[0]) == 25 and first.n == sizes[0].sum()


def test_too_few_clusters_leave_only_the_exact_band():
    data = counts_in_clusters(4, [50] * 8)
    for method in eb.AMARI(eb.DKW()), eb.FLocalization(), eb.Robbins():
        with pytest.raises(ValueError, match=r"too few clusters.*: 8,.*DKW"):
            eb.prepare(
                eb.summarize(data, bins=BINS) if method.is_certified else data, RATES, method
            )
    cells = eb.summarize(data, bins=BINS).cells(RATES)
    assert holds(eb.DKW().constraint(cells, 0.05))
    assert np.isnan(
        jax.jit(lambda cells: eb.DensityBand().constraint(cells, 0.05))(cells).radius[0]
    )


def test_a_localization_that_knows_no_clusters_is_refused_by_name():
    class Plain(eb.Localization):
        bins: None = None
        describe = constraint = lambda *_: None

    cells = eb.summarize(counts_in_clusters(5, [20] * 30), bins=BINS).cells(RATES)
    with pytest.raises(ValueError, match="Plain needs independent units"):
        localize(Plain(), cells, 0.05, None)


def test_copies_of_a_standard_error_do_not_make_its_prior_surer():
    se = np.sqrt(stats.f.rvs(4, 6, size=300, random_state=0))
    copies = eb.StudentSample(np.zeros(3000), se.repeat(10), 4, clusters=np.arange(300).repeat(10))
    samples = eb.StudentSample(np.zeros(300), se, 4), copies
    errors = [np.ptp(fit_variances([s], True).nearby.scales[2:, 0]) for s in samples]
    assert_allclose(errors[1], errors[0], rtol=0.3)


def test_the_command_line_reads_labels(tmp_path):
    def read(labels):
        pd.DataFrame({"z": [0.5, 1.5, 2.5], "site": labels}).to_csv(tmp_path / "z.csv")
        given = {"file": tmp_path / "z.csv", "value": "z", "noise": {}, "cluster": "site"}
        return Source(**dict.fromkeys(Source._fields) | Source._field_defaults | given).read().data

    codes = read(["a", "b", " a"]).clusters
    assert codes[0] == codes[2] != codes[1]
    with pytest.raises(ValueError, match=r"clusters must have a label.*row 2"):
        read(["a", "NA", "b"])
