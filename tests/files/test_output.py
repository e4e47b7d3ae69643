import errno

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from jaxeb.files import check_output, open_table, write_table

TEXTS = ["00123", "=A1", "1e5", 'a, "b"\nc', "Müller"]
BATCH = pa.record_batch({"id": TEXTS, "x": [0.1, None, 1e-300, -2.0, 1 / 3]})


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.parquet"])
def test_text_and_numbers_come_back_unchanged(tmp_path, name):
    path = tmp_path / name
    write_table(path, [BATCH.slice(0, 3), BATCH.slice(3)])
    options = {"sep": "\t" if "tsv" in name else ","}
    found = (
        pd.read_parquet(path)
        if "parquet" in name
        else pd.read_csv(path, dtype={"id": str}, **options)
    )
    pd.testing.assert_frame_equal(found, BATCH.to_pandas(), rtol=1e-15, atol=0)
    assert list(tmp_path.iterdir()) == [path]


def test_a_workbook_holds_identifiers_as_text_and_numbers_as_numbers(tmp_path):
    batch = BATCH.append_column("n", pa.array(["1.5", "NA", "", "-3", "12"]))
    write_table(tmp_path / "a.xlsx", [batch])
    ids, x, n = (c[1:] for c in openpyxl.load_workbook(tmp_path / "a.xlsx").active.columns)
    assert [(cell.value, cell.data_type) for cell in ids] == [(text, "s") for text in TEXTS]
    assert [cell.value for cell in x] == pytest.approx(BATCH["x"].to_pylist())
    assert [cell.value for cell in n] == [1.5, "NA", None, -3, 12]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def batches():
        yield BATCH
        raise OSError("disk full")

    path = tmp_path / "a.csv"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_table(path, batches())
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_outputs_that_cannot_work_are_refused(tmp_path):
    source, link = tmp_path / "in.csv", tmp_path / "link.csv"
    source.write_text("z\n1\n")
    link.symlink_to(source)
    causes = {source: "input", link: "input", tmp_path: "folder", tmp_path / "no/a.csv": "exist"}
    for path, cause in (causes | {tmp_path / "a.json": "must end in"}).items():
        with pytest.raises(ValueError, match=cause):
            check_output(path, source)
    with pytest.raises(ValueError, match="A sheet holds"):
        check_output(tmp_path / "a.xlsx", source, rows=2_000_000)


def test_parquet_keeps_an_index_and_text_gets_lists_as_json(tmp_path):
    given = pd.DataFrame({"z": [1, 2], "tags": [[1, 2], None]}, index=["a", "b"])
    given.to_parquet(tmp_path / "in.parquet")
    table = open_table(tmp_path / "in.parquet", ["z"])
    for name in "out.parquet", "out.csv":
        write_table(tmp_path / name, table.joined({"mean": pa.array([0.5, 1.5])}))
    assert pd.read_parquet(tmp_path / "out.parquet")["mean"].to_dict() == {"a": 0.5, "b": 1.5}
    first = pd.read_csv(tmp_path / "out.csv").iloc[0].to_dict()
    assert first == {"z": 1, "tags": "[1, 2]", "level_0": "a", "mean": 0.5}


def test_repeated_names_are_told_apart_in_parquet(tmp_path):
    write_table(tmp_path / "a.parquet", [pa.record_batch([[1], [2], [3]], ["x", "x", "x.1"])])
    assert pd.read_parquet(tmp_path / "a.parquet").iloc[0].to_dict() == {"x": 1, "x.2": 2, "x.1": 3}


def test_what_cannot_be_written_is_named_and_leaves_nothing(tmp_path):
    def filling():
        yield pa.record_batch({"id": ["a"]})
        raise OSError(errno.ENOSPC, "Error writing bytes")

    with pytest.raises(OSError, match=r"No space left on device: .*a\.csv"):
        write_table(tmp_path / "a.csv", filling())
    with pytest.raises(ValueError, match="Data row 1 has a control character"):
        write_table(tmp_path / "a.xlsx", [pa.record_batch({"id": ["a\uffff"]})])
    assert not list(tmp_path.iterdir())
