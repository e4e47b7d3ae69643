"""Excel workbooks."""

import contextlib
import datetime
import math
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.exceptions import IllegalCharacterError

from jaxeb.files.table import HEAD_ROWS, Table, header_score

_LONGEST_TEXT = 32_767

Rows = list[Sequence[Any]]


def open_workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> Table:
    sheets = {name: rows for name, rows in _sheets(path, data_only=True).items() if rows}
    if sheet is not None and sheet not in sheets:
        raise ValueError(f"{path} has no sheet {sheet!r}. Those with data are {list(sheets)}.")
    if not sheets:
        raise ValueError(f"{path} is empty.")
    headers = {name: _header(rows, wanted) for name, rows in sheets.items()}
    if sheet is None:
        complete = [name for name, (score, _) in headers.items() if score[0] == len(wanted)]
        if len(complete) > 1:
            raise ValueError(f"The sheets {complete} of {path} all have the columns: use --sheet.")
        sheet = max(headers, key=lambda name: headers[name][0])
    top, rows = headers[sheet][1], sheets[sheet]
    if any(None in row for row in rows):
        # A formula that was never calculated, such as an identifier =A1, has only its text.
        written = _sheets(path, data_only=False)[sheet]
        rows = [
            [formula if value is None else value for value, formula in zip(*pair, strict=True)]
            for pair in zip(rows, written, strict=True)
        ]
    columns = [c for c in zip(*rows[top:], strict=True) if any(cell is not None for cell in c)]
    names = [_text(column[0]) for column in columns]
    batch = pa.record_batch([_array(column[1:]) for column in columns], names)
    return Table(path, names, lambda: iter([batch]))


def write_workbook(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    table = pa.Table.from_batches(batches)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")

    def cell(value: Any) -> Any:
        if value == "" or (isinstance(value, float) and math.isnan(value)):
            return None
        if value is None or _is_native(value):
            return value
        text = str(value)
        if len(text) > _LONGEST_TEXT or "\ufffe" in text or "\uffff" in text:
            raise IllegalCharacterError
        text_cell = WriteOnlyCell(sheet, text)
        # Otherwise text that starts with = would become a formula.
        text_cell.data_type = "s"
        return text_cell

    columns = [_numbers_if_lossless(column.to_pylist()) for column in table.columns]
    for number, row in enumerate([table.column_names, *zip(*columns, strict=True)]):
        try:
            sheet.append(list(map(cell, row)))
        except IllegalCharacterError:
            sheet.close()
            raise ValueError(
                f"Data row {number:,} has a control character or too long a text for xlsx: "
                "write CSV or Parquet."
            ) from None
    book.save(path)


def _sheets(path: Path, data_only: bool) -> dict[str, Rows]:
    """The rows of each sheet, all of one length."""
    with warnings.catch_warnings():
        # They are about styles and extensions, which do not touch the values.
        warnings.simplefilter("ignore", UserWarning)
        book = openpyxl.load_workbook(path, read_only=True, data_only=data_only)
        with contextlib.closing(book):
            return {sheet.title: _rectangle(sheet) for sheet in book.worksheets}


def _rectangle(sheet: Any) -> Rows:
    # The size that a file states for a sheet may be too small, which would cut rows off.
    sheet.reset_dimensions()
    rows = list(sheet.iter_rows(values_only=True))
    while rows and not rows[-1]:
        rows.pop()
    width = max(map(len, rows), default=0)
    return [(*row, *[None] * (width - len(row))) for row in rows]


def _header(rows: Rows, wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    scores = [header_score(list(map(_text, row)), wanted) for row in rows[:HEAD_ROWS]]
    return max(scores), scores.index(max(scores))


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def _array(cells: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) == 1 or kinds == {int, float}:
        with contextlib.suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(cells)
    return pa.array(list(map(_text, cells)), pa.string())


def _is_native(value: Any) -> bool:
    """Whether a cell can hold the value as it is. Excel keeps 15 digits and no time zone."""
    if isinstance(value, datetime.date | datetime.time):
        return getattr(value, "tzinfo", None) is None
    if isinstance(value, int):
        return abs(value) < 1e15
    return isinstance(value, float) and math.isfinite(value)


def _numbers_if_lossless(cells: list[Any]) -> list[Any]:
    """A column of text as numbers, if each prints as that text again: 1.5 does, 00123 does not."""

    def convert(cell: Any) -> Any:
        if not isinstance(cell, str) or cell in ("", "NA"):
            return cell
        number = float(cell)
        if cell != f"{number:.15g}" or not math.isfinite(number):
            raise ValueError(cell)
        return number

    try:
        return list(map(convert, cells))
    except ValueError:
        return cells
