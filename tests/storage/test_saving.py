"""The files in each version's folder were written by that version. Never write them again."""

import gzip
import inspect
import json
import pickle
import re
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxeb as eb
from jaxeb.families import KnownScaleStudentSample
from jaxeb.methods import Method
from jaxeb.priors.combined import ReflectedPriors
from jaxeb.storage import archive
from jaxeb.storage.schema import decode, encode, entries

KEPT = Path(__file__).parent / "version_1"

CLAIMS = eb.examples.bichsel()
RATES = eb.DiscretePriors(np.arange(501) / 100)
SCALES = eb.NormalScaleMixtures([0.0, 0.5, 1, 2, 4])
EVERY_CLASS = (
    eb.DiscretePriors([0.0])
    | eb.NormalLocationMixtures([-1, 1], 0.5)
    | eb.NormalLocationScaleMixtures([2, 3], [0.1, 0.2])
    | eb.SymmetricPriors(eb.GammaMixtures(2, [1, 3]))
    | ReflectedPriors(eb.BetaMixtures([1, 2], 3))
    | eb.UniformMixtures(0, [1, 2])
    | SCALES
)

# Simulated rows with no randomness: normal quantiles, and standard errors that cycle.
SE = np.resize([0.5, 1.0, 2.0], 120)
Z = stats.norm.ppf((np.arange(120) + 0.5) / 120) * np.hypot(SE, 1.5)
ESTIMATED_SE = np.sqrt(stats.f.ppf((37 * np.arange(120) % 120 + 0.5) / 120, 4, 6))
CHANCES = eb.DiscretePriors(np.linspace(0.02, 0.98, 25))

# The data, class, method and options of each kept analysis.
ANALYSES = {
    "poisson": (CLAIMS, RATES, eb.FLocalization(eb.ChiSquared([0, 1, 2, 3, 4])), {}),
    "normal": (
        eb.NormalSample(Z, SE),
        SCALES,
        eb.AMARI(
            eb.DKW(), 0.98, [-1, 0, 1], SCALES.with_weights([1, 1, 1, 2, 1]), "mse", "cross", 7
        ),
        {"level": 0.9, "tol": 1e-3},
    ),
    "selected": (
        eb.SelectedSample(eb.FoldedNormalSample(abs(Z[abs(Z) > 1])), lower=1),
        SCALES,
        eb.FLocalization(eb.DKW([1.5, 2, 3])),
        {"side": "upper", "solver": eb.Projected(max_steps=500)},
    ),
    "binomial": (
        eb.examples.lord_cressie(),
        CHANCES,
        eb.IdentifiedSet(CHANCES.with_weights(np.ones(25))),
        {"solver": eb.Newton(max_steps=60)},
    ),
    "student": (KnownScaleStudentSample(Z, 1, 5), SCALES, eb.Bootstrap(50, jax.random.key(3)), {}),
    "variance": (
        eb.ScaledChiSquaredSample(0.1 + Z**2, 4),
        eb.DiscretePriors(np.geomspace(0.05, 20, 25)),
        eb.LogSpline(3, 2.0),
        {},
    ),
    "fourier": (
        eb.NormalSample(Z),
        SCALES,
        eb.Fourier(1.5, eb.DensityBand(-2, 2, jax.random.key(1)), 0.995),
        {},
    ),
}


def same(a, b):
    """Equal in type and value, though a key may have changed its wrapping."""

    def plain(leaf):
        is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf, float)

    return eqx.tree_equal(jax.tree.map(plain, a), jax.tree.map(plain, b), rtol=1e-14)


