"""Efron's g-modelling against deconvolveR and the saturated model."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats

import jaxeb as eb

CRITICAL = stats.norm.ppf(0.975)
TWO_POINTS = eb.DiscretePriors([0.2, 0.9])
CONTRAST = np.array([[-1.0], [1.0]])


def assert_matches(analysis, reference):
    theta = reference.theta.to_numpy()
    for name, lower in [("g", theta), ("G", 0 * theta)]:
        ci = analysis.confint(eb.PriorProbability(lower, theta))
        np.testing.assert_allclose(ci.estimate, reference[name], atol=1e-6)
        se = (ci.upper - ci.lower) / (2 * CRITICAL)
        # deconvolveR's information leaves out the cell beyond the largest count.
        np.testing.assert_allclose(se, reference[f"SE.{name}"].fillna(0), atol=2e-5)


def test_surgery(shared_table):
    rows = shared_table("data/surgery.csv")
    reference = shared_table("reference/deconvolver_surgery.csv")
    data, priors = eb.BinomialSample(rows.s, rows.n), eb.DiscretePriors(reference.theta)
    analysis = eb.prepare(data, priors, eb.LogSpline())
    basis = shared_table("reference/deconvolver_surgery_Q.csv")
    np.testing.assert_allclose(analysis.engine.basis, basis, atol=1e-12)
    assert_matches(analysis, reference)


@pytest.mark.parametrize("own_basis", [False, True])
def test_shakespeare(shared_table, own_basis):
    rows = shared_table("data/shakespeare.csv")
    reference = shared_table("reference/deconvolver_shakespeare.csv")
    basis = shared_table("reference/deconvolver_shakespeare_Q.csv") if own_basis else None
    data = eb.SelectedSample(eb.PoissonSample(rows.x, counts=rows["count"]), lower=1)
    method = eb.LogSpline(penalty=2, basis=basis)
    analysis = eb.prepare(data, eb.DiscretePriors(reference.theta), method)
    every_word = analysis.confint(eb.PriorProbability(reference.theta, reference.theta))
    np.testing.assert_allclose(every_word.estimate, reference.tg, atol=1e-6)

    # deconvolveR's g is the prior of the words that were seen.
    seen = dataclasses.replace(
        analysis.engine, model=analysis.engine.model._changed(log_selection=None)
    )
    assert_matches(dataclasses.replace(analysis, engine=seen), reference)


def share_of_high(counts, penalty=0.0, **options):
    data = eb.BinomialSample([0, 1], 1, counts=counts)
    method = eb.LogSpline(penalty=penalty, basis=CONTRAST)
    return eb.confint(eb.PriorProbability(0.5), data, TWO_POINTS, method, **options)


def wald_upper(counts, critical=CRITICAL):
    p = counts[1] / counts.sum()
    return (p - 0.2 + critical * (p * (1 - p) / counts.sum()) ** 0.5) / 0.7


def test_saturated_model_gives_the_wald_interval():
    counts = np.array([300.0, 700.0])
    assert share_of_high(counts).upper == pytest.approx(wald_upper(counts))
    one_sided = share_of_high(counts, side="upper", level=0.9)
    assert one_sided.upper == pytest.approx(wald_upper(counts, stats.norm.ppf(0.9)))


def test_a_penalty_that_flattens_the_prior_leaves_the_interval_its_width():
    ci = share_of_high(np.array([300.0, 700.0]), penalty=1e4)
    assert ci.estimate == pytest.approx(0.5)
    assert ci.upper == pytest.approx(wald_upper(np.array([450.0, 550.0])))


def test_transforms():
    batch = np.array([[300.0, 700.0], [60.0, 40.0], [-1.0, 5.0]])
    found = jax.jit(jax.vmap(jax.value_and_grad(lambda c: share_of_high(c).upper)))(batch)
    expected = jax.jit(jax.vmap(jax.value_and_grad(wald_upper)))(batch[:2])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours[:2], theirs, rtol=1e-6)
    assert np.isnan(found[0][2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"df": 2.5}, "df must be a whole number"),
        ({"df": 5}, "below the number of distinct means"),
        ({"penalty": -1}, "penalty must be non-negative"),
        ({"basis": np.ones((3, 1))}, "a row for each of the 2 components"),
        ({"basis": CONTRAST}, "class with a density"),
    ],
)
def test_refusals(arguments, message):
    data = eb.BinomialSample([0, 1], 1, counts=np.array([300.0, 700.0]))
    with pytest.raises(ValueError, match=message):
        eb.confint(eb.PosteriorQuantile(data, 0.5), data, TWO_POINTS, eb.LogSpline(**arguments))
