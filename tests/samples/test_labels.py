import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxeb as eb
from jaxeb.samples.rows import take_rows

Z = np.array([1.0, 2.0, 3.0])
TABLE = {"age": [30, None, 50], "site": ["b", "a", None]}


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
def test_a_table_gives_numbers_and_codes(make):
    found = eb.NormalSample(Z, covariates=make(TABLE)).covariates
    assert (found.names, found.labels) == (("age", "site"), (None, ("a", "b")))
    assert_array_equal(found.columns, [[30, np.nan, 50], [1, 0, np.nan]])


def test_vectors_and_matrices():
    def of(given, z=Z):
        return eb.PoissonSample(z, covariates=given).covariates

    assert of(Z).names == ("x",) and of(pl.Series("dose", Z)).names == ("dose",)
    assert of(pd.Series([7, 5, 7], dtype="category")).labels == (("5", "7"),)
    mixed = of([[1, "u"], [2, "v"], [3, "u"]])
    assert mixed.labels == (None, ("u", "v"))
    assert_array_equal(mixed.columns, [Z, [0, 1, 0]])
    assert eb.PosteriorMean(eb.NormalSample(2.0, covariates=Z)).shape == (3,)
    assert_array_equal(jax.jit(lambda x: of(x).columns)(np.c_[Z, -Z]), [Z, -Z])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"covariates": {"age": [1, 2]}}, r"age has shape \(2,\)"),
        ({"covariates": [1, np.inf, 2]}, "'x' must be finite.*row 1"),
        ({"covariates": {}}, "no columns"),
        ({"covariates": pd.DataFrame(np.ones((3, 2)), columns=["a", "a"])}, "two columns"),
        ({"clusters": ["a", None, "b"]}, "clusters must have a label.*row 1"),
        ({"clusters": np.array([1, 2, np.nan])}, "clusters must have a label.*row 2"),
        ({"clusters": [1, 2]}, r"clusters has shape \(2,\)"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        eb.NormalSample(Z, **given)


def test_a_label_has_one_code_in_every_chunk():
    def codes(labels):
        return eb.NormalSample(Z, clusters=labels).clusters

    assert_array_equal(codes(["a", "b", "a"])[:2], codes(pl.Series(["c", "a", "b"]))[1:])
    assert_array_equal(codes(["7", "1.5", "-2"]), codes(np.array([7, 1.5, -2])))
    assert_array_equal(jax.jit(codes)(Z / 2), codes(Z / 2))
    assert len({*codes(["07", "7", "x"]), *codes(2**62 + np.arange(3))}) == 6
    assert not jax.jit(lambda c: eb.NormalSample(Z, clusters=c).is_valid()[0])(Z * np.nan)


def test_they_follow_their_rows_through_wrappers():
    plain = eb.StudentSample(Z, 1, 4, covariates=TABLE, clusters=["a", "b", "c"])
    data = eb.SelectedSample(eb.CensoredSample.beyond(plain, at_least=3), lower=0)
    rows = take_rows(data, np.array([2, 0])).plain()
    assert_array_equal(rows.covariates.columns[0], [50, 30])
    assert_array_equal(rows.clusters, plain.clusters[[2, 0]], strict=True)
    assert data.template.covariates is data.template.clusters is None
    assert eb.PosteriorMean(plain).at.clusters is None
    assert_array_equal(eb.SelectedSample(plain, 0, clusters=[4, 4, 5]).clusters, [4, 4, 5])


def test_one_prior_for_all_units_ignores_them():
    prior = eb.NormalScaleMixtures([1.0]).with_weights([1.0])
    data = eb.NormalSample(Z, covariates=TABLE, clusters=[1, 1, 2])
    assert_allclose(eb.PosteriorMean(data)(prior), Z / 2)
