"""The study's results, with a row for each case and method."""

import pandas as pd


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """Coverage over the targets and z, and each target's length averaged over z."""
    keys = ["case", "method"]
    table = results.groupby(keys, sort=False).agg(
        runs=("runs", "first"),
        coverage=("coverage", "mean"),
        lowest=("coverage", "min"),
        together=("together", "first"),
        empty=("empty", "mean"),
        unbounded=("unbounded", "mean"),
        loose=("loose", "mean"),
        seconds=("seconds", "first"),
    )
    lengths = results.groupby([*keys, "target"]).length.mean().unstack()
    return table.join(lengths.add_prefix("length of "))
