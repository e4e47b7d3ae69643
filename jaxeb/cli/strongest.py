"""The rows that `jaxeb shrink` prints."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxeb.core.display import format_table
from jaxeb.shrinkage import Shrinkage

if TYPE_CHECKING:
    from jaxeb.files import Table

Columns = Mapping[str, np.ndarray]

_ROWS, _LONGEST_NAME = 10, 30
_ESTIMATES = ("posterior_mean", "credible_lower", "credible_upper")


def strongest_rows(
    result: Shrinkage, observed: Columns, columns: Columns, table: "Table", names: list[str]
) -> str:
    """A table of the first rows by what was asked for, with the cells that identify them."""
    if "prob_top" in columns:
        order, shown = "prob_top", ["prob_top"]
    elif result.threshold != 0:
        order, shown = "qvalue", ["qvalue", "prob_above", "expected_loss"]
    elif result.lfsr is not None:
        order, shown = "svalue", ["svalue", "prob_above", "expected_loss"]
    else:
        order, shown = "posterior_mean", []
    key = columns[order] if order.endswith("value") else -columns[order]
    last = min(_ROWS, key.size) - 1
    rows = np.flatnonzero((key <= (bar := np.partition(key, last)[last])) | np.isnan(bar))
    # Far out, all rates round to the same number.
    means = np.asarray(result.posterior_mean[rows])
    rows = rows[np.lexsort((-means if order == "prob_top" else -abs(means), key[rows]))][:_ROWS]
    if not (rows := rows[~np.isnan(key[rows])]).size:
        return "Every row is missing."
    numbers = {name: np.broadcast_to(x, key.shape)[rows] for name, x in observed.items()}
    numbers |= {name: columns[name][rows] for name in (*_ESTIMATES, *shown)}
    text = format_table({"row": rows + 1} | _cells(table, names, rows) | numbers)
    return f"The strongest {rows.size} of {key.size:,} rows, by {order}:\n{text}"


def _cells(table: "Table", names: list[str], rows: np.ndarray) -> dict[str, np.ndarray]:
    from jaxeb.files import heading

    found, start = {name: np.full(rows.size, "", object) for name in names}, 0
    for batch in table.batches() if names else ():
        for place in np.flatnonzero((start <= rows) & (rows < start + batch.num_rows)):
            for name, cells in found.items():
                cell = batch.column(table.position(name))[rows[place] - start].as_py()
                text = "" if cell is None else str(cell)[:_LONGEST_NAME]
                cells[place] = "".join(c if c.isprintable() else " " for c in text)
        if (start := start + batch.num_rows) > rows.max():
            break
    return {heading(name): cells for name, cells in found.items()}
