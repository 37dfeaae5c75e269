"""The engine behind `Monitor`, for testing what the daemon and the commands do with its compact decisions."""

from cpmonitor.engine.settings.convert import convert
from cpmonitor.engine.settings.settings import Settings
from cpmonitor.formats.files.reference import new_engine


def engine(**keys):
    return new_engine(convert(keys, Settings))
