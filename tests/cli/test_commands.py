import contextlib
import io
import os
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxeb as eb
from jaxeb.cli import main
from jaxeb.cli.catalog import METHODS
from jaxeb.cli.source import Source
from jaxeb.cli.specs import parse_priors, parse_spec

POLICIES = [103704, 14075, 1766, 255, 45, 6, 2]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        said = capsys.readouterr()
        assert stop.value.code == status, said.err
        return said

    return command


@pytest.fixture(scope="module")
def bichsel():
    priors = eb.DiscretePriors(np.arange(501) / 100)
    return eb.prepare(eb.examples.bichsel(), priors, eb.FLocalization())


def test_the_demo(run, tmp_path):
    said = run("intervals --example bichsel --out out.csv")
    assert all(name in said.out for name in ("AMARI", "F-localization", "DiscretePriors(501"))
    assert (tmp_path / "bichsel.png").read_bytes().startswith(b"\x89PNG")
    three = pd.read_csv("out.csv").query("z == 3").set_index("method")
    assert_allclose(three.npmle, 0.69, atol=0.01)
    assert three.lower.floc < three.lower.amari < 0.69 < three.upper.amari < three.upper.floc


def test_per_row_intervals_are_the_librarys_beside_the_input(run, tmp_path, bichsel):
    rows = "".join(f"00{z};{z};{count}\n" for z, count in enumerate(POLICIES))
    (tmp_path / "in.csv").write_text("estimate;Claims;n\n" + rows + "=A1;;5\n")
    said = run(
        "intervals in.csv --value claims --counts n --method floc --priors discrete=0:5:501 "
        "--per-row --out out.csv"
    )
    assert "family is poisson" in said.err
    assert "1 of 8 rows" in said.err
    found = pd.read_csv("out.csv", dtype={"estimate": str})
    assert list(found) == ["estimate", "Claims", "n", "estimate_eb", "lower", "upper", "status"]
    assert list(found.estimate) == [*(f"00{z}" for z in range(7)), "=A1"]
    assert list(found.status) == ["OK"] * 7 + ["MISSING"]
    expected = bichsel.confint(eb.PosteriorMean(eb.examples.bichsel()))
    assert_allclose(found.upper, [*expected.upper, np.nan], rtol=1e-3)


def test_the_pictures_of_an_analysis(bichsel):
    marginal, extremes = Figure().subplots(2)
    bars, band = eb.plot_marginal(bichsel, marginal).containers
    shares = np.array(POLICIES) / sum(POLICIES)
    assert_allclose([bar.get_height() for bar in bars][:7], shares)
    for bar, share in zip(band[:7], shares, strict=True):
        assert bar.get_y() < share < bar.get_y() + bar.get_height()

    target = eb.PosteriorMean(eb.PoissonSample(3))
    upper = eb.plot_extremes(bichsel, target, extremes).get_legend().get_texts()[1]
    assert upper.get_text().endswith(f"{bichsel.confint(target).upper:.3g}")


def test_shrink_adds_the_librarys_columns(run, tmp_path):
    rng = np.random.default_rng(0)
    z, se = 2 * rng.normal(size=2000), rng.uniform(0.5, 1.5, 2000)
    given = pd.DataFrame({"id": [f"{i:05}" for i in range(2000)], "z": z, "se": se, "unused": ""})
    given.to_csv("in.tsv.gz", sep="\t", index=False)
    run("shrink in.tsv.gz --value z --se se --threshold 1 --out out.parquet --plot out.png")
    found, expected = pd.read_parquet("out.parquet"), eb.shrink(eb.NormalSample(z, se), threshold=1)
    pd.testing.assert_frame_equal(found.iloc[:, :4], given.astype(str))
    assert_allclose(found.iloc[:, 4:], expected.to_frame())
    assert (tmp_path / "out.png").exists()