def document(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def rewritten(path, content):
    path.write_bytes(gzip.compress(json.dumps(content, separators=(",", ":")).encode()))
    return path


@pytest.fixture(scope="module")
def claims():
    return eb.prepare(CLAIMS, RATES, eb.FLocalization())


def test_the_kept_files_hold_every_type():
    paths = KEPT.parent.glob("version_*/*")
    text = "".join(gzip.decompress(path.read_bytes()).decode() for path in paths)
    assert set(re.findall(r'"type":"(\w+)"', text)) == {*entries(), "tuple"}


def test_a_kept_analysis_of_t_tests_is_over_all_priors():
    record = archive.read(KEPT.parent / "version_2" / "t_tests.jaxeb").value
    assert (record.priors.lowest, record.priors.highest) == (-np.inf, np.inf)
    rows, (_, df, scale) = record.summary.observed, record.summary.variances
    assert rows.counts.sum() == 120 and np.isin(rows.z, Z).all()
    se = ESTIMATED_SE[(rows.z[:, None] == Z).argmax(1)]
    assert_allclose(rows.noise**2, (df * scale**2 + 4 * se**2) / (df + 4))
    assert_allclose(rows.df, df[0] + 4)
    assert record.summary.nearby_variances is not None
    prior = eb.load(KEPT.parent / "version_2" / "moderated.jaxeb")
    assert same(prior.variances, record.summary.variances) and same(prior.priors, SCALES)


@pytest.mark.parametrize("name", ANALYSES)
def test_a_kept_analysis_has_the_inputs_that_made_it(name):
    data, priors, method, options = ANALYSES[name]
    record = archive.read(KEPT / f"{name}.jaxeb").value
    assert same((record.priors, record.method), (priors, method))
    assert same(record.summary.template, data.template)
    assert record.summary.n == (data.z.size if data.counts is None else data.counts.sum())
    defaults = {"level": 0.95, "tol": 1e-4, "side": "both", "solver": None}
    assert record.options() == defaults | options


def test_a_kept_analysis_gives_the_published_intervals():
    found = eb.load(KEPT / "poisson.jaxeb").confint(eb.PosteriorMean(CLAIMS))
    # Ignatiadis and Wager's, for 0 to 4 claims, to two decimals.
    assert_allclose(found.lower[:5], [0.13, 0.23, 0.36, 0.48, 0.52], atol=0.006)
    assert_allclose(found.upper[:5], [0.14, 0.27, 0.53, 0.94, 1.64], atol=0.006)


def test_a_kept_summary_still_means_the_same_counts():
    cells = eb.load(KEPT / "summary.jaxeb").cells(SCALES).pooled()
    cuts = np.asarray(cells.cuts)[np.isfinite(cells.cuts), None]
    assert cuts.size > 50
    assert_array_equal(np.cumsum(cells.counts[0])[: cuts.size], (cuts >= Z).sum(1))
    below = stats.norm.cdf(cuts[..., None] / np.hypot(SE, SCALES.scales[:, None])).mean(-1)
    assert_allclose(np.cumsum(cells.probabilities[0], axis=0)[: cuts.size], below, atol=1e-12)


def test_a_kept_summary_of_clusters_has_each_ones_counts():
    summary = eb.load(KEPT.parent / "version_2" / "clusters.jaxeb")
    assert same(
        summary.tally, eb.summarize(eb.NormalSample(Z, SE, clusters=np.arange(120) // 4)).tally
    )
    assert_array_equal(summary.tally.clusters.counts.sum((0, 1))[:31], [4] * 30 + [0])


def test_a_kept_fit_and_prior_are_what_was_saved():
    assert same(eb.load(KEPT / "prior.jaxeb"), EVERY_CLASS.with_weights(np.arange(18)))
    fit = eb.load(KEPT / "fit.jaxeb")
    marginal = stats.poisson.pmf(CLAIMS.z[:, None], RATES.support) @ fit.prior.weights
    assert_allclose(fit.log_likelihood, CLAIMS.counts @ np.log(marginal), rtol=1e-12)
    assert (fit.status, fit.binned) == (eb.Status.OK, False)


def test_a_kept_file_of_the_command_line_names_its_columns():
    assert archive.read(KEPT / "shrink.jaxeb").columns == {"family": "normal", "noise": ["se"]}


def test_a_loaded_analysis_gives_the_same_intervals_and_takes_new_options(claims, tmp_path):
    target, path = eb.PosteriorMean(CLAIMS), tmp_path / "a.jaxeb"
    eb.save(path, claims)
    before, after = claims.confint(target), eb.load(path).confint(target)
    assert_array_equal([after.lower, after.upper], [before.lower, before.upper])
    assert np.all(eb.load(path, level=0.99).confint(target).upper > before.upper)


def test_a_loaded_summary_takes_more_rows(tmp_path):
    first = eb.summarize(eb.NormalSample(Z[::2], SE[::2]))
    eb.save(tmp_path / "s", first)
    loaded, rest = eb.load(tmp_path / "s"), eb.NormalSample(Z[1::2], SE[1::2])
    assert same(loaded + eb.summarize(rest, like=loaded), first + eb.summarize(rest, like=first))


@pytest.mark.parametrize(
    "value",
    [
        *(method for _, _, method, _ in ANALYSES.values()),
        eb.AMARI(),
        eb.AMARI(split="single", key=jax.random.key(5)),
        eb.LogSpline(basis=np.eye(3)),
        EVERY_CLASS.with_weights(np.arange(18) == 4).thinned(),
        eb.summarize(eb.SelectedSample(eb.NormalSample([3.0, -2.0]), 1.96, absolute=True)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_nothing_is_lost_on_the_way(value):
    assert same(decode(json.loads(json.dumps(encode(value)))), value)


def test_every_public_method_and_argument_has_a_place():
    public = [kind for kind in vars(eb).values() if isinstance(kind, type)]
    methods = {kind.__name__ for kind in public if issubclass(kind, Method)}
    assert methods - set(entries()) == {"Method", "Robbins", "Pensky"}
    for name in (methods & set(entries())) | {"DKW", "ChiSquared", "DensityBand"}:
        arguments = inspect.signature(entries()[name].kind.__init__).parameters
        assert set(arguments) - {"self"} == set(entries()[name].fields)


def test_what_cannot_be_saved_is_refused_by_name_and_harms_no_file(tmp_path):
    path = tmp_path / "kept"
    path.write_text("precious")

    class Own(eb.DiscretePriors):
        pass

    prior = SCALES.with_weights(np.ones(5))
    custom = eb.CustomSample(Z, lambda z, mu, s: -((z - mu) ** 2), cdf=lambda z, mu, s: z > mu)
    refused = {
        "by Robbins": eb.prepare(CLAIMS, RATES, eb.Robbins()),
        "by Pensky": eb.prepare(CLAIMS, RATES, eb.Pensky()),
        "CustomSample holds functions": eb.summarize(custom),
        "no place for a Own": Own([0.0]).with_weights([1]),
        "got NormalScaleMixtures": SCALES,
        "a batch from vmap": jax.tree.map(lambda leaf: np.stack([leaf, leaf]), prior),
    }
    for cause, value in refused.items():
        with pytest.raises(ValueError, match=cause):
            eb.save(path, value)
    with pytest.raises(ValueError, match="inside jit"):
        jax.eval_shape(lambda prior: eb.save(path, prior), prior)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def test_a_foreign_damaged_or_newer_file_is_named_as_such(tmp_path):
    path, good = tmp_path / "x", (KEPT / "fit.jaxeb").read_bytes()
    flipped = good[:900] + bytes([good[900] ^ 1]) + good[901:]
    for cause, contents in {
        "not a file that jaxeb saved": [b"", b"z\n1\n", gzip.compress(b"z\n"), pickle.dumps(1)],
        "is damaged": [good[:-1], good[:500], flipped],
    }.items():
        for content in contents:
            path.write_bytes(content)
            with pytest.raises(ValueError, match=cause):
                eb.load(path)
    fit = document(KEPT / "fit.jaxeb")
    prior = fit["value"]["prior"]
    for cause, change in {
        "upgrade jaxeb": {"version": 1000},
        "unknown type, 'print'": {"value": {"type": "print"}},
        "holds no analysis": {"value": prior["priors"]},
        "one value for each": {"value": prior | {"weights": [1]}},
        "the field 'colour'": {"value": prior | {"colour": 1}},
    }.items():
        with pytest.raises(ValueError, match=cause):
            eb.load(rewritten(path, fit | change))
    with pytest.raises(ValueError, match="takes no level"):
        eb.load(KEPT / "fit.jaxeb", level=0.9)


def kinds_of_units():
    shifted = Z + np.resize([0.0, 0.0, 0.0, 6.0], 120)
    return eb.NormalSample(shifted, SE, covariates={"kind": np.resize(list("aaab"), 120)})


def test_a_kept_analysis_with_covariates_still_moves_each_unit():
    record, data = (
        archive.read(KEPT.parent / "version_2" / "covariates.jaxeb").value,
        kinds_of_units(),
    )
    assert same(record.method, eb.AMARI(eb.Multiscale(), simultaneous=True))
    shift = record.priors.population.placed(data).covariates.columns[0]
    assert_allclose(shift[3::4].mean() - shift[::4].mean(), 6, atol=0.5)
    rows = record.priors.population.standardised(data)
    assert record.summary.standardised.n == 120
    observed = record.summary.standardised.observed
    assert np.abs(observed.z[:, None] - rows.z).min(1).max() < 1e-9


def test_a_kept_dependent_prior_still_scores_each_kind_of_unit():
    prior = eb.load(KEPT.parent / "version_2" / "dependent_prior.jaxeb")
    vague = eb.NormalSample([0.0, 6.0], 2.0, covariates={"kind": ["a", "b"]})
    shift, _ = prior.dependence(vague)
    assert_allclose(np.diff(shift), 6, atol=0.5)
    assert_allclose(eb.PosteriorMean(vague)(prior), [0, 6], atol=0.5)


def test_a_kept_summary_has_the_sums_of_its_cells_from_version_3_on():
    summary = eb.load(KEPT.parent / "version_3" / "sums.jaxeb")
    z, cuts = Z[SE == 1], summary.layout.cuts
    below = (z <= np.append(cuts, np.inf)[:, None]) @ z
    assert_allclose(np.cumsum(summary.tally.sums), below, atol=1e-12)
    assert eb.load(KEPT / "summary.jaxeb").tally.sums is None


def test_a_kept_prior_of_ratios_says_so():
    prior, columns = archive.read(KEPT.parent / "version_3" / "ratios.jaxeb")
    assert same(prior, SCALES.with_weights([4, 1, 1, 1, 1]))
    assert columns == {"family": "normal", "noise": ["ratio", "se"]}


def test_a_kept_class_has_the_rival_prior_whose_zeros_stay_put():
    """Of 1,200 simulated units, half had μ = 0, and the rest μ ~ N(−3 or 4, 1) by their kind."""
    prior = eb.load(KEPT.parent / "version_3" / "zeros.jaxeb")
    rival = prior.priors.population.with_zeros
    at = eb.NormalSample([[0.0, 0.0], [-3.0, 4.0]], covariates={"kind": [["a", "b"]]})
    assert_allclose(eb.PosteriorMean(at)(rival), at.z, atol=0.5)
    assert np.all(eb.LocalFalseDiscoveryRate(at)(rival)[0] > 0.25)
    assert_allclose(eb.PriorProbability(upper=-1.0)(rival), 0.25, atol=0.06)
    older = archive.read(KEPT.parent / "version_2" / "covariates.jaxeb").value
    assert older.priors.population.with_zeros is None
