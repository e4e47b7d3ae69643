"""CSV and TSV. Every cell is read as text, so that it can be written back unchanged."""

import csv
import io
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from jaxeb.files.table import HEAD_ROWS, Table, header_score

# A table of one column has no delimiter, and its commas belong to the numbers.
_NONE = "\x1f"
_DELIMITERS = _NONE + ",\t;| "
_BLOCK_BYTES = 1 << 22


class _Header(NamedTuple):
    score: tuple[int, ...]
    delimiter: str
    last_line: int
    names: list[str]


def open_delimited(path: Path, wanted: Sequence[str], encoding: str | None) -> Table:
    # This reads a byte-order mark, and gives UTF-8 without one.
    encoding = encoding or json.detect_encoding(pa.input_stream(path).read(4))
    with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as text:
        lines = list(itertools.islice(text, HEAD_ROWS))
    headers = [header for d in _DELIMITERS for header in _headers(lines, d, wanted)]
    if not headers:
        raise ValueError(f"{path} is empty.")
    header = max(headers, key=lambda header: header.score)
    positions = list(map(str, range(len(header.names))))

    def batches() -> Iterator[pa.RecordBatch]:
        yield from pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                skip_rows=header.last_line,
                column_names=positions,
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                invalid_row_handler=_skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        )

    has_rows = any(map(str.strip, lines[header.last_line :]))
    return Table(path, header.names, batches if has_rows else lambda: iter(()), header.delimiter)


def _headers(lines: list[str], delimiter: str, wanted: Sequence[str]) -> Iterator[_Header]:
    """Each row as a candidate for the header."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    for position, (line, cells) in enumerate(rows):
        matches, words = header_score(cells, wanted)
        below = [row for _, row in rows[position + 1 : position + 21]]
        names = _with_unnamed(cells, below, delimiter)
        fits = all(len(row) == len(names) for row in below[:1])
        if delimiter != " " or (matches and fits):
            score = matches, fits and len(names) > 1, words, -line
            yield _Header(score, delimiter, line, names)


def _with_unnamed(names: list[str], below: list[list[str]], delimiter: str) -> list[str]:
    """Allow for a delimiter that ends each row, and for R's row names, which have no heading."""
    if not below or any(len(row) != len(names) + 1 for row in below):
        return names
    if not any(row[-1] for row in below):
        return [*names, ""]
    # After a comma or in a lone column, the extra cell may be half of a number.
    return ["", *names] if delimiter == "\t" or (delimiter == " " and names[1:]) else names


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(_DELIMITERS + "\x1a") else "skip"
