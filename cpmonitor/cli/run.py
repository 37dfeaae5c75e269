"""`cpmonitor run`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from cpmonitor.cli.terminal import refuse_windows


def run(config: Annotated[Path, typer.Argument(help="The YAML config.")]) -> None:
    """Run the daemon until SIGTERM or Ctrl-C. SIGHUP reloads the config."""
    refuse_windows()
    from cpmonitor.cli.ctl_status import describe
    from cpmonitor.service.daemon import Daemon
    from cpmonitor.views.page.status import StatusPage

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("cpmonitor").setLevel(logging.INFO)
    daemon = Daemon(config)
    page = StatusPage(daemon.snapshots, daemon.warnings, surroundings=daemon.surroundings)
    daemon.run(describe, page, page.observe)
