"""Intervals along a family of classes, and the test of each one's fit."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import binom

import jaxeb as eb
from jaxeb.mixture.likelihood_ratio import log_e_values
from tests.methods import small
from tests.methods.small import SUPPORT, mean_at

DATA, FLOC = eb.NormalSample(small.simulated()), small.METHODS["floc"]
CLASSES = [eb.NormalLocationMixtures(SUPPORT, scale) for scale in (0.1, 3.0, 0.5)]
TARGET = mean_at(np.array([0.0, 2.0]))


@functools.cache
def result():
    # An iterator can be read only once.
    return eb.sensitivity(TARGET, iter([DATA]), CLASSES, FLOC)


def test_each_class_has_its_own_interval_and_a_rejected_one_spoils_none():
    found = result()
    assert found.status.tolist() == [[0, 0], [eb.Status.EMPTY] * 2, [0, 0]]
    assert np.isnan(found.lower[1]).all()
    assert found.p_value[1] < 1e-10 and np.all(found.p_value[[0, 2]] > 0.05)
    assert list(found.extremes()) == ["scale 0.1", "scale 0.5"]
    for row, weights in zip((0, 2), found.extremes().values(), strict=True):
        ci = eb.confint(TARGET, DATA, CLASSES[row], FLOC)
        assert_allclose([found.lower[row], found.upper[row]], [ci.lower, ci.upper], atol=2e-4)
        worst = TARGET(CLASSES[row].with_weights(weights[1, 0]))[1]
        assert_allclose(worst, ci.lower[1], atol=2e-4)


def test_classes_of_one_size_are_not_traced_again():
    traces = []

    def listener(event, *_, **__):
        traces.extend([event] * event.endswith("jaxpr_trace_duration"))

    result()
    others = [eb.NormalLocationMixtures(SUPPORT, scale) for scale in (0.9, 0.1, 0.7)]
    jax.monitoring.register_event_duration_secs_listener(listener)
    found = eb.sensitivity(TARGET, DATA, others, FLOC)
    jax.monitoring.unregister_event_duration_listener(listener)
    assert np.all(found.status == eb.Status.OK) and not traces


def test_the_ratio_has_its_closed_form_and_a_mean_below_one():
    """Tosses of one coin, where a class of two points holds every chance between them."""
    summary = eb.summarize(eb.BinomialSample([0, 1], 1))
    fair, free = (summary.cells(eb.DiscretePriors(p)) for p in ([0.4, 0.5], [0.0, 1.0]))

    def table(heads):
        return np.pad([[10.0 - heads, heads]], ((0, 0), (0, fair.counts.size - 2)))

    def ratio(design, read):
        rival = (design + np.mean([0.4, 0.5, 0, 1])) / 11
        return binom.pmf(read, 10, rival) / binom.pmf(read, 10, np.clip(read / 10, 0.4, 0.5))

    first, second = np.indices((11, 11)).reshape(2, -1)
    pairs = zip(first, second, strict=True)
    found = np.exp([log_e_values([fair], free, table(a), table(b))[0] for a, b in pairs])
    assert_allclose(found, (ratio(first, second) + ratio(second, first)) / 2, rtol=0.02)
    assert found @ binom.pmf([first, second], 10, 0.5).prod(0) <= 1


def test_table_and_plot():
    frame, ax = result().to_frame(), result().plot(Figure().subplots())
    assert frame["class"].tolist() == list(np.repeat(["scale 0.1", "scale 3", "scale 0.5"], 2))
    assert frame.z.tolist() == [0, 2] * 3 and frame.status[2] == "EMPTY"
    assert_allclose(frame.upper, result().upper.ravel())
    assert "EMPTY" in repr(result()).splitlines()[-3]
    assert ax.get_legend().get_texts()[1].get_text().endswith("empty)")


def test_one_target_is_drawn_as_a_bar_for_each_named_class():
    def last(ci):
        numbers = {name: getattr(ci, name)[1] for name in ("lower", "upper", "estimate", "status")}
        return dataclasses.replace(ci, target=mean_at(2.0), **numbers)

    both = eb.sensitivity(TARGET, DATA, dict(zip("$ab", CLASSES, strict=True)), FLOC)
    found = dataclasses.replace(both, intervals={k: last(ci) for k, ci in both.intervals.items()})
    ax = found.plot(Figure().subplots())
    assert ax.get_yticklabels()[0].get_text() == "$ (p = 1)"
    assert_allclose(ax.collections[0].get_segments()[2][:, 0], [found.lower[2], found.upper[2]])


@pytest.mark.parametrize(
    ("classes", "message"),
    [([], "1 to 100 classes"), (CLASSES[0], "a list or a mapping"), ([0.1], "found float")],
)
def test_refusals(classes, message):
    with pytest.raises(ValueError, match=message):
        eb.sensitivity(TARGET, DATA, classes)
