"""`cpmonitor run`, tied to the demo by its standard input, so that even a killed demo leaves nothing behind."""

import os
import shutil
import threading
from pathlib import Path

from cpmonitor.cli.run import run
from cpmonitor.cli.terminal import exit_on_user_error


def _follow_the_demo(config: Path) -> None:
    os.read(0, 1)  # nothing is ever written: this returns when the demo's end of the pipe closes
    shutil.rmtree(config.parent, ignore_errors=True)
    os._exit(1)


def run_tethered(config: str) -> None:
    """Only for a config in a folder that the demo made."""
    threading.Thread(target=_follow_the_demo, args=(Path(config),), daemon=True).start()
    with exit_on_user_error():
        run(Path(config))
