"""CSV and TSV. Every cell is read as text, so that it can be written back unchanged."""

import csv
import io
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxeb.files.table import HEAD_ROWS, STANDARD, Table, header_score

# A table of one column has no delimiter, and its commas belong to the numbers.
_NONE = "\x1f"
# Columns that are lined up with any number of spaces.
_SPACES = "  "
_DELIMITERS = [_NONE, ",", "\t", ";", "|", _SPACES, " "]
_BLOCK_BYTES = 1 << 22
_SPLIT_NUMBER = re.compile(r"(?i)(^|,)\W*\d[\d.'’\s]*,(\d+(e[+-]?\d+)?[^\d.,]*(,|$)|\d{3}\.)")

Batches = Iterator[pa.RecordBatch]


class _Header(NamedTuple):
    score: tuple[int, ...]
    delimiter: str
    last_line: int
    names: list[str]


def open_delimited(path: Path, wanted: Sequence[str], encoding: str | None) -> Table:
    stream = _opener(path)
    # This reads a byte-order mark, and gives UTF-8 without one.
    encoding = encoding or json.detect_encoding(stream().read(4))
    with io.TextIOWrapper(stream(), encoding, newline="") as text:
        lines = list(itertools.islice(text, HEAD_ROWS))
    headers = [header for d in _DELIMITERS for header in _headers(lines, d, wanted)]
    if not headers:
        raise ValueError(f"{path} is empty.")
    _, delimiter, last_line, names = max(headers, key=lambda header: header.score)

    def read(delimiter: str, columns: int, quote: str | Literal[False]) -> Batches:
        positions = list(map(str, range(columns)))
        yield from pyarrow.csv.open_csv(
            stream(),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                skip_rows=last_line,
                column_names=positions,
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quote,
                newlines_in_values=bool(quote),
                # In a lone column, a blank line is a missing value. It is read as null.
                ignore_empty_lines=len(names) > 1,
                invalid_row_handler=_skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(positions, pa.string()),
                null_values=[""],
                strings_can_be_null=len(names) == 1,
                quoted_strings_can_be_null=False,
            ),
        )

    def batches() -> Batches:
        if len(names) == 1:
            yield from _without_last_blanks(read(delimiter, 1, '"'))
        elif delimiter == _SPACES:
            yield from _split_at_spaces(read(_NONE, 1, False), len(names))
        else:
            done = 0
            try:
                for batch in read(delimiter, len(names), '"'):
                    _refuse_swallowed_rows(batch, delimiter, done)
                    yield batch
                    done += batch.num_rows
            except pa.ArrowInvalid:
                if delimiter != "\t":
                    raise
                # Most tools write tabs with no quoting, and then a quote is only a letter.
                for batch in read(delimiter, len(names), False):
                    yield batch.slice(min(done, batch.num_rows))
                    done = max(done - batch.num_rows, 0)

    has_rows = any(map(str.strip, lines[last_line:]))
    return Table(path, names, batches if has_rows else lambda: iter(()), delimiter)


def _opener(path: Path) -> Callable[[], pa.NativeFile]:
    """A pipe can be read only once, so its bytes are kept."""
    source: Path | pa.Buffer = path
    if path == STANDARD or not path.is_file():
        source = pa.py_buffer(sys.stdin.buffer.read() if path == STANDARD else path.read_bytes())
    compression = "gzip" if path.suffix.lower() in (".gz", ".bgz") else "detect"
    return lambda: pa.input_stream(source, compression)


