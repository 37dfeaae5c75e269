import io

import pyarrow as pa
import pyarrow.parquet as pq
from commands import config_with, fails, succeeds


def test_replay_and_report_take_a_folder(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    for number in (2, 10):
        pq.write_table(pa.table({"score": [float(number)]}), parts / f"part-{number}.parquet")
    config = config_with(tmp_path, task="anomaly")
    succeeds("replay", config, parts, "-o", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["p_value"].to_pylist() == [1, 0.5]
    assert "lie within" in fails("replay", config, parts, "-o", parts / "out.parquet")
    assert "Events 2" in succeeds("report", config, parts, "-o", tmp_path / "out.html")


def test_scan_reads_standard_input_several_times(tmp_path, monkeypatch):
    (tmp_path / "clean.csv").write_text("score\n" + "".join(f"{score}\n" for score in range(200)))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"score\n1\n999\n")))
    said = succeeds("scan", "-", "--reference", tmp_path / "clean.csv", "--fdr", 0.1, "-o", tmp_path / "out.parquet")
    assert "standard input: 2 rows" in said
    assert pq.read_table(tmp_path / "out.parquet")["discovery"].to_pylist() == [False, True]


def test_events_and_a_reference_from_windows(tmp_path):
    (tmp_path / "clean.csv").write_text("score,site\n" + "1,Hörn\n9,Härn\n" * 9, "cp1252")
    (source := tmp_path / "in.csv").write_text("score,site\n5,Hörn\n5,Härn\n", "cp1252")
    settings = {"task": "anomaly", "alpha": 0.2, "group_by": ["site"], "reference": "clean.csv"}
    assert "reference_encoding" in fails("replay", config_with(tmp_path, **settings), source, "--encoding", "cp1252")
    config = config_with(tmp_path, **settings, reference_encoding="cp1252")
    assert "--encoding" in fails("replay", config, source)
    succeeds("replay", config, source, "--encoding", "cp1252", "-o", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["p_value"].to_pylist() == [0.1, 1]


def test_scan_takes_a_field_and_an_element(tmp_path):
    events = {"model": [{"loss": 1.0}, {"loss": 2.0}], "Jet_pt": [[30.0, 20.0], [45.0]]}
    pq.write_table(pa.table(events), source := tmp_path / "in.parquet")
    for score, expected in {"model.loss": [1, 2], "Jet_pt[0]": [30, 45]}.items():
        succeeds("scan", source, "--score", score, "-o", tmp_path / "out.parquet")
        assert pq.read_table(tmp_path / "out.parquet")["score"].to_pylist() == expected
    assert "model.los" in fails("scan", source, "--score", "model.los")