def test_shrink_prints_the_strongest_rows_and_scores_a_second_measurement(run, tmp_path):
    (tmp_path / "in.csv").write_text("name,b,s,b2,s2\nweak,1,1,0,1\nnone,,1,0,1\nbest,5,1,3,2\n")
    eb.save("prior", eb.NormalScaleMixtures([2.0]).with_weights([1]))
    given = "shrink in.csv --value b --se s --load prior"
    said = run(given).out
    assert "1 with svalue ≤ 0.05 (1 positive)" in said
    assert [line.split()[:2] for line in said.splitlines()[-2:]] == [["3", "best"], ["1", "weak"]]
    run(f"{given} --top 1 --again b2,s2 --out out.csv")
    found = pd.read_csv("out.csv")
    first = stats.norm.cdf(3.2 / np.sqrt(1.6))
    assert_allclose(found.prob_top, [1 - first, np.nan, first], atol=0.004)
    expected = stats.norm.logpdf([0, np.nan, 3], [0.8, 0, 4], np.sqrt([1.8, 1, 4.8]))
    assert_allclose(found.log_predictive, expected)
    assert "has no column 'gene'" in run(f"{given} --id gene", status=1).err


def test_a_saved_prior_scores_new_rows_and_refuses_other_data(run, tmp_path):
    (tmp_path / "new.csv").write_text("id,b,s\n007,3,1\n008,-1,2\n009,,1\n")
    eb.save("bare", eb.NormalScaleMixtures([2.0]).with_weights([1]))
    assert "give --family" in run("shrink new.csv --value b --load bare", status=1).err
    run("shrink new.csv --value b --se s --load bare --save fit")
    run("shrink new.csv --value b --se s --load fit --out out.csv")
    assert_allclose(pd.read_csv("out.csv").posterior_mean, [3 * 4 / 5, -4 / 8, np.nan])
    for options, cause in {
        "": "was fitted with --se",
        "--family poisson": "with --family normal, not poisson",
        "--se s --priors discrete=0": "takes no --priors",
        "--se s --out fit": "is the input file",
        "--se s --save new.csv": "is the input file",
    }.items():
        assert cause in run(f"shrink new.csv --value b --load fit {options}", status=1).err
    assert "fitted with --se" in run("shrink new.csv --statistic b --load fit", status=1).err
    assert "needs --value" in run("shrink new.csv --statistic s --ratio", status=1).err
    assert "holds no analysis" in run("intervals --load fit", status=1).err


def test_ratios_come_back_as_ratios(run, tmp_path):
    (tmp_path / "new.csv").write_text("id,OR,s\n007,3,1\n008,0.5,2\n009,,1\n")
    eb.save("bare", eb.NormalScaleMixtures([2.0]).with_weights([1]))
    given = "new.csv --value OR --se s --ratio --threshold 1.5"
    said = run(f"shrink {given} --load bare --save fit --level 0.5").out
    assert "a threshold of 1.5" in said and "2 with svalue ≤ 0.5 (1 positive)" in said
    run(f"shrink {given} --load bare --out out.csv")
    found, mean = pd.read_csv("out.csv"), np.log([3, 0.5, np.nan]) * [4 / 5, 4 / 8, 1]
    assert_allclose(found.posterior_mean, np.exp(mean))
    assert_allclose(found.credible_upper[0], np.exp(mean[0] + 1.959964 * 0.8**0.5), rtol=1e-5)
    assert "fitted with --ratio" in run("shrink new.csv --value OR --se s --load fit", status=1).err

    logs = np.random.default_rng(0).normal(0, 0.5**0.5, 500)
    pd.DataFrame({"OR": np.exp(logs)}).to_csv("in.csv")
    given = "in.csv --value OR --variance 0.25 --ratio --priors scale=0.5 --method floc=dkw"
    assert "for exp E[μ | z]" in run(f"intervals {given} --at 0.25,4 --out out.csv").out
    found = pd.read_csv("out.csv")[["z", "lower", "upper"]]
    assert_allclose(found, [[0.25, 0.5, 0.5], [4, 2, 2]], rtol=1e-4)
    run(f"intervals {given} --among 1:3 --out out.csv")
    found = pd.read_csv("out.csv").iloc[0]
    assert found.z_to == 3
    assert_allclose(np.log(found.mean_z), logs[(logs > 0) & (logs < np.log(3))].mean())


