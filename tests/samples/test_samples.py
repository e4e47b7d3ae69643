import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxeb.families import BinomialSample, NormalSample, PoissonSample, ScaledChiSquaredSample


@pytest.mark.parametrize("wrap", [list, tuple, np.array, jnp.array, pd.Series, pd.array])
def test_any_array_like_is_accepted(wrap):
    sample = BinomialSample(wrap([0, 2, 5]), wrap([5, 5, 6]), counts=wrap([1.5, 0.0, 2.0]))
    assert sample.shape == (3,)
    np.testing.assert_array_equal(sample.z, [0, 2, 5])
    np.testing.assert_array_equal(sample.trials, [5, 5, 6])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: NormalSample([]), "empty"),
        (lambda: NormalSample([1.0], counts=[0]), "empty"),
        (lambda: NormalSample([1, 2], [1, -2]), "standard error.*negative.*row 1 is -2"),
        (lambda: NormalSample([1, np.nan], -1), "standard error.*negative; got -1"),
        (lambda: NormalSample([np.nan, np.inf]), "z must be finite: row 1 is inf.$"),
        (lambda: NormalSample([1, 2], counts=[1, np.nan]), "counts must.*row 1 is nan"),
        (lambda: NormalSample(["a"]), "z must be an array of numbers"),
        (lambda: NormalSample([1j]), "real numbers"),
        (lambda: NormalSample([1, 2], [1, 1, 1]), r"z has shape \(2,\) and se has shape \(3,\)"),
        (lambda: NormalSample(1.0, counts=[1, 2]), "counts must have one value for each z"),
        (lambda: NormalSample([1, 2], counts=[1, -1]), "counts must be non-negative"),
        (lambda: PoissonSample([1, 2.5]), "whole numbers: row 1 is 2.5"),
        (lambda: PoissonSample([-1]), "non-negative"),
        (lambda: PoissonSample([1], 0.0), "exposure must be positive"),
        (lambda: BinomialSample([1, 7], 5), "successes z must not exceed trials: row 1 is 7"),
        (lambda: BinomialSample([1], 2.5), "trials must be whole"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_large_input_is_neither_copied_nor_shadowed_by_temporaries():
    z, trials = np.ones(4_000_000, np.float32), np.full(4_000_000, 3, np.int16)
    tracemalloc.start()
    sample = BinomialSample(z, trials)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sample.z is z and sample.trials is trials
    assert peak < z.size / 2
    z[-1] = 4
    with pytest.raises(ValueError, match="row 3999999 is 4"):
        BinomialSample(z, trials)


def test_gaps_of_any_kind_are_missing_rows_and_excuse_the_rest_of_the_row():
    for z in (
        pd.Series([1, None], dtype="Float64"),
        np.ma.array([1, 2], mask=[0, 1]),
        [1, None],
        [1, pd.NA],
    ):
        assert BinomialSample(z, [3, 0], counts=[1, np.nan]).is_valid().tolist() == [True, False]
    assert NormalSample([1, np.inf], [1, np.nan]).is_valid().tolist() == [True, False]


def test_traced_bad_input_shows_in_the_flag():
    flags = jax.jit(lambda z: BinomialSample(z, 3).is_valid())(np.array([1, -1, 1.5, 4, np.nan]))
    np.testing.assert_array_equal(flags, [True, False, False, False, False])


def test_samples_are_pytrees():
    sample = NormalSample(np.arange(3.0), np.ones(3), counts=np.ones(3))
    np.testing.assert_array_equal(jax.vmap(lambda s: s.z + s.se)(sample), [1, 2, 3])
    assert jax.tree.map(lambda x: x[:2], sample).shape == (2,)
    swapped = sample.replace(z=np.inf, counts=None)
    assert type(swapped) is NormalSample and swapped.counts is None and swapped.se is sample.se
    assert sample.z.shape == (3,)


def test_rows_that_say_nothing_are_missing():
    for sample in (
        BinomialSample([0, 0], [3, 0]),
        PoissonSample([0, 0], [3, 0]),
        ScaledChiSquaredSample([0.5, 0], 4),
    ):
        assert np.isnan(sample.z).tolist() == [False, True]
