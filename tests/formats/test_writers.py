import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cpmonitor.errors import InputError
from cpmonitor.formats.files.writers import open_writer, refuse_overwrite

ROWS = {"id": [1, 2], "status": ["ok", "invalid"], "upper": [float("inf"), None], "set": [["a", "b,c"], []]}
READERS = {"a.parquet": pq.read_table, "a.arrow": lambda path: pa.ipc.open_file(path).read_all()}


def write(path, *batches):
    with open_writer(path) as writer:
        for columns in batches:
            writer.write(pa.record_batch(columns))
            writer.flush()
    return path


@pytest.mark.parametrize("name", READERS)
def test_typed_formats_read_back_as_written(tmp_path, name):
    assert READERS[name](write(tmp_path / name, ROWS, ROWS)).to_pydict() == {k: v * 2 for k, v in ROWS.items()}


@pytest.mark.parametrize("name", READERS)
def test_a_later_batch_may_need_wider_types(tmp_path, name):
    batches = (
        {"id": [1], "mass": [None], "n": [1]},
        {"id": ["007"], "mass": [1.5], "n": [0.5]},
        {"id": [3], "x": [True]},
    )
    assert READERS[name](write(tmp_path / name, *batches)).to_pydict() == {
        "id": ["1", "007", "3"],
        "mass": [None, 1.5, None],
        "n": [1, 0.5, None],
        "x": [None, None, True],
    }
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_json_lines_are_strict(tmp_path):
    lines = gzip.decompress(write(tmp_path / "a.jsonl.gz", ROWS).read_bytes()).splitlines()
    first = json.loads(lines[0], parse_constant=pytest.fail)
    assert (len(lines), first) == (2, {"id": 1, "status": "ok", "upper": None, "set": ["a", "b,c"]})


def test_csv_has_one_header_and_sets_as_json(tmp_path):
    rows = list(csv.reader(write(tmp_path / "a.csv", ROWS, ROWS).read_text().splitlines()))
    assert rows == [list(ROWS), *[["1", "ok", "inf", '["a","b,c"]'], ["2", "invalid", "", "[]"]] * 2]


def test_text_in_csv_is_never_a_formula(tmp_path):
    formulas, harmless = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t1", " =1"], ["-1.5", "a=b", "007"]
    rows = csv.reader(write(tmp_path / "a.csv", {"=name": formulas + harmless}).read_text().splitlines())
    assert [cell for (cell,) in rows] == ["'=name", *(f"'{text}" for text in formulas), *harmless]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", *READERS])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, name):
    old = write(tmp_path / name, ROWS).read_bytes()
    with pytest.raises(KeyboardInterrupt), open_writer(tmp_path / name) as writer:
        writer.write(pa.record_batch({"id": [5]}))
        writer.flush().result()
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: old}


@pytest.mark.parametrize(("name", "message"), [("no/a.csv", "No such file"), ("a.root", "names no format")])
def test_a_bad_output_is_refused_before_any_work(tmp_path, name, message):
    with pytest.raises(InputError, match=message), open_writer(tmp_path / name):
        pytest.fail("the writer opened")


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
    source = write(tmp_path / "a.csv", ROWS)
    (tmp_path / "link.csv").symlink_to(source)
    refuse_overwrite(tmp_path / "b.csv", source, None)
    with pytest.raises(InputError, match="would overwrite"):
        refuse_overwrite(tmp_path / "link.csv", source)
