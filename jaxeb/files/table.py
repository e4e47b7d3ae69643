"""A table that is read in batches, and how its header and columns are found."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

# Titles and comments may take up this many rows above the header.
HEAD_ROWS = 500

# The name of standard input or output.
STANDARD = Path("-")

_LETTER_FIRST = re.compile(r"[\W_]*[^\W\d_]")


class Table(NamedTuple):
    """Each call of `batches` reads the file afresh, so it never has to fit in memory."""

    path: Path
    names: list[str]
    batches: Callable[[], Iterator[pa.RecordBatch]]
    delimiter: str | None = None
    padded: bool = True
    """Whether the format lets people leave empty rows for the look of it."""

    def position(self, name: str) -> int:
        """The column's position. Case and outer spaces count only if they settle a tie."""
        exact = [i for i, known in enumerate(self.names) if known == name]
        found = exact or [i for i, known in enumerate(self.names) if _key(known) == _key(name)]
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}: rename one.")
        if not found:
            close = difflib.get_close_matches(name, self.names, n=1)
            raise ValueError(
                f"{self.path} has no column {name!r}. Its columns are "
                + ", ".join(map(repr, self.names))
                + "."
                + (f" Did you mean {close[0]!r}?" if close else "")
            )
        return found[0]

    def joined(self, results: Mapping[str, pa.Array]) -> Iterator[pa.RecordBatch]:
        """The rows as they were read, with the columns of `results` on their right."""
        start = 0
        for batch in self.batches():
            added = [column.slice(start, batch.num_rows) for column in results.values()]
            joined = pa.record_batch([*batch.columns, *added], [*self.names, *results])
            # This tells pandas which columns of a Parquet file are its index.
            yield joined.replace_schema_metadata(batch.schema.metadata)
            start += batch.num_rows

    def free_name(self, name: str) -> str:
        """`name` for a new column, with a suffix if the table already uses it."""
        return self.free_name(name + "_eb") if name in self.names else name


def heading(name: str) -> str:
    """A column's name for people. An unnamed index of pandas gets that of `reset_index`."""
    return re.sub(r"^__index_(level_\d+)__$", r"\1", name)


def header_score(cells: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    """How much a row looks like the header: the wanted names in it, then its cells with words."""
    keys = set(map(_key, cells))
    words = sum(bool(_LETTER_FIRST.match(cell)) for cell in cells)
    return sum(_key(name) in keys for name in wanted), words


def _key(name: str) -> str:
    return " ".join(name.split()).casefold()
