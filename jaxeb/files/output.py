"""Writing results: whole or not at all, and never over the input."""

import collections
import contextlib
import csv
import io
import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.csv

from jaxeb.files.table import STANDARD, heading

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t", "": ","}
_TABLE_SUFFIXES = [".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet", ".xlsx"]
_PICTURE_SUFFIXES = [".png", ".pdf", ".svg", ".jpg", ".jpeg"]
_THREADS = 3
_MOST_SHEET_ROWS = 1_048_575


def check_place(path: Path, source: Path | None = None) -> None:
    """Refuse a path that no file could or may go to."""
    if source is not None and path.exists() and source.exists() and path.samefile(source):
        raise ValueError(f"{path} is the input file: write the result somewhere else.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder: name a file.")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {path}: the folder {path.parent} does not exist.")


def check_output(path: Path, source: Path | None, *, picture: bool = False, rows: int = 0) -> None:
    """Refuse, before any work is done, a path that the result could not or must not go to."""
    check_place(path, source)
    suffixes = _PICTURE_SUFFIXES if picture else _TABLE_SUFFIXES
    if (picture or path.suffix) and not path.name.lower().endswith(tuple(suffixes)):
        raise ValueError(f"Cannot write {path}: its name must end in {', '.join(suffixes)}.")
    if path.suffix.lower() == ".xlsx" and rows > _MOST_SHEET_ROWS:
        raise ValueError(
            f"A sheet holds {_MOST_SHEET_ROWS:,} rows, not {rows:,}: write CSV or Parquet."
        )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` in one step if nothing goes wrong."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device must be written to, and not replaced.
            yield path
        else:
            yield from _drafting(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None


def _drafting(path: Path) -> Iterator[Path]:
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".jaxeb-", dir=target.parent) as folder:
        draft = Path(folder) / path.name
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)


def write_table(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    """Write the batches in the format that the suffix names."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path == STANDARD:
        assert sys.__stdout__ is not None
        _write_delimited(os.fdopen(os.dup(sys.__stdout__.fileno()), "wb"), batches, ",")
        return
    with replacing(path) as draft:
        if suffix == ".xlsx":
            from jaxeb.files.workbook import write_workbook

            write_workbook(draft, map(_plain, batches))
        elif suffix == ".parquet":
            _write_parquet(draft, iter(batches))
        else:
            gzip = path.suffix.lower() == ".gz"
            _write_delimited(draft.open("wb"), batches, _DELIMITERS[suffix], gzip)


def _write_parquet(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(batches)
    # Readers of Parquet refuse two columns of one name.
    names: list[str] = []
    for name in first.schema.names:
        others = (f"{name}.{n}" for n in itertools.count(1))
        taken = {*names, *first.schema.names}
        names.append(next(n for n in others if n not in taken) if name in names else name)
    schema = first.rename_columns(names).schema.with_metadata(first.schema.metadata or {})
    with ParquetWriter(path, schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch.rename_columns(names))


def _plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """For formats that have neither lists and records, which become JSON, nor pandas's index."""

    def text(column: pa.Array) -> pa.Array:
        cells = column.to_pylist()
        return pa.array(
            [c if c is None else json.dumps(c, default=str) for c in cells], pa.string()
        )

    columns = [text(c) if pa.types.is_nested(c.type) else c for c in batch.columns]
    return pa.record_batch(columns, list(map(heading, batch.schema.names)))


def _write_delimited(
    file: BinaryIO, batches: Iterable[pa.RecordBatch], delimiter: str, gzip: bool = False
) -> None:
    def text(batch: pa.RecordBatch) -> pa.Buffer:
        # Arrow quotes all text or none, so quote only the batches that need it.
        try:
            return packed(_lines(batch, delimiter, "none"))
        except pa.ArrowInvalid:
            return packed(_lines(batch, delimiter, "needed"))

    def packed(lines: pa.Buffer | bytes) -> pa.Buffer:
        # Gzip's members may be joined. Its higher levels gain little on digits, and are slow.
        return pa.Codec("gzip", 1).compress(lines) if gzip else lines

    # Printing numbers is most of the work, so a few batches are under way at once.
    ahead: collections.deque[Future[pa.Buffer]] = collections.deque()
    with file, ThreadPoolExecutor(_THREADS) as pool:
        for number, batch in enumerate(map(_plain, batches)):
            if number == 0:
                header = io.StringIO()
                csv.writer(header, delimiter=delimiter).writerow(batch.schema.names)
                file.write(packed(header.getvalue().removesuffix("\r\n").encode() + b"\n"))
            ahead.append(pool.submit(text, batch))
            if len(ahead) > _THREADS:
                file.write(ahead.popleft().result())
        file.writelines(each.result() for each in ahead)


def _lines(batch: pa.RecordBatch, delimiter: str, quoting: str) -> pa.Buffer:
    lines = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style=quoting
    )
    pyarrow.csv.write_csv(batch, lines, options)
    return lines.getvalue()
