"""Cells as numbers, however people spell them."""

import contextlib
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxeb.files.table import Table

_MISSING = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", ".", "-", "–", "—"]
# As C, Excel and SPSS print them, and then the codes of Stata and SAS.
_MISSING += ["-nan", "#na", "#null!", *(f".{code}" for code in string.ascii_lowercase + "_")]
_NO_LABEL = ["", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "."]
_RELATIONS = {"<": r"^<\s*", "<=": r"^(<=|≤)\s*", ">": r"^>\s*", ">=": r"^(>=|≥)\s*|\s*\+$"}
_TOTAL = re.compile(r"(?i)\b(totals?|sum|summe|gesamt|all)\b")
_MOST_NUMERALS = 50
_SPACES = " '’\u00a0\u202f"


class Column(NamedTuple):
    """Numbers, NaN where missing. `censored` has the rows of cells like "<0.05", by their sign."""

    values: np.ndarray
    censored: dict[str, np.ndarray]


def read_numbers(table: Table, names: Sequence[str], decimal: str | None = None) -> list[Column]:
    """The named columns. The decimal mark is taken from the first rows unless it is given."""
    indices = list(map(table.position, names))
    parts: list[list[Column]] = [[] for _ in names]
    start = 0
    for batch in table.batches():
        columns = list(map(batch.column, indices))
        decimal = decimal or _decimal_mark(table, columns)
        for name, cells, found in zip(names, columns, parts, strict=True):
            found.append(_parse(cells, decimal or ".", f"{table.path}, column {name!r}", start))
        start += batch.num_rows
        if batch.num_rows:
            last_row = [cells[-1].as_py() for cells in batch.columns]
    if start == 0:
        raise ValueError(f"{table.path} has a header but no rows.")
    numbers = list(map(_concatenate, parts))
    # Arrow would keep the parts' memory, which NumPy cannot use.
    del parts, found
    pa.default_memory_pool().release_unused()
    if _is_total(last_row, numbers):
        raise ValueError(f"The last row of {table.path} is a total of the others: delete it.")
    return numbers


def read_labels(table: Table, name: str) -> np.ndarray:
    """The column's cells as text, or None where they are empty or NA."""
    index = table.position(name)
    cells = pa.chunked_array([batch.column(index).cast(pa.string()) for batch in table.batches()])
    text = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(text, pa.array(_NO_LABEL)), None, text).to_numpy()


def read_spellings(table: Table, name: str, rows: np.ndarray) -> list[str]:
    """How the numbers in these ascending rows were printed, for what a float does not keep."""
    index, start, found = table.position(name), 0, []
    for batch in table.batches():
        here = rows[slice(*np.searchsorted(rows, [start, start + batch.num_rows]))] - start
        if here.size:
            text = _tidy(batch.column(index).take(here))[0]
            found += pc.replace_substring(text, ",", ".").to_pylist()
        if len(found) == rows.size:
            break
        start += batch.num_rows
    return found


def read_covariate(table: Table, name: str, decimal: str | None = None) -> np.ndarray:
    """Numbers if every cell is one, and otherwise labels."""
    try:
        (column,) = read_numbers(table, [name], decimal)
        return read_labels(table, name) if column.censored else column.values
    except ValueError:
        labels = read_labels(table, name)
        distinct = pc.unique(pa.array(labels, pa.string()))
        # A slip among many numbers must not turn them all into labels.
        if _matching(distinct, r"^[+−-]?\d*[.,]?\d+([eE][+-]?\d+)?$").sum() > _MOST_NUMERALS:
            raise
        return labels


def _is_total(last_row: list[Any], numbers: list[Column]) -> bool:
    """A label alone is not enough, since "total" may be one of the words being counted."""
    labelled = any(isinstance(cell, str) and _TOTAL.search(cell) for cell in last_row)
    return labelled and any(
        values.size > 2 and np.isclose(values[-1], np.nansum(values[:-1]), rtol=5e-3, atol=0)
        for values, _ in numbers
    )


def _pattern(decimal: str) -> str:
    """A number whose thousands may be set apart, by spaces or by the other mark."""
    grouped = rf"[1-9]\d{{0,2}}([{_SPACES}{_other(decimal)}]\d{{3}})+"
    return rf"^[+-]?((({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf(inity)?)$"


def _other(decimal: str) -> str:
    return "," if decimal == "." else "."


def _is_numeric(cells: pa.Array) -> bool:
    kind = cells.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _tidy(cells: pa.Array) -> tuple[pa.Array, dict[str, np.ndarray]]:
    """Lower-case text, null where missing, and the rows that had each sign of censoring."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells.cast(pa.string())))
    text = pc.if_else(pc.is_in(text, pa.array(_MISSING)), None, text)
    text, censored = pc.replace_substring(text, "−", "-"), {}
    if _matching(text, r"^[<>≤≥]|\+$").any():
        # The two-character signs go first, or their = would be left behind.
        for sign in sorted(_RELATIONS, key=len, reverse=True):
            censored[sign] = np.flatnonzero(_matching(text, _RELATIONS[sign]))
            text = pc.replace_substring_regex(text, _RELATIONS[sign], "", max_replacements=1)
    return text, censored


def _matching(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _decimal_mark(table: Table, columns: list[pa.Array]) -> str | None:
    """The mark that the cells prove, or None if they have neither."""
    texts = [_tidy(cells)[0] for cells in columns if not _is_numeric(cells)]
    text = pa.concat_arrays([pa.array([], pa.string()), *texts])
    as_point, as_comma = _matching(text, _pattern(".")), _matching(text, _pattern(","))
    only_point, only_comma = (as_point & ~as_comma).sum(), (as_comma & ~as_point).sum()
    if only_point or only_comma:
        return "." if only_point >= only_comma else ","
    # Files with decimal commas are the ones that have semicolons between their cells.
    doubtful = as_point & _matching(text, "[.,]" if table.delimiter == ";" else ",")
    if doubtful.any():
        raise ValueError(
            f"In {table.path}, the mark in {text[doubtful.argmax()].as_py()!r} may be a decimal "
            "mark or may set thousands apart. Name the decimal mark: --decimal . or --decimal ,"
        )
    return "." if _matching(text, "[.]").any() else None


def _parse(cells: pa.Array, decimal: str, where: str, start: int) -> Column:
    if decimal == "." or _is_numeric(cells):
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return Column(_floats(cells), {})
    text, censored = _tidy(cells)
    wrong = text.is_valid().to_numpy(zero_copy_only=False) & ~_matching(text, _pattern(decimal))
    if wrong.any():
        _refuse(cells, np.flatnonzero(wrong), decimal, where, start)
    text = pc.replace_substring_regex(text, f"[{_SPACES}{_other(decimal)}]", "")
    values = _floats(pc.replace_substring(text, ",", "."))
    return Column(values, {sign: start + rows for sign, rows in censored.items() if rows.size})


def _floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _refuse(cells: pa.Array, rows: np.ndarray, decimal: str, where: str, start: int) -> NoReturn:
    cell = str(cells[rows[0]].as_py())
    advice = "Correct it, or leave it empty if it is missing."
    if _other(decimal) in cell:
        advice = f"The decimal mark is taken to be {decimal!r}; --decimal changes it."
    raise ValueError(
        f"{where}, data row {start + rows[0] + 1:,}: {cell[:60]!r} is not a number. {advice}"
    )


def _concatenate(parts: list[Column]) -> Column:
    censored = {
        sign: np.concatenate(rows)
        for sign in _RELATIONS
        if (rows := [part.censored[sign] for part in parts if sign in part.censored])
    }
    return Column(np.concatenate([part.values for part in parts]), censored)
