"""The manual's examples run, and its reference is whole."""

import doctest
import re
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from commands import succeeds

from cpmonitor.engine.settings import settings
from cpmonitor.formats.config.loader import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted((ROOT / "cpmonitor").rglob("*.py"))


def with_text(paths, text):
    return [pytest.param(path, id=path.name) for path in paths if text in path.read_text()]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", with_text(PAGES, ">>> "))
def test_python_examples(page):
    assert doctest.testfile(str(page), module_relative=False, optionflags=doctest.ELLIPSIS).failed == 0


@pytest.mark.parametrize("source", with_text(SOURCES, ">>> "))
def test_docstring_examples(source):
    outcome = doctest.testmod(import_module(".".join(source.relative_to(ROOT).with_suffix("").parts)))
    assert outcome.attempted > outcome.failed == 0


@pytest.mark.parametrize("page", with_text(PAGES, "\nmonitors:"))
def test_configs(page, tmp_path):
    for block in blocks(page, "yaml"):
        if "monitors:" in block:
            (tmp_path / "config.yaml").write_text(block)
            assert load_config(tmp_path / "config.yaml").monitors


@pytest.mark.parametrize("name", ["trigger.md", "models.md"])
def test_the_tutorials_commands(name, tmp_path, monkeypatch):
    page, (a, b, c) = ROOT / "docs" / name, np.random.default_rng(0).random((3, 5000))
    events = {"time": np.arange(5000) / 1000, "loss": a, "mass": b, "phi": c, "probs": a}
    labels = {"label": np.where(b < a, "fraud", "ok")} if name == "models.md" else {}
    monkeypatch.chdir(tmp_path)
    pyarrow.parquet.write_table(pa.table(events | labels), "events.parquet")
    Path("config.yaml").write_text(blocks(page, "yaml")[0])
    for line in "".join(blocks(page, "sh")).splitlines():
        succeeds(*shlex.split(line)[1:])
    assert pyarrow.parquet.read_table("decisions.parquet").num_rows == 5000


@pytest.mark.parametrize("section", ["Settings", "Labels", "Partition", "Drift", "Trigger", "Path"])
def test_every_monitor_key_is_in_the_reference(section):
    text = (ROOT / "docs" / "config.md").read_text()
    assert [key for key in getattr(settings, section).__struct_fields__ if not re.search(f"`{key}[`:]", text)] == []


@pytest.mark.parametrize("page", with_text(PAGES, "]("))
def test_links(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
