"""Opening a table of any format."""

import contextlib
import csv
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pyarrow as pa
import pyarrow.compute as pc

from jaxeb.files.delimited import open_delimited
from jaxeb.files.table import STANDARD, Table

_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".xz", ".json", ".rds", ".rdata")


def open_table(
    path: Path, wanted: Sequence[str], *, encoding: str | None = None, sheet: str | None = None
) -> Table:
    """The table in `path` that has the `wanted` columns. The suffix gives the format."""
    if path != STANDARD and (path.is_dir() or not path.exists()):
        raise ValueError(f"{path} " + ("is not a file." if path.exists() else "does not exist."))
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED:
        raise ValueError(f"Cannot read a {suffix} file: save it as CSV, TSV, Parquet or xlsx.")
    with _explained(path):
        if suffix in (".parquet", ".pq"):
            table = _open_parquet(path)
        elif suffix in (".xlsx", ".xlsm"):
            from jaxeb.files.workbook import open_workbook

            table = open_workbook(path, wanted, sheet)
        else:
            table = open_delimited(path, wanted, encoding)
    # In a table of nothing but the wanted columns, an empty row is a unit with missing values.
    has_labels = len(set(map(table.position, wanted))) < len(table.names)

    def batches() -> Iterator[pa.RecordBatch]:
        with _explained(path):
            for batch in table.batches():
                yield _without_empty_rows(batch) if has_labels and table.padded else batch

    return table._replace(batches=batches)


def _open_parquet(path: Path) -> Table:
    from pyarrow.parquet import ParquetFile

    def batches() -> Iterator[pa.RecordBatch]:
        with ParquetFile(path) as file:
            yield from file.iter_batches()

    with ParquetFile(path) as file:
        return Table(path, file.schema_arrow.names, batches, padded=False)


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    filled = pa.repeat(False, batch.num_rows)
    for column in batch.columns:
        if pa.types.is_string(column.type):
            column = pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)
        filled = pc.or_(filled, column.is_valid())
        if filled.false_count == 0:
            return batch
    return batch.filter(filled)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Say which file the readers' errors are about."""
    try:
        yield
    except (UnicodeError, pa.ArrowInvalid) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise ValueError(
                f"{path} is not text in the expected encoding. Save it as UTF-8, or name its "
                "encoding, such as --encoding cp1252 for a CSV from Excel on Windows."
            ) from None
        raise ValueError(f"Cannot read {path}: {error}") from None
    except (OSError, LookupError, csv.Error, zipfile.BadZipFile, ParseError) as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
