"""Runs Python code with as much of Windows' behaviour as Linux can imitate: `python like_windows.py CODE ARGUMENTS`.

The libraries load first, since on Windows they take ways of their own. Then what Windows lacks is taken away.
"""

import os
import signal
import socket
import sys
import time
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

LIBRARIES = "asyncio numba pandas pyarrow.csv pyarrow.dataset pyarrow.parquet scipy.stats typer uuid zmq.auth"
ABSENT_MODULES = "fcntl grp pwd resource syslog termios"
ABSENT = {
    os: "fork register_at_fork getuid geteuid getgid chown fchmod fdatasync killpg mkfifo nice pread pwrite setsid "
    "sched_getaffinity sched_yield statvfs sysconf uname O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_SYNC",
    signal: "SIGALRM SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 alarm pthread_sigmask setitimer",
    socket: "AF_UNIX MSG_DONTWAIT SO_REUSEPORT TCP_INFO TCP_USER_TIMEOUT",
    time: "clock_gettime tzset",
}


class WindowsToUs(ModuleType):
    """`sys`, which tells our own modules that this is Windows."""

    @property
    def platform(self):
        asker = sys._getframe(1).f_globals.get("__name__", "")
        return "win32" if asker.startswith("cpmonitor") else "linux"


def open_files():
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            yield os.readlink(f"/proc/self/fd/{descriptor}")


def refuse_what_windows_does(event, arguments):
    """An open file cannot be moved, replaced or removed, a folder cannot be opened, and a library needs a name."""
    if event in ("os.rename", "os.remove"):
        paths = arguments[:2] if event == "os.rename" else arguments[:1]
        if busy := {os.path.realpath(path) for path in paths} & set(open_files()):
            raise PermissionError(13, f"another process is using {busy}")
    elif event == "open" and not isinstance(arguments[0], int) and os.path.isdir(arguments[0]):
        if Path(arguments[0]).resolve().is_relative_to(Path.cwd()):  # Numba opens its cache's, as only Linux does
            raise PermissionError(13, "a folder cannot be opened")
    elif event == "ctypes.dlopen" and arguments[0] is None:
        raise TypeError("a library needs a name")


if __name__ == "__main__":
    for name in LIBRARIES.split():
        import_module(name)
    import_module("numba").njit(lambda: 0)()  # Numba loads the rest of itself at its first compilation
    pair = socket.socketpair
    unix = socket.AF_UNIX
    socket.socketpair = lambda: pair(unix)  # Windows makes its pairs otherwise
    sys.modules.update(dict.fromkeys(ABSENT_MODULES.split()))
    for module, names in ABSENT.items():
        for name in names.split():
            vars(module).pop(name, None)
    sys.__class__ = WindowsToUs
    sys.addaudithook(refuse_what_windows_does)
    warnings.filterwarnings("error", category=EncodingWarning, module="cpmonitor")
    del sys.argv[0]
    exec(sys.argv[0], {})
