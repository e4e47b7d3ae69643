"""A large results file through the command line. Data are simulated."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.special import log_ndtr

from benchmarks.table import Check, Table, at_most
from benchmarks.timing import timed_command

_ROWS = 10**7


def write_regenie(path: Path, n: int) -> np.ndarray:
    """A table as REGENIE lays it out, in which 5% of the variants have an effect; and those."""
    rng, row = np.random.default_rng(0), np.arange(n)
    se, effects = rng.uniform(0.002, 0.02, n), (rng.random(n) < 0.05) * rng.normal(0, 0.02, n)
    beta = rng.normal(effects, se)
    columns = {"CHROM": row * 22 // n + 1, "GENPOS": row * 25, "ID": np.char.mod("rs%d", row)}
    columns |= {"ALLELE0": pa.repeat("A", n), "ALLELE1": pa.repeat("G", n)}
    columns |= {"A1FREQ": rng.random(n).round(6), "N": pa.repeat(400_000, n)}
    columns |= {"TEST": pa.repeat("ADD", n), "BETA": beta.round(8), "SE": se.round(8)}
    columns["CHISQ"] = ((beta / se) ** 2).round(5)
    columns["LOG10P"] = (-(log_ndtr(-abs(beta / se)) + np.log(2)) / np.log(10)).round(6)
    options = pyarrow.csv.WriteOptions(delimiter=" ", quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns | {"EXTRA": pa.repeat("NA", n)}), path, options)
    return effects


def results_file(table: Table) -> None:
    """`jaxeb shrink` from text to text, with the standard errors taken from −log₁₀ p."""
    for n in _ROWS, 1000:
        with tempfile.TemporaryDirectory() as folder:
            given, out = Path(folder) / "step2.regenie", Path(folder) / "out.csv"
            effects = write_regenie(given, n)
            command = [sys.executable, "-c", "import jaxeb.cli; jaxeb.cli.main()", "shrink"]
            command += [str(given), "--value", "BETA", "--log10p", "LOG10P", "--out", str(out)]
            timing = timed_command(*command)
            wanted = pyarrow.csv.ConvertOptions(
                include_columns=["BETA", "posterior_mean", "svalue"]
            )
            raw, mean, svalue = map(np.asarray, pyarrow.csv.read_csv(out, None, None, wanted))
        share = np.nanmean((mean - effects) ** 2) / np.mean((raw - effects) ** 2)
        checks = [Check(mean.size == n, "every row"), at_most(share, 0.2, "share of squared error")]
        if n == _ROWS:
            wrong = np.mean((mean * effects)[svalue <= 0.05] <= 0)
            checks.append(at_most(wrong, 0.055, "false signs among `svalue` ≤ 0.05"))
        table.add(f"`jaxeb shrink`, {n:,} rows, the whole process", timing, *checks, alone=True)
