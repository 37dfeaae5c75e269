"""A monitor's `reference` file: read at the start, and again whenever it has been replaced."""

import hashlib
import logging

from cpmonitor.engine.calibration.references import ReferenceFile
from cpmonitor.engine.engine import Engine
from cpmonitor.engine.settings.settings import Settings

log = logging.getLogger("cpmonitor")


def new_engine(settings: Settings) -> Engine:
    return Engine(settings, _read(settings) if settings.reference else None)


def needs_reading(engine: Engine, settings: Settings) -> bool:
    """Whether an engine must read the reference of these settings to take them. They may be its own."""
    if not settings.reference:
        return False
    fingerprint = _fingerprint(settings.reference)
    needed = engine.needs_reference(settings, fingerprint)
    if fingerprint is None and not needed:
        log.warning("cannot read the reference %s, so it serves as it was last read", settings.reference)
    return needed


def reconfigure(engine: Engine, settings: Settings) -> list[str]:
    """`Engine.reconfigure`, with the reference if that is needed."""
    return engine.reconfigure(settings, _read(settings) if needs_reading(engine, settings) else None)


def _read(settings: Settings) -> ReferenceFile:
    from cpmonitor.formats.files.events import read_table

    assert settings.reference is not None
    fingerprint = _fingerprint(settings.reference)  # first, so that a file which changes meanwhile is read once more
    return ReferenceFile(read_table(settings.reference, settings), fingerprint or "")


def _fingerprint(reference: str) -> str | None:
    """Of its bytes and of the tree that is named in it, so that a copy elsewhere is the same reference."""
    from cpmonitor.formats.files.sources import file_and_tree

    path, tree = file_and_tree(reference)
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() + tree
    except OSError:
        return None
