import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxeb as eb
from jaxeb.dependence.fit import fitted
from jaxeb.samples.rows import take_rows
from jaxeb.storage.schema import decode, encode

ENDS = eb.NormalSample(0.0, np.exp([-1.0, 1.0]))


def fit_dependence(chunks):
    found = fitted(chunks, extended=False)
    return None if found is None else found.dependence


def units(n, seed=0):
    """A generator, standard errors and heavy-tailed τ."""
    rng = np.random.default_rng(seed)
    return rng, np.exp(rng.uniform(-1.2, 1.2, n)), 0.6 * rng.standard_t(5, n)


@pytest.fixture(scope="module")
def fit():
    """μ = sin 2x + 2·[group b] + se · τ, with a constant and a copy of x beside them."""
    rng, se, tau = units(4000)
    x, group = rng.uniform(-2, 2, 4000), rng.choice(["a", "b", "c"], 4000)
    z = rng.normal(np.sin(2 * x) + 2 * (group == "b") + se * tau, se)
    covariates = {"x": x, "group": group, "one": np.ones(4000), "copy": 3 * x}
    return fit_dependence([eb.NormalSample(z, se, covariates=covariates)])


def rows_at(x=0.0, group="a", se=1.0):
    return eb.NormalSample(0.0, se, covariates={"copy": 3 * x, "one": 1, "x": x, "group": group})


def test_curves_labels_and_scales_are_recovered(fit):
    x = np.linspace(-1.9, 1.9, 20)
    shift = fit(rows_at(x))[0]
    assert_allclose(shift - shift.mean(), np.sin(2 * x), atol=0.15)
    assert_allclose(np.diff(fit(rows_at(group=["a", "b", "c"]))[0]), [2, -2], atol=0.1)
    assert np.diff(np.log(fit(rows_at(se=ENDS.se))[1])) == pytest.approx(2, abs=0.25)
    assert "scale on se" in fit.describe()
    assert "one" in fit.describe().split("none found on")[1]


def test_unknown_values_get_a_middling_effect_and_an_error_of_at_least_its_spread(fit):
    rows = rows_at(group=["a", "b", "new", None])
    shift, errors = fit(rows)[0], np.linalg.norm(fit.errors(rows)[0], axis=-1)
    assert_allclose(shift[2:] - shift[0], 2 / 3, atol=0.1)
    assert np.std([0, 2, 0]) < errors[2:].min() <= errors[2:].max() < 2
    assert errors[:2].max() < 0.15
    with pytest.warns(UserWarning, match="no effect for 'new' of the covariate 'group'"):
        fit.warn_of_novelty(rows)


def test_far_values_are_held_and_named(fit):
    far = rows_at(np.array([10, 1e9]), se=[1e3, np.inf])
    assert_array_equal(*np.transpose(fit(far)))
    with pytest.warns(
        UserWarning, match="lies far from the bulk of its fitted values in 2 of 2 rows"
    ):
        fit.warn_of_novelty(far)


def test_rows_that_do_not_suit_the_fit_are_refused_by_name(fit):
    with pytest.raises(ValueError, match="lack: 'group', 'one' and 'copy'"):
        fit(eb.NormalSample(0.0, covariates={"x": 1.0}))
    with pytest.raises(ValueError, match="'x' was fitted as numbers, but here holds labels"):
        fit(rows_at("high"))
    with pytest.raises(ValueError, match="does not suit a PoissonSample"):
        fit(eb.PoissonSample(1))
    with pytest.raises(ValueError, match="FoldedNormalSample cannot depend on covariates"):
        fit_dependence([eb.FoldedNormalSample([1, 2], covariates=[0, 1])])


def test_traced_rows_get_the_same_values_and_their_slopes(fit):
    def total(point, fit):
        rows = rows_at(point[0], "b", point[1])
        return sum(x.sum() for x in (*fit(rows), *fit.errors(rows)))

    point = np.array([0.3, 0.8])
    value, slope = jax.jit(jax.value_and_grad(total))(jnp.asarray(point), fit)
    steps = [total(point + step, fit) - total(point - step, fit) for step in 1e-5 * np.eye(2)]
    assert_allclose([value, *slope], [total(point, fit), *np.divide(steps, 2e-5)], rtol=1e-5)


def test_a_dependence_is_stored_whole(fit):
    stored, rows = json.loads(json.dumps(encode(fit))), rows_at(0.4, ["b", "new"], 2.0)
    assert_array_equal(decode(stored).moves(rows), fit.moves(rows))
    with pytest.raises(ValueError, match="do not fit together"):
        decode(stored | {"coefficients": [[0.0]] * 3})