def test_a_saved_analysis_serves_new_rows_without_the_data(run, tmp_path, bichsel):
    run("intervals --example bichsel --method floc --save claims")
    (tmp_path / "new.csv").write_text("k\n" + "\n".join("3012456"))
    said = run("intervals new.csv --value k --load claims --per-row --out rows.csv")
    assert "of 119,853 units" in said.out
    assert "between 0 and 5, and 1 of the z" in said.err
    run("intervals --load claims --out grid.csv")
    expected = np.asarray(bichsel.confint(eb.PosteriorMean(eb.examples.bichsel())).upper)
    assert_allclose(pd.read_csv("grid.csv").upper, expected, rtol=1e-3)
    assert_allclose(pd.read_csv("rows.csv").upper, expected[[3, 0, 1, 2, 4, 5, 6]], rtol=1e-3)
    assert "no fitted prior" in run("shrink new.csv --value k --load claims", status=1).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--value x", "Its columns are 'z', 'se'"),
        ("", "one of 'z', 'se'"),
        ("--value z --se se", "data row 2 is -1"),
        ("--value z --trials 1", "not exceed trials"),
        ("--value z --se se --trials 3", "No family takes"),
        ("--value z --family binomial", "takes --trials"),
        ("--value z --level 95", "--level must lie strictly between"),
        ("--value z --at 0:1", "START:STOP:N"),
        ("--value z --at 0:1:99999999999", "the limit is 1,000,000"),
        ("--value z --exposure 2 --at 0.5", "whole numbers"),
        ("--value z --at 1 --per-row", "one or the other"),
        ("--value z --priors discrete=0:1:9000", "the limit is 5,000"),
        ("--value z --priors location=0:1:9", "needs a value for scale"),
        ("--value z --method best", "one of amari, floc"),
        ("--value z --target probability,low=0", "takes lower, upper"),
        ("--value z --out in.csv", "is the input file"),
    ],
)
def test_bad_input_gets_one_plain_message(run, tmp_path, options, cause):
    (tmp_path / "in.csv").write_text("z,se\n1,1\n2,-1\n")
    said = run(f"intervals in.csv {options}", status=1)
    assert cause in said.err
    assert said.err.startswith("Error: ")
    assert said.err.count("\n") == 1


def test_specs_build_what_they_name():
    priors = parse_priors(["discrete=0,1", "location=-3:3:61,scale=0.25", "scale=1:4:3:log"])
    assert priors.size == 66
    assert priors.a.b.locations[33] == 0.3
    assert_allclose(priors.b.scales, [1, 2, 4])
    amari = parse_spec("amari=dkw,criterion=mse,pilot-level=0.995", METHODS, "--method").build()
    assert (type(amari.pilot), amari.criterion, amari.pilot_level) == (eb.DKW, "mse", 0.995)


def read(path, cells, **options):
    path.write_text("\n".join(["z", *cells]))
    given = dict.fromkeys(Source._fields) | {"file": path, "value": "z", "noise": {}}
    return Source(**given | options).read()[0]


def test_censored_and_selected_cells(tmp_path):
    counts = read(tmp_path / "a.csv", ["1", "5+", ">5", "<2"], family="poisson")
    assert_array_equal(counts.ranges(), [[1, 5, 6, -np.inf], [1, np.inf, np.inf, 1]])
    p_values = read(tmp_path / "a.csv", ["0.05", "<0.05"], family="p-values")
    assert_allclose(p_values.ranges(), [[1.96, 1.96], [1.96, np.inf]], rtol=1e-4)
    published = read(tmp_path / "a.csv", ["-2.5", "1.2", "3"], selected_abs="1.96:")
    assert_array_equal(published.z, [-2.5, np.nan, 3])
    assert published.selection() == (1.96, np.inf, True)


@pytest.mark.parametrize("command", ["shrink", "intervals --method floc --at 0"])
def test_a_closed_pipe_loses_no_file(run, tmp_path, monkeypatch, command):
    rows = "".join(f"{z},{count}\n" for z, count in enumerate(POLICIES))
    (tmp_path / "in.csv").write_text("z,n\n" + rows)
    with monkeypatch.context() as patch, contextlib.ExitStack() as streams:
        for name in "stdout", "stderr":
            reader, writer = os.pipe()
            os.close(reader)
            patch.setattr(sys, name, streams.enter_context(open(writer, "w", buffering=1)))
        run(
            f"{command} in.csv --value z --counts n --priors discrete=0:5:501 "
            "--out out.csv --plot out.png --save fit"
        )
    assert len(pd.read_csv("out.csv")) == (7 if command == "shrink" else 1)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    assert eb.load("fit") is not None


