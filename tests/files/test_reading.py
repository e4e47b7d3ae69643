import gzip
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxeb.files import open_table, read_numbers

CLEAN = "gene,effect,se\n00123,1250.5,0.25\n=A1,-0.5,2\nMüller,,1.5\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
GENES, EFFECTS, ERRORS = ["00123", "=A1", "Müller"], [1250.5, -0.5, np.nan], [0.25, 2, 1.5]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def numbers(path, *names, decimal=None, **options):
    return [c.values for c in read_numbers(open_table(path, names, **options), names, decimal)]


def assert_clean(path, **options):
    assert_array_equal(numbers(path, "effect", "se", **options), [EFFECTS, ERRORS])
    batches = open_table(path, ["effect", "se"], **options).batches()
    assert [cell for batch in batches for cell in batch.column(0).to_pylist()] == GENES


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": SEMICOLONS,
    "thousands with points": SEMICOLONS.replace("1250", "1.250"),
    "thousands with commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "header case": CLEAN.replace("effect,se", " Effect ,SE"),
    "title rows": "Table of effect and se\n\nsep=,\nsource,lab,2020\n" + CLEAN,
    "blank rows": CLEAN.replace("\n=", "\n\n,,\n  \n=") + ",,\n\n",
    "delimiter after each row": CLEAN.replace("\n", ",\n").replace("se,", "se"),
    "row names from R": CLEAN.removeprefix("gene,").replace(",", "\t"),
    "row names from R, with commas": CLEAN.removeprefix("gene,").replace(",,", ",#NA,"),
    "row names from R, with semicolons": SEMICOLONS.removeprefix("gene;"),
    "padded with spaces": "  " + CLEAN.replace(",,", ",NA,").replace(",", "   ") + " \n",
    "spellings": CLEAN.replace("-0.5", " −5E-1").replace(",,", ",NA,").replace(",2", ",+2"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_values(saved, variant):
    assert_clean(saved(VARIANTS[variant]))


def test_gzip_parquet_and_a_named_encoding(saved, tmp_path):
    assert_clean(saved(gzip.compress(CLEAN.encode()), "data.csv.gz"))
    assert_clean(saved(gzip.compress(CLEAN.encode()), "DATA.CSV.GZ"))
    blocks = CLEAN[:25].encode(), CLEAN[25:].encode(), b""
    assert_clean(saved(b"".join(map(gzip.compress, blocks)), "data.csv.bgz"))
    assert_clean(saved(CLEAN.encode("cp1252")), encoding="cp1252")
    pd.DataFrame({"gene": GENES, "effect": EFFECTS, "se": ERRORS}).to_parquet(
        tmp_path / "a.parquet"
    )
    assert_clean(tmp_path / "a.parquet")


def test_a_workbook_is_searched_for_the_sheet_and_the_header(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "data.xlsx"
    book.active.append(["Notes"])
    rows = [
        ["Results"],
        [],
        ["gene", "effect", "se"],
        *zip(GENES, [1250.5, "-0.5", None], ERRORS, strict=True),
    ]
    for sheet in ("first", "second"):
        page = book.create_sheet(sheet)
        for row in rows:
            page.append(row)
        book.save(path)
        assert_clean(path, sheet=None if sheet == "first" else sheet)
    with pytest.raises(ValueError, match="--sheet"):
        open_table(path, ["effect"])


def test_one_column_keeps_its_decimal_commas_and_its_missing_rows(saved):
    assert_array_equal(numbers(saved('z\n1,5\n""\n-2,25\n\n'), "z"), [[1.5, np.nan, -2.25]])


@pytest.mark.parametrize("text", ['n\n"14,376"\n837\n', "word;n\na;14.376\nb;837\n"])
def test_an_ambiguous_mark_is_refused_until_it_is_named(saved, text):
    with pytest.raises(ValueError, match="--decimal"):
        numbers(saved(text), "n")
    firsts = {numbers(saved(text), "n", decimal=mark)[0][0] for mark in ".,"}
    assert firsts == {14376, 14.376}


def test_censored_cells_keep_their_sign(saved):
    path = saved("z\n1\n5+\n>= 6\n<0.05\n≤2\n>3\n")
    (column,) = read_numbers(open_table(path, ["z"]), ["z"])
    assert_array_equal(column.values, [1, 5, 6, 0.05, 2, 3])
    rows = {sign: list(rows) for sign, rows in column.censored.items()}
    assert rows == {">=": [1, 2], "<": [3], "<=": [4], ">": [5]}


def test_rows_are_counted_across_batches(saved, monkeypatch):
    monkeypatch.setattr("jaxeb.files.delimited._BLOCK_BYTES", 64)
    text = "z\n" + "".join(f"{row}.5\n" for row in range(100))
    assert_array_equal(numbers(saved(text), "z"), [np.arange(100) + 0.5])
    with pytest.raises(ValueError, match="data row 101: '1,5' is not a number"):
        numbers(saved(text + "1,5\n"), "z")


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (SEMICOLONS.replace("effect", "efect"), "a.csv", "are 'gene', 'efect', 'se'. Did you mean"),
        (CLEAN.replace("gene", "effect"), "a.csv", "2 columns named 'effect'"),
        (CLEAN.replace("-0.5", "#DIV/0!"), "a.csv", "data row 2: '#DIV/0!' is not a number"),
        (CLEAN.replace("-0.5", "-0,5"), "a.csv", "Expected 3 columns, got 4"),
        ("effect,se\n1,5,2\n-0,25,1\n", "a.csv", "Expected 2 columns, got 3"),
        ('id,effect\na,0\n"b,1\nc,2\n"d,3\ne,4\n', "a.csv", "in data row 2, a quote opens"),
        ('effect,id\n0,a\n1,"b\n2,c\n3,d\n', "a.csv", "in data row 2, a quote opens"),
        ("id  effect\n" + "a  1\n" * 600 + "b\n", "a.txt", "Expected 2 columns in the line 'b'"),
        (CLEAN + "Total,1250,3.75\n", "a.csv", "is a total"),
        (CLEAN.encode("cp1252"), "a.csv", "--encoding cp1252"),
        ("effect,se\n", "a.csv", "no rows"),
        ("", "a.csv", "is empty"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "a.csv.gz", "Cannot read"),
        (CLEAN, "a.xlsx", "Cannot read"),
        (CLEAN, "a.parquet", "Cannot read"),
        (CLEAN, "a.xls", "save it as"),
    ],
)
def test_a_bad_file_gets_its_cause(saved, content, name, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        numbers(saved(content, name), "effect")


@pytest.mark.parametrize("column", range(2))
@pytest.mark.parametrize("strays", [{40: '"a', 70: '"b'}, {40: '"a', 41: 'b"'}, {95: '"'}])
def test_quotes_in_unquoted_tsv_are_letters(saved, monkeypatch, column, strays):
    monkeypatch.setattr("jaxeb.files.delimited._BLOCK_BYTES", 256)
    labels = [strays.get(row, f"g{row}") for row in range(100)]
    rows = [("id", "z"), *zip(labels, map(str, range(100)), strict=True)]
    path = saved("".join("\t".join(row[:: 1 - 2 * column]) + "\n" for row in rows), "a.tsv")
    assert_array_equal(numbers(path, "z"), [np.arange(100)])
    batches = open_table(path, ["z"]).batches()
    assert [cell for batch in batches for cell in batch.column(column).to_pylist()] == labels


@pytest.mark.parametrize("delimiter", ",\t")
def test_quoted_cells_may_hold_line_breaks_and_delimiters(tmp_path, delimiter):
    table = pd.DataFrame({"id": ['12 High St, Flat 2\nLeeds, "UK"', "a\tb"], "z": [1, 2]})
    table.to_csv(tmp_path / "a.csv", sep=delimiter, index=False)
    (batch,) = open_table(tmp_path / "a.csv", ["z"]).batches()
    assert batch.column(0).to_pylist() == list(table.id)


def test_blank_lines_in_a_lone_column_are_missing_values(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxeb.files.delimited._BLOCK_BYTES", 16)
    cells = [None, 1.5, *[None] * 40, 2.5, None, 3.5]
    expected = [np.array(cells, float)]
    for end in "\n", "\r\n":
        text = end.join(["z", *(str(cell or "") for cell in cells), "", ""])
        assert_array_equal(numbers(saved(text), "z"), expected)
    book = openpyxl.Workbook()
    for row, cell in enumerate(["z", *cells], 1):
        if cell:
            book.active.cell(row, 1, cell)
    book.save(tmp_path / "a.xlsx")
    assert_array_equal(numbers(tmp_path / "a.xlsx", "z"), expected)


def test_the_marks_of_other_programs_are_missing_values(saved):
    path = saved("z\n#NA\n-nan\n#NULL!\n.a\n.Z\n._\n.5\n")
    assert_array_equal(numbers(path, "z"), [[np.nan] * 6 + [0.5]])
