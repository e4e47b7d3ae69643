import jax
import numpy as np
import pytest

from jaxeb.families import BinomialSample, NormalSample, PoissonSample
from jaxeb.summary import passes, summarize
from jaxeb.summary.cuts import below

RNG = np.random.default_rng(0)
Z = 2 * RNG.standard_normal(3000)
SE = np.exp(RNG.standard_normal(3000) / 2)


def finite(cuts):
    return np.asarray(cuts)[np.isfinite(cuts)]


def units_up_to(summary, points):
    return below(summary.tally.counts.sum(0), summary.layout.cuts, np.asarray(points, float))


def assert_same_tally(a, b):
    for x, y in zip(jax.tree.leaves(a.tally), jax.tree.leaves(b.tally), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-10, atol=1e-9)


def test_default_cuts_lie_midway_between_neighbours_and_reach_the_tails():
    cuts, ordered = finite(summarize(NormalSample(Z)).default_cuts), np.sort(Z)
    rank = np.searchsorted(ordered, cuts)
    np.testing.assert_allclose(cuts, (ordered[rank - 1] + ordered[rank]) / 2)
    assert 200 <= cuts.size <= 255 and rank[0] <= 2 and rank[-1] >= Z.size - 2


def test_default_cuts_scale_with_z_and_ignore_noise_bins_and_an_outlier():
    cuts = summarize(NormalSample(Z)).default_cuts
    scaled = summarize(NormalSample(1e-6 * Z, 1e-6 * SE), bins=[0.0, 1e-6])
    np.testing.assert_allclose(scaled.default_cuts, 1e-6 * cuts)
    wild = summarize(NormalSample(np.where(Z.max() == Z, 883.0, Z))).default_cuts
    np.testing.assert_array_equal(finite(wild)[:-1], finite(cuts)[:-1])


@pytest.mark.parametrize(
    ("sample", "cuts"),
    [
        (PoissonSample(np.arange(7), counts=[103704, 14075, 1766, 255, 45, 6, 2]), range(7)),
        (PoissonSample([1000, 1003]), range(999, 1004)),
        (PoissonSample(np.zeros(10)), [0]),
        (BinomialSample([0, 3, 1], [5, 3, 9]), range(4)),
    ],
)
def test_small_counts_are_cut_at_every_integer(sample, cuts):
    np.testing.assert_array_equal(finite(summarize(sample).default_cuts), cuts)


@pytest.mark.parametrize("most_trials", [5, 5000])
def test_a_summary_stands_in_for_its_rows(most_trials):
    rng = np.random.default_rng(2)
    trials = rng.integers(1, most_trials, 3000)
    z = rng.binomial(trials, rng.beta(2, 1, 3000))
    rows = summarize(BinomialSample(z, trials)).as_sample()
    assert rows.is_valid().all() and rows.counts.sum() == 3000
    np.testing.assert_allclose(rows.counts @ rows.z, z.sum(), rtol=0.02)
    rows = summarize(NormalSample(Z, SE)).as_sample()
    assert (rows.z.min(), rows.z.max()) == (Z.min(), Z.max())


def test_one_value_gets_a_cell_of_its_own():
    low, high = finite(summarize(NormalSample(1.5)).default_cuts)
    assert low < 1.5 < high


def test_cells_are_closed_on_the_right_and_counts_repeat_rows():
    z, counts = np.array([-1.0, 0.0, 0.5, 1.0, 2.0]), np.array([3, 1, 0, 4, 2])
    for sample in NormalSample(z, counts=counts), NormalSample(np.repeat(z, counts)):
        summary = summarize(sample, bins=[1.0, 0.0, 1.0])
        np.testing.assert_array_equal(units_up_to(summary, [0, 1, np.inf]), [4, 8, 10])


def test_arrays_of_any_shape_and_dtype_are_read_by_row():
    z = RNG.poisson(3, (40, 30)).astype(np.int16)
    exposure = RNG.integers(1, 4, 40).astype(np.float32)
    flat = summarize(PoissonSample(z.T.ravel(), np.tile(exposure, 30)))
    assert_same_tally(summarize(PoissonSample(z.T, exposure)), flat)