def _headers(lines: list[str], delimiter: str, wanted: Sequence[str]) -> Iterator[_Header]:
    """Each row as a candidate for the header."""
    if delimiter == _SPACES:
        is_padded = any(re.search(r"^ |  ", line) for line in lines)
        rows = [(n, line.split()) for n, line in enumerate(lines, 1) if is_padded and line.strip()]
    else:
        reader = csv.reader(lines, delimiter=delimiter)
        rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    for position, (line, cells) in enumerate(rows):
        matches, words = header_score(cells, wanted)
        below = [row for _, row in rows[position + 1 : position + 21]]
        names = _with_unnamed(cells, below, delimiter, lines[line - 1].startswith('"'))
        fits = all(len(row) == len(names) for row in below[:1])
        if delimiter == _SPACES:
            # Between tabs or single spaces a cell may be empty, which this would close up.
            is_lined_up = all(len(row) == len(names) for _, row in rows[position + 1 :])
            fits = is_lined_up and names[1:] != [] and "\t" not in lines[line - 1]
        if delimiter.strip(" ") or (matches and fits):
            score = matches, fits and len(names) > 1, words, -line
            yield _Header(score, delimiter, line, names)


def _with_unnamed(
    names: list[str], below: list[list[str]], delimiter: str, is_quoted: bool
) -> list[str]:
    """Allow for a delimiter that ends each row, and for R's row names, which have no heading."""
    if not below or any(len(row) != len(names) + 1 for row in below):
        return names
    if not any(row[-1] for row in below):
        return [*names, ""]
    # After a comma or in a lone column, the extra cell may be half of a number.
    if delimiter == ",":
        is_whole = not all(_SPLIT_NUMBER.search(",".join(row)) for row in below)
        return ["", *names] if is_whole or (is_quoted and names[1:]) else names
    return ["", *names] if delimiter == "\t" or names[1:] else names


def _refuse_swallowed_rows(batch: pa.RecordBatch, delimiter: str, start: int) -> None:
    """A stray quote makes one cell of all the rows up to the next quote."""
    # What lies between the quotes has the delimiters of a row, and in CSV a cell that is a number.
    mark = re.escape(delimiter)
    row = rf"(?s)({mark}.*){{{min(batch.num_columns - 1, 100)}}}"
    number = rf"[{mark}\r\n] *([+-]?[\d.][\d.,e+-]*|NA|nan) *[{mark}\r\n]" * (delimiter != "\t")
    for cells in batch.columns:
        # This passes over cells with no line break several times as fast as a pattern does.
        if np.frombuffer(cells.buffers()[2], np.uint8).min(initial=255) > ord("\r"):
            continue
        tests = [pc.match_substring_regex(cells, each) for each in (r"[\r\n]", row, number)]
        if (found := np.flatnonzero(np.logical_and.reduce(tests))).size:
            raise pa.ArrowInvalid(
                f"in data row {start + found[0] + 1:,}, a quote opens the cell "
                f"{cells[found[0]].as_py()[:40]!r}…, which runs on into the next rows. Remove the "
                'quote, or put the cell in quotes and double the one inside ("").'
            )


def _without_last_blanks(batches: Iterable[pa.RecordBatch]) -> Batches:
    """Blank lines at the end of a file are no rows."""
    held = pa.array([], pa.string())
    for batch in batches:
        cells = pa.concat_arrays([held, batch.column(0)])
        end = np.flatnonzero(cells.is_valid()).max(initial=-1) + 1
        held = cells[end:]
        yield pa.record_batch([cells[:end].fill_null("")], ["0"])


def _split_at_spaces(batches: Iterable[pa.RecordBatch], columns: int) -> Batches:
    for batch in batches:
        lines = pc.ascii_trim_whitespace(batch.column(0))
        lines = lines.filter(pc.not_equal(lines, ""))
        rows = pc.ascii_split_whitespace(lines)
        if wrong := lines.filter(pc.not_equal(pc.list_value_length(rows), columns)):
            raise pa.ArrowInvalid(f"Expected {columns} columns in the line {wrong[0].as_py()!r}")
        cells = [pc.list_element(rows, i) for i in range(columns)]
        yield pa.record_batch(cells, list(map(str, range(columns))))


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip("".join(_DELIMITERS) + "\x1a") else "skip"