def test_a_table_goes_from_a_pipe_to_a_pipe(tmp_path):
    eb.save(tmp_path / "prior", eb.NormalScaleMixtures([2.0]).with_weights([1]))
    options = f"shrink - --value OR --se s --load {tmp_path / 'prior'} --out -"
    command = [sys.executable, "-c", "from jaxeb.cli import main; main()", *options.split()]
    said = subprocess.run(command, input="OR,s\n3,1\n1,2\n", capture_output=True, text=True)
    assert_allclose(pd.read_csv(io.StringIO(said.stdout)).posterior_mean, [3 * 4 / 5, 4 / 8])
    assert "look like odds, risk or hazard ratios" in said.stderr


def test_slow_libraries_are_imported_only_on_use():
    slow = {"pandas", "matplotlib", "pyarrow", "rich", "scipy.stats"}
    check = f"import sys, jaxeb.cli; sys.exit(str({slow} & set(sys.modules)))"
    found = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True)
    assert found.stderr.strip() == "set()"


def test_shrink_takes_covariates_and_finds_them_again_in_new_rows(run, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(20, 60, 300), "site": rng.choice([*"12X"], 300)})
    table["z"] = rng.normal(table.age / 10 + 3 * (table.site == "2"), 1.1)
    table.loc[0, ["age", "site"]] = np.nan
    table.to_csv("in.csv", index=False)
    given = "--value z --covariate age --covariate site"
    said = run(f"shrink in.csv {given} --save fit.jaxeb --out out.csv --plot out.png")
    assert "location on age and site" in said.out
    found = pd.read_csv("out.csv").posterior_mean
    data = eb.NormalSample(table.z, covariates=table[["age", "site"]])
    assert_allclose(found, eb.shrink(data).posterior_mean, rtol=1e-6)

    table[table.site == "2"].to_csv("new.csv", index=False)
    run("shrink new.csv --value z --load fit.jaxeb --out new_out.csv")
    assert_allclose(pd.read_csv("new_out.csv").posterior_mean, found[table.site == "2"])
    table.assign(age=["4o", *table.age[1:]]).to_csv("slip.csv", index=False)
    assert "row 1: '4o' is not a number" in run(f"shrink slip.csv {given}", status=1).err


def test_sets_and_relativities_are_those_of_the_library(run, bichsel):
    same = "intervals --example bichsel --method floc --out out.csv"
    run(f"{same} --among 1: --among 2:3")
    found, claims = pd.read_csv("out.csv"), eb.examples.bichsel()
    own = bichsel.confint(eb.PosteriorMean(eb.Among(claims, [[1], [2]], [[np.inf], [3]])))
    assert_allclose(found[["lower", "upper"]].T, [own.lower, own.upper], rtol=1e-9)
    assert found.units.tolist() == [sum(POLICIES[1:]), sum(POLICIES[2:4])]
    run(f"{same} --at 1,2 --at-noise 0.5,1 --relative-to 0,1")
    at = eb.PosteriorMean(eb.PoissonSample([1, 2], np.array([[0.5], [1]])))
    own = bichsel.confint(eb.Relativity(at, eb.PosteriorMean(eb.PoissonSample(0))))
    assert_allclose(pd.read_csv("out.csv").upper, np.ravel(own.upper), rtol=1e-9)
    assert "takes the place of --at" in run(f"{same} --at 1 --among 1:", status=1).err


def test_sets_and_relativities_of_ratios_are_ratios(run):
    odds = np.exp(np.random.default_rng(0).normal(0, 0.1 * 10**0.5, 1500))
    pd.DataFrame({"OR": odds}).to_csv("in.csv")
    same = "intervals in.csv --value OR --se 0.1 --ratio --method floc --out out.csv"
    run(f"{same} --at 0.7,1.1,1.3 --relative-to 1.3")
    found = pd.read_csv("out.csv")
    truth = (found.z / 1.3) ** 0.9
    assert np.all((found.lower <= truth) & (truth <= found.upper))
    assert_allclose(found.estimate, truth, rtol=0.05)
    assert "by --relative-to" in run(f"{same} --minus 1", status=1).err
    run(f"{same} --among-abs 1.2:2")
    found, sizes = pd.read_csv("out.csv").iloc[0], np.maximum(odds, 1 / odds)
    mean = stats.gmean(sizes[(sizes >= 1.2) & (sizes <= 2)])
    assert_allclose([found.abs_z_from, found.abs_z_to, found.mean_abs_z], [1.2, 2, mean])