@pytest.mark.parametrize("se", [1.0, SE])
def test_summaries_of_chunks_add_up(se):
    whole = summarize(NormalSample(Z, se))
    rows = np.array_split(np.arange(Z.size), 3)
    chunks = [NormalSample(Z[i], se if np.isscalar(se) else se[i]) for i in rows]
    for total in sum(summarize(c, like=whole) for c in chunks), summarize(chunks, like=whole):
        assert_same_tally(total, whole)
        np.testing.assert_array_equal(total.cuts, whole.cuts)
        assert total.equal_noise == np.isscalar(se)


def test_a_sorted_stream_is_counted_exactly_and_still_cut_finely():
    summary = summarize(NormalSample(z) for z in np.array_split(np.sort(Z), 50))
    cuts = finite(summary.default_cuts)
    units = units_up_to(summary, cuts)
    np.testing.assert_array_equal(units, (cuts[:, None] >= Z).sum(1))
    assert np.diff(units, prepend=0, append=Z.size).max() < 0.1 * Z.size


@pytest.mark.parametrize("per_unit", [False, True])
def test_blocks_of_a_memory_map_give_the_same_tally_and_compile_once(
    per_unit, tmp_path, monkeypatch
):
    np.save(tmp_path / "z.npy", Z)
    z = np.load(tmp_path / "z.npy", mmap_mode="r")
    samples = [NormalSample(z[:n], SE[:n] if per_unit else 2.0) for n in (3000, 2345)]
    expected = [summarize(sample) for sample in samples]
    traces, tally = [], passes.tally

    def counted(layout, rows):
        traces.append(isinstance(rows.z, jax.core.Tracer))
        return tally(layout, rows)

    monkeypatch.setattr(passes, "tally", counted)
    monkeypatch.setattr(passes, "BLOCK", 700)
    monkeypatch.setattr(passes, "HOST_ROWS", 700)
    for sample, whole in zip(samples, expected, strict=True):
        assert_same_tally(summarize(sample), whole)
    assert sum(traces) == per_unit


def test_cuts_reach_the_tails_beyond_the_subsample():
    z = np.random.default_rng(1).standard_normal(2_000_000)
    summary = summarize(NormalSample(z))
    units = units_up_to(summary, finite(summary.default_cuts))
    assert units[0] < 10 and units[-1] > z.size - 10 and summary.n == z.size


def test_a_long_pass_shows_progress_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    summarize(NormalSample(Z))
    assert capsys.readouterr().err == ""
    summarize([NormalSample(np.zeros(1 << 18))] * 65)
    assert "Reading rows" in capsys.readouterr().err


def test_bad_traced_values_clear_the_flag_of_their_own_data_set():
    z, se = np.tile(Z[:50], (3, 1)), np.tile(SE[:50], (3, 1))
    z[1, 4], se[2, 7] = np.nan, -1.0
    valid = jax.jit(jax.vmap(lambda z, se: summarize(NormalSample(z, se)).valid))(z, se)
    assert valid.tolist() == [True, False, False]


def test_refusals_name_their_cause():
    summary = summarize(NormalSample(Z), bins=[0.25])
    assert summarize(summary, bins=[0.25]) is summary
    cases = {
        "like=first": lambda: summary + summarize(NormalSample(Z[:100]), bins=[0.25]),
        "cut points of the summary.*0.3": lambda: summarize(summary, bins=[0.3]),
        "pass them to summarize": lambda: summarize(NormalSample(Z), like=summary, bins=[0.3]),
        "one family": lambda: summarize([NormalSample(Z), PoissonSample(1)]),
        "no chunks": lambda: summarize([]),
        "must be a sample": lambda: summarize(Z),
        "bins must be finite": lambda: summarize(NormalSample(Z), bins=[np.nan]),
        "Leave bins out": lambda: jax.grad(lambda z: summarize(NormalSample(z), bins=[0]).n)(Z),
        "Pass one sample": lambda: jax.grad(lambda z: summarize([NormalSample(z)]).n)(Z),
        "they are counts": lambda: jax.grad(lambda z: summarize(PoissonSample(z)).n)(3.0),
        "in trials": lambda: jax.grad(lambda n: summarize(BinomialSample(1, n)).n)(3.0),
        "in bins": lambda: jax.grad(lambda b: summarize(NormalSample(Z), bins=b).n)(Z[:2]),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()
