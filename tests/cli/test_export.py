import numpy as np
import pytest
from commands import attempt, config_with, fails, succeeds

from cpmonitor import Monitor


@pytest.fixture
def settings(tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{mass / 50 + rng.normal()},{mass}\n" for mass in rng.uniform(50, 500, 3000)]
    (tmp_path / "reference.csv").write_text("score,mass\n" + "".join(rows))
    return {"task": "anomaly", "reference": str(tmp_path / "reference.csv"), "partition": {"features": ["mass"]}}


def test_a_config_and_a_saved_state_give_the_librarys_header(tmp_path, settings):
    monitor = Monitor(**settings)
    monitor.export(tmp_path / "library.h")
    monitor.save(tmp_path / "state")
    for source in (config_with(tmp_path, **settings), tmp_path / "state"):
        assert "written to" in succeeds("export", source, "-o", tmp_path / "trigger.h")
        assert (tmp_path / "trigger.h").read_text() == (tmp_path / "library.h").read_text()
        (tmp_path / "trigger.h").unlink()


def test_a_path_without_a_level_is_warned_of(tmp_path, settings):
    config = config_with(tmp_path, **settings, trigger={"paths": {"budget": {"rate_hz": 5}}})
    assert "warning: path 'budget'" in attempt("export", config, "-o", tmp_path / "trigger.h").err


def test_mistakes_are_named(tmp_path, settings):
    config, header = config_with(tmp_path, **settings), tmp_path / "trigger.h"
    assert "end its name in .h" in fails("export", config, "-o", config)
    assert "cannot write" in fails("export", config, "-o", tmp_path / "nowhere" / "trigger.h")
    assert "no group 'v2'" in fails("export", config, "-o", header, "--group", "v2")
    assert "is a folder" in fails("export", tmp_path, "-o", header)
    assert "missing.yaml" in fails("export", tmp_path / "missing.yaml", "-o", header)
    assert "has no reference" in fails("export", config_with(tmp_path, task="anomaly"), "-o", header)
    assert not header.exists()
