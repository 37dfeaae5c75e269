"""Gives freed memory back to the system.

A checkpoint or a recovery briefly holds a second copy of every window. With many groups that copy is very many small
arrays, and glibc would keep their memory for ever.
"""

import ctypes

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def release_free_memory() -> None:
    if _malloc_trim:
        _malloc_trim(0)
