import dataclasses

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxeb as eb
from jaxeb.results import ConfidenceInterval, Modulus

PRIORS = eb.DiscretePriors([-1.0, 0.0, 1.0])


def interval(z, level=0.95, method="AMARI"):
    target = eb.PosteriorProbability(eb.NormalSample(z), lower=0.0)
    status = np.arange(z.size).reshape(z.shape) % 2
    arrays = (z - 1, z + 1, z, 0 * z, status, np.asarray(1.0) * level)
    return ConfidenceInterval(*arrays, target, PRIORS, method, "pointwise")


def axes():
    return Figure().subplots()


def test_the_frame_keeps_a_targets_ends_apart_from_the_intervals():
    frame = interval(np.array([1.0, 2.0])).to_frame()
    assert frame[["z", "mu_from", "lower", "upper"]].values.tolist() == [[1, 0, 0, 2], [2, 0, 1, 3]]
    assert list(frame.status) == ["OK", "LOOSE"]


def test_a_probability_is_named_by_its_ends():
    at = eb.NormalSample(1.0)
    assert eb.PosteriorProbability(at, lower=0).label == "P(μ ≥ 0 | z)"
    assert eb.PosteriorProbability(at, upper=[1, 2]).label == "P(μ ≤ upper | z)"
    assert eb.PriorProbability(-1, 0.5).label == "P(-1 ≤ μ ≤ 0.5)"


def test_a_target_prints_its_arguments():
    one, many = (eb.PosteriorMean(eb.NormalSample(z)) for z in (3, [-1, np.nan, 2]))
    assert repr(one) == "PosteriorMean: E[μ | z], z = 3, se = 1"
    assert repr(many) == "PosteriorMean: E[μ | z], z = -1 to 2, se = 1, shape (3,)"
    assert repr(jax.eval_shape(lambda: many)) == "PosteriorMean: E[μ | z]"


def test_spikes_and_outliers_do_not_flatten_a_picture():
    prior = eb.NormalScaleMixtures([1e-6, 1e-5, 1]).with_weights([0.2, 0.3, 0.5])
    curve, stems = eb.plot_prior(prior, axes()).figure.axes
    assert_allclose(curve.lines[0].get_ydata().max(), 0.5 / np.sqrt(2 * np.pi))
    assert_allclose(stems.lines[0].get_xydata(), [[0, 0.5]])
    data = eb.NormalSample(np.append(np.linspace(-3, 3, 999), 883))
    ax = eb.plot_shrinkage(data, eb.shrink(data, prior), axes())
    assert ax.get_xlim()[1] < 4
    assert ax.texts[0].get_text() == "far rows left out: 1"


def test_the_table_names_what_was_done_and_stays_short():
    text = repr(interval(np.linspace(-3, 3, 2001)))
    for fact in (
        "95%",
        "AMARI",
        "pointwise",
        "DiscretePriors(3",
        "se = 1",
        "1,000 LOOSE",
        "of 2,001",
    ):
        assert fact in text
    assert list(map(float, text.splitlines()[-2].split()[:4])) == [3, 3, 2, 4]
    assert len(text.splitlines()) < 20


def test_results_print_inside_and_after_vmap():
    seen = []

    def at_level(level):
        result = interval(np.arange(3.0), level)
        seen.append(repr(result))
        return result

    batch = jax.vmap(at_level)(np.array([0.8, 0.9]))
    assert "without values" in seen[0]
    assert "80% to 90%" in repr(batch)
    assert list(batch.to_frame().z) == [0, 1, 2, 0, 1, 2]


def test_bands_are_drawn_at_the_ends_and_names_stay_text():
    z = np.linspace(3, -3, 61)
    ax = eb.plot_intervals(interval(z), interval(z, method=r"$\bad$"), ax=axes())
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["AMARI", r"$\bad$"]
    assert_allclose(ax.lines[0].get_xydata(), np.transpose([z, z - 1])[::-1])


def test_the_modulus_has_a_curve_for_each_target():
    delta, target = np.array([[0.5], [1.0], [2.0]]), eb.PriorProbability(np.array([0.0, 1.0]))
    omega = delta * [1, 2]
    arrays = (omega, omega, omega, omega, 0 * omega, np.zeros((3, 2), int), delta)
    modulus = Modulus(*arrays, target, PRIORS, np.ones((3, 2, 2, 3)))
    assert list(modulus.to_frame().delta) == [0.5, 0.5, 1, 1, 2, 2]
    assert [list(line.get_ydata()) for line in modulus.plot(axes()).lines] == [
        [0.5, 1, 2],
        [1, 2, 4],
    ]


def test_a_prior_shows_its_density_and_its_atom():
    ax = eb.plot_prior(eb.NormalScaleMixtures([0, 2]).with_weights([0.25, 0.75]), axes())
    assert ax.lines[0].get_ydata().max() == pytest.approx(0.75 / (2 * np.sqrt(2 * np.pi)))
    assert_allclose(ax.figure.axes[1].lines[0].get_xydata(), [[0, 0.25]])


def test_a_scalar_target_prints():
    assert repr(interval(np.array(1.5))).splitlines()[-1].split() == ["1.5", "0.5", "2.5", "OK"]


@pytest.mark.parametrize("points", [3, 61])
def test_an_infinite_end_reaches_the_edge_with_an_arrow_and_no_cap(points):
    z = np.linspace(0, 2, points)
    one_sided = dataclasses.replace(interval(z), upper=np.full(points, np.inf))
    ax = eb.plot_intervals(one_sided, interval(z, method="other"), ax=axes())
    bottom, top = ax.get_ylim()
    assert bottom < -1 < 3 < top
    (arrows,) = (line for line in ax.lines if line.get_marker() in "^v")
    assert arrows.get_marker() == "^"
    assert set(arrows.get_ydata()) == {top}
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == top
    assert not any(top in line.get_ydata() for line in ax.lines if line is not arrows)
