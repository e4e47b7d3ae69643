"""Simulated results, laid out as the tools that people use write them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxeb as eb
from jaxeb.cli.source import Source
from jaxeb.families.reported import sizes

RNG = np.random.default_rng(0)
SE = RNG.uniform(0.1, 0.4, 60)
B = RNG.normal(0, 0.3 + SE)
Z, IDS, Q = B / SE, [f"rs{i}" for i in range(60)], stats.norm.isf(0.025)
P, T_P, T_Q = 2 * stats.norm.sf(abs(Z)), 2 * stats.t.sf(abs(Z), 7.5), stats.t.isf(0.025, 7.5)
ODDS = {"OR": np.exp(B), "L95": np.exp(B - Q * SE), "U95": np.exp(B + Q * SE)}


def frame(**columns):
    return pd.DataFrame(columns, IDS)


LIMMA = {"logFC": B, "CI.L": B - T_Q * SE, "CI.R": B + T_Q * SE, "t": Z, "P.Value": T_P, "B": 1}
PLINK_2 = {"#CHROM": 1, "ID": IDS, "TEST": "ADD", **ODDS, "LOG(OR)_SE": SE, "Z_STAT": Z, "P": P}
TABLES = {
    "limma.txt": frame(**LIMMA).to_csv(sep="\t", index_label=False, quoting=2),
    "edger.csv": frame(logFC=B, logCPM=5.0, LR=Z**2, PValue=P, FDR=P).to_csv(quoting=2),
    "metafor.csv": frame(author="Hart & Sutherland", yi=B, vi=SE**2).to_csv(quoting=2),
    "plink.assoc": frame(CHR=1, SNP=IDS, CHISQ=Z**2, P=P, SE=SE, **ODDS).to_string(index=False),
    "plink2.glm.logistic.hybrid": frame(**PLINK_2, ERRCODE=".").to_csv(sep="\t", index=False),
    "step2.regenie": frame(
        CHROM=1, ID=IDS, BETA=B, SE=SE, CHISQ=Z**2, LOG10P=-np.log10(P), EXTRA="NA"
    ).to_csv(sep=" ", index=False),
}


@pytest.fixture
def read(tmp_path):
    def reading(text, **options):
        path = tmp_path / (text if text in TABLES else "a.csv")
        path.write_text(TABLES.get(text, text))
        fields = {key: options.pop(key, None) for key in Source._fields}
        return Source(**fields | {"file": path, "noise": options}).read().data

    return reading


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("limma.txt", {"value": "logFC", "statistic": "t"}),
        ("limma.txt", {"value": "logFC", "p": "P.Value", "df": "7.5", "family": "known-scale"}),
        ("limma.txt", {"value": "logFC", "ci": "CI.L,CI.R", "df": "7.5"}),
        ("edger.csv", {"value": "logFC", "p": "PValue"}),
        ("metafor.csv", {"value": "yi", "variance": "vi"}),
        ("plink.assoc", {"value": "OR", "se": "SE", "ratio": True}),
        ("plink.assoc", {"value": "OR", "ci": "L95,U95", "ratio": True}),
        ("plink2.glm.logistic.hybrid", {"value": "OR", "se": "LOG(OR)_SE", "ratio": True}),
        ("plink2.glm.logistic.hybrid", {"value": "OR", "p": "P", "ratio": True}),
        ("step2.regenie", {"value": "BETA", "log10p": "LOG10P"}),
    ],
)
def test_each_tools_table_gives_the_estimates_and_their_errors(read, name, options):
    data = read(name, **options)
    assert_allclose([data.z, data.noise], [B, SE], atol=2e-6)
    assert isinstance(data, eb.StudentSample) == ("df" in options)


def test_the_library_takes_the_same():
    narrow = np.exp(B + np.outer([-1, 1], stats.norm.isf(0.05) * SE))
    for data in [
        eb.NormalSample.from_results(B, variance=SE**2),
        eb.NormalSample.from_results(B, statistic=Z),
        eb.NormalSample.from_results(B, log10p=-np.log10(P)),
        eb.NormalSample.from_results(np.exp(B), ci=narrow, ci_level=0.9, ratio=True),
        eb.StudentSample.from_results(B, p=T_P, df=7.5),
    ]:
        assert_allclose([data.z, data.noise], [B, SE], atol=1e-9)
    silent = eb.NormalSample.from_results([1, 0, np.inf, 2], p=[0.9, 0.1, 0.1, 1], ratio=True)
    assert_allclose(silent.se, [np.nan, np.nan, np.nan, np.inf])


def test_p_values_beyond_a_float_and_printed_zeros(read):
    cells = ["1e-400", "4.9e-324", "0.000", "0", "1", "0.05"]
    text = "\n".join(["p", *cells])
    lower = [42.83, 38.49, stats.norm.isf(0.00025), 42.83, 0, 1.96]
    for data in (
        read(text, value="p", family="p-values"),
        read(text, p="p"),
        eb.FoldedNormalSample.from_p_values(cells),
    ):
        assert_allclose(data.lower, lower, atol=0.005)
        assert list(np.isinf(data.upper)) == [False, False, True, True, False, False]
    with pytest.warns(UserWarning, match="In 2 of the rows.* leaves the standard error open"):
        data = read("b,p\n2,0.000\n-2,<0.001\n1,1E-400\n", value="b", p="p")
    assert_allclose(data.se, [2 / lower[2], 2 / stats.norm.isf(0.0005), 1 / 42.83], rtol=2e-4)


@pytest.mark.parametrize("rounded", ["ratios", "statistics", "p-values"])
def test_rounding_does_not_tie_the_errors_to_the_statistics(rounded):
    rng = np.random.default_rng(1)
    se = rng.uniform(0.002, 0.02, 50_000)
    b = rng.normal(rng.normal(0, 0.05, se.size) * (rng.random(se.size) < 0.05), se)
    p = 2 * stats.norm.sf(abs(b / se))
    given = {
        "ratios": {"value": np.exp(b).round(3), "p": p, "ratio": True},
        "statistics": {"value": b, "statistic": (b / se).round(2)},
        "p-values": {"value": b, "p": np.char.mod("%.3f", p)},
    }
    with pytest.warns(UserWarning, match="leaves the standard error open"):
        found = eb.NormalSample.from_results(**given[rounded]).se
    for rows in p > 0.98, p < 0.0005:
        quartiles = [np.quantile(x[rows], [0.25, 0.5, 0.75]) for x in (found, se)]
        assert_allclose(*quartiles, rtol=0.15)


@pytest.mark.parametrize("df", [4, 60, 5000])
@pytest.mark.parametrize("log10p", [99, 101, 400])
def test_far_t_quantiles_have_their_tail(df, log10p):
    t, log_density = sizes(log10p, df), stats.t(df).logpdf
    share = integrate.quad(
        lambda x: np.exp(log_density(t * x) - log_density(t)), 1, 1e3, points=[1.01, 2]
    )
    found = log_density(t) + np.log(2 * t * share[0])
    assert -found / np.log(10) == pytest.approx(log10p, abs=2e-3)


def test_a_selection_is_on_the_column_that_was_given(read):
    text = "b,p,l\n0.7,0.05,1.30103\n-3,0.001,3\n1,0.2,0.7\n"
    alone = read(text, value="p", family="p-values", selected="0:0.05")
    assert_allclose(alone.z, [Q, stats.norm.isf(0.0005), np.nan])
    assert_allclose(alone.selection()[:2], [Q, np.inf])
    for options in {"p": "p", "selected": "0:0.05"}, {"log10p": "l", "selected": "1.30103:"}:
        data = read(text, value="b", **options)
        assert_allclose(data.z, [0.7, -3, np.nan])
        assert_allclose([data.lower, data.absolute, data.standardized], [Q, 1, 1], rtol=1e-6)


def test_signed_values_are_folded(read):
    data = read("z\n-1.5\n2\n<-3\n>4\n", value="z", family="folded")
    assert_allclose(data.ranges(), [[1.5, 2, 3, 4], [1.5, 2, np.inf, np.inf]])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"se": "s", "p": "p"}, "Each of --se, --p gives"),
        ({"ratio": True}, "--ratio needs"),
        ({"ratio": True, "se": "s"}, "Ratios must not be negative.*data row 2 is -1"),
        ({"variance": "b"}, "variance must not be negative: data row 2"),
        ({"p": "s"}, r"p must lie in \[0, 1\]: data row 2 is 2"),
        ({"log10p": "b"}, "not negative: data row 2"),
        ({"ci": "s"}, "two columns"),
        ({"ci": "s,p"}, "between its lower and upper limits"),
        ({"p": "p", "selected": "1.96:"}, "use --selected-abs"),
    ],
)
def test_a_wrong_option_is_named(read, options, cause):
    with pytest.raises(ValueError, match=cause):
        read("b,s,p\n1,1,0.1\n-1,2,0.2\n", value="b", **options)


def test_likely_mistakes_get_a_warning(read):
    with pytest.warns(UserWarning, match="χ² or F"):
        read("edger.csv", value="logFC", statistic="LR")
    with pytest.warns(UserWarning, match="raw p-values"):
        read("edger.csv", value="logFC", p="FDR")
    with pytest.warns(UserWarning, match="Add --ratio"):
        eb.NormalSample.from_results(ODDS["OR"], ci=(ODDS["L95"], ODDS["U95"]))
