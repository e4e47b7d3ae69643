"""Sample splitting and cross-fitting for AMARI."""

import jax
import numpy as np
import pytest

import jaxeb as eb
from jaxeb.methods.splitting import halves
from tests.methods import small
from tests.methods.small import BINS, PRIORS, SUPPORT, mean_at

Z = np.array([0.0, 1.5])
WEIGHTS = np.exp(-(SUPPORT**2)) / np.exp(-(SUPPORT**2)).sum()


def simulated(seed, se=1.0):
    rng = np.random.default_rng(seed)
    return eb.NormalSample(rng.normal(rng.choice(SUPPORT, 2000, p=WEIGHTS), se), se)


def interval(data, split, key=None):
    method = eb.AMARI(eb.DKW(BINS), bins=BINS, split=split, key=key)
    return eb.confint(mean_at(Z), data, PRIORS, method)


def test_the_halves_are_a_fair_partition_with_their_own_shares_of_noise():
    summary = eb.summarize(simulated(0, np.repeat([0.5, 2.0], [100, 1900])))
    cells = summary.cells(PRIORS)
    first, second, _ = halves(cells, jax.random.key(0), summary)
    np.testing.assert_array_equal(first.counts + second.counts, cells.counts)
    seen = cells.counts > 0
    excess = (first.counts - second.counts)[seen] ** 2 / cells.counts[seen]
    assert excess.mean() == pytest.approx(1, abs=0.3)
    for half in (first, second):
        np.testing.assert_allclose(half.probabilities.sum(1).T, [half.counts.sum(1) / half.n] * 25)


@pytest.mark.parametrize(("split", "cost"), [("single", (1.15, 1.6)), ("cross", (0.97, 1.15))])
def test_split_intervals_cover_at_their_cost_in_length(split, cost):
    truth, covered, ratios = mean_at(Z)(PRIORS.with_weights(WEIGHTS)), [], []
    for seed in range(30):
        ci, whole = interval(simulated(seed), split, seed), interval(simulated(seed), None)
        covered.append((ci.lower <= truth) & (truth <= ci.upper))
        ratios.append((ci.upper - ci.lower) / (whole.upper - whole.lower))
    assert np.mean(covered) >= 0.88
    assert cost[0] < np.mean(ratios) < cost[1]


def test_the_key_alone_decides_the_halves():
    data = eb.NormalSample(small.simulated())
    default, same, other = (interval(data, "single", key).lower for key in (None, 0, 1))
    assert np.all(default == same) and np.all(default != other)


def test_refusals():
    with pytest.raises(ValueError, match="split must be None"):
        eb.AMARI(split="half")
    with pytest.raises(ValueError, match="key chooses the halves"):
        eb.AMARI(key=1)
    with pytest.raises(ValueError, match="counts must be whole numbers"):
        interval(eb.NormalSample(BINS, counts=np.full(11, 9.5)), "single")
    with pytest.raises(ValueError, match="too few units to split"):
        interval(eb.NormalSample([-1.0, 0.0, 2.0]), "single")
