"""Tables on disk: CSV, TSV (either may be compressed), Parquet and xlsx."""

from jaxeb.files.cells import Column, read_covariate, read_labels, read_numbers, read_spellings
from jaxeb.files.output import check_output, check_place, replacing, write_table
from jaxeb.files.reading import open_table
from jaxeb.files.table import STANDARD, Table, heading

__all__ = [
    "STANDARD",
    "Column",
    "Table",
    "check_output",
    "check_place",
    "heading",
    "open_table",
    "read_covariate",
    "read_labels",
    "read_numbers",
    "read_spellings",
    "replacing",
    "write_table",
]