def test_equal_noise_and_other_families_have_no_dependence():
    assert fit_dependence([eb.NormalSample([1, 2, 3, 4], [2, 2, 0, np.nan])]) is None
    assert fit_dependence([eb.FoldedNormalSample([1, 2], [1, 2])]) is None


@pytest.mark.parametrize("slope", [0.15, 0.6])
def test_errors_cover_slopes_whether_or_not_they_are_found(slope):
    scores = []
    for seed in range(30):
        rng, se, tau = units(1000, seed)
        found = fit_dependence([eb.NormalSample(rng.normal(tau + slope * np.log(se), se), se)])
        assert found.errors(ENDS)[0].shape == (2, 10)
        misses = np.diff([found(ENDS)[0], np.log(found(ENDS)[1])])[:, 0] - [2 * slope, 0]
        scores.append(misses / np.linalg.norm(np.diff(found.errors(ENDS), axis=1), axis=(1, 2)))
    assert np.mean(np.abs(scores) < 1.96) > 0.9
    assert 0.6 < np.sqrt(np.mean(np.square(scores)[:, 0])) < 1.3


def test_copies_within_clusters_add_no_certainty():
    rng, se, tau = units(400)
    z, copies = rng.normal(tau + np.log(se), se), np.repeat(np.arange(400), 9)
    once = fit_dependence([eb.NormalSample(z, se)])
    copied = fit_dependence([eb.NormalSample(z[copies], se[copies], clusters=copies)])
    errors = [np.linalg.norm(np.diff(each.errors(ENDS)[0], axis=0)) for each in (once, copied)]
    assert errors[1] == pytest.approx(errors[0], rel=0.3)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_counts_get_a_shift_on_the_scale_of_their_link(family):
    rng = np.random.default_rng(0)
    noise = rng.integers(5, 60, 20_000)
    link = rng.logistic(size=noise.size) / (1 + (family == "poisson") * 2) + 0.7 * np.log(
        noise / 20
    )
    if family == "poisson":
        data = eb.PoissonSample(rng.poisson(noise * np.exp(link - 3)), noise)
    else:
        data = eb.BinomialSample(rng.binomial(noise, special.expit(link)), noise)
    shift, scale = fit_dependence([data])(type(data)(0, [7, 50]))
    assert np.diff(shift) == pytest.approx(0.7 * np.log(50 / 7), abs=0.15)
    assert_array_equal(scale, 1)


def test_zeros_outliers_and_student_noise_make_no_dependence():
    rng, se, _ = units(3000)
    z = (rng.random(3000) < 0.2) * rng.normal(0, 3, 3000) + se * rng.standard_t(4, 3000)
    z[:3] = 883, -1e9, 1e100
    found = fit_dependence([eb.KnownScaleStudentSample(z, se, 4)])
    assert found.describe() == "none found on se"
    assert_array_equal(found(ENDS), [[0, 0], [1, 1]])


def test_a_standard_error_computed_from_the_estimate_is_no_predictor():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(2, 5, 3000)
    events = rng.poisson(exposure * rng.gamma(10, 0.5, 3000))
    with pytest.warns(UserWarning, match="as if computed from them"):
        found = fit_dependence([eb.NormalSample(events / exposure, np.sqrt(events) / exposure)])
    assert not found.effects()


def test_a_steep_mean_and_a_rare_label_far_away_are_found():
    rng, se, tau = units(5000)
    steep = fit_dependence([eb.NormalSample(rng.normal(30 * np.log(se) + tau / 2, se), se)])
    assert np.diff(steep(ENDS)[0]) == pytest.approx(60, abs=0.2)
    rare = np.arange(5000) < 20
    far = fit_dependence(
        [eb.NormalSample(rng.normal(100 * rare + tau), covariates=rare.astype(str))]
    )
    assert np.diff(far(eb.NormalSample(0, covariates=["False", "True"]))[0]) == pytest.approx(
        100, abs=1
    )


def test_chunks_with_their_own_labels_give_the_fit_of_the_whole():
    rng, se, tau = units(600)
    group = np.repeat(["b", "c", "a"], 200)
    z = rng.normal(tau + (group == "c"), se)
    whole = eb.NormalSample(z, se, covariates={"group": group})
    chunks = [
        eb.NormalSample(z[part], se[part], covariates={"group": group[part]})
        for part in np.split(np.arange(600), 2)
    ]
    rows = take_rows(whole, [0, 300, 599])
    assert_allclose(fit_dependence(chunks)(rows), fit_dependence([whole])(rows), atol=1e-8)
