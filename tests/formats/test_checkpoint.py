import io
import os
import struct
import subprocess
import sys
import tracemalloc

import msgspec
import numpy as np
import pytest
import xxhash
from fake_disk import Crash, FakeDisk
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from cpmonitor.errors import StateError
from cpmonitor.formats.storage import checkpoint

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
DTYPES = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes()
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0))
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | st.binary(min_size=1).map(lambda data: data * 1025)
    | ARRAYS
    | ARRAYS.map(np.transpose)
)
TREES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


def bits(node):
    if isinstance(node, dict):
        return [(key, bits(value)) for key, value in node.items()]
    if isinstance(node, list):
        return list(map(bits, node))
    if isinstance(node, np.ndarray):
        return node.dtype, node.shape, node.tobytes()
    return type(node), struct.pack("d", node) if isinstance(node, float) else node


def sealed(outline, version=1):
    body = struct.pack("<8sI4xQ", b"cpmstate", version, len(outline)) + outline + bytes(128)
    return body + struct.pack("<Q", xxhash.xxh3_64_intdigest(body))


@SEEDED
@given(tree=TREES)
def test_a_tree_comes_back_bit_for_bit(tree):
    disk = FakeDisk()
    checkpoint.save(disk, "file", {"tree": tree})
    assert bits(checkpoint.load(disk, "file").tree) == bits({"tree": tree})


def test_arrays_from_a_file_are_ready_for_a_kernel(tmp_path):
    nans = np.array([0x7FF8_0000_0000_1234, 0xFFF0_0000_0000_0001], np.uint64).view(float)
    checkpoint.write_checkpoint(tmp_path / "state", {"odd": np.ones(3, bool), "nans": nans, "seed": np.int64(3)})
    tree = checkpoint.read_checkpoint(tmp_path / "state")
    assert tree["nans"].tobytes() == nans.tobytes() and tree["seed"] == 3
    assert tree["nans"].flags.writeable and tree["nans"].flags.aligned and tree["nans"].flags.c_contiguous
    assert [path.name for path in tmp_path.iterdir()] == ["state"]


def test_writing_copies_nothing_and_reading_gives_each_array_its_own_memory(tmp_path):
    tree = {"arrays": [np.arange(500_000.0) for _ in range(4)], "bytes": bytes(4_000_000)}
    tracemalloc.start()
    try:
        checkpoint.write_checkpoint(tmp_path / "state", tree)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
        read = checkpoint.read_checkpoint(tmp_path / "state")
        assert tracemalloc.get_traced_memory()[1] < 21_000_000
        kept = read["arrays"][2]
        del read
        assert tracemalloc.get_traced_memory()[0] < 5_000_000
    finally:
        tracemalloc.stop()
    assert kept.flags.owndata and (kept == tree["arrays"][2]).all()


def test_saving_needs_no_fcntl(tmp_path):
    program = (
        "import sys; sys.modules['fcntl'] = None; from cpmonitor.formats.storage import checkpoint as c;"
        "c.write_checkpoint(sys.argv[1], {'n': 1}); print(c.read_checkpoint(sys.argv[1]))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "state"], text=True) == "{'n': 1}\n"


def test_every_changed_byte_and_every_cut_is_noticed():
    data = b"".join(checkpoint.encode({"scores": np.arange(5.0), "name": "jets"}))
    for place in range(len(data)):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]):
            with pytest.raises(StateError, match=r"^here (is damaged|is not a)"):
                checkpoint.read(io.BytesIO(damaged), "here")


@pytest.mark.parametrize(
    "array", [["O", [1], 0], ["<f8", [10**12], 0], ["<f8", [1], 10**9], ["<f8", [1], -8], ["(", [1], 0], "text"]
)
def test_a_sealed_file_cannot_describe_objects_or_memory_outside_it(array):
    outline = msgspec.msgpack.encode({"a": msgspec.msgpack.Ext(1, msgspec.msgpack.encode(array))})
    with pytest.raises(StateError, match="damaged"):
        checkpoint.read(io.BytesIO(sealed(outline)), "here")


def test_a_later_format_says_to_upgrade():
    with pytest.raises(checkpoint.NewerFormatError, match=r"format 99.*upgrade"):
        checkpoint.read(io.BytesIO(sealed(b"\x80", version=99)), "here")


def test_objects_are_never_written():
    with pytest.raises(TypeError, match="numeric"):
        checkpoint.encode({"a": np.array([object()])})


@pytest.mark.parametrize("seed", range(12))
def test_a_crash_leaves_the_old_file_or_the_new(seed):
    disk = FakeDisk(seed, crash_at=2 + seed % 2)
    checkpoint.save(disk, "file", {"n": 1})
    with pytest.raises(Crash):
        checkpoint.save(disk, "file", {"n": 2})
    disk.restart(power_cut=True)
    assert checkpoint.load(disk, "file").tree in ({"n": 1}, {"n": 2})


def test_failures_name_the_file_and_the_cause(tmp_path):
    disk = FakeDisk(capacity=10)
    with pytest.raises(StateError, match="state/file: No space"):
        checkpoint.save(disk, "file", {})
    assert not disk.files
    with pytest.raises(StateError, match="missing: No such file"):
        checkpoint.read_checkpoint(tmp_path / "missing")


def test_a_file_reaches_the_disk_before_it_gets_its_name_and_then_its_folder_does(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file), (tmp_path / "state").exists())))
    checkpoint.write_checkpoint(tmp_path / "state", {"n": 1})
    (file, was_named), (folder, is_named) = synced
    assert (file.st_size, was_named) == ((tmp_path / "state").stat().st_size, False)
    assert (folder.st_ino, is_named) == (tmp_path.stat().st_ino, True)
