"""Settings of the whole process, which a command may choose and a library may not."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

M_ARENA_MAX = -8
SWITCH_SECONDS = 1e-4
"""The longest that a solve waits for the reader to yield, after each of its calls to NumPy."""


def tune() -> None:
    """Call this before NumPy is imported."""
    if platform.libc_ver()[0] == "glibc":  # or each thread would hoard the memory that it frees
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # more would spin, and starve the reader
    sys.setswitchinterval(SWITCH_SECONDS)


@contextmanager
def importing() -> Iterator[None]:
    """Spare the collector from searching modules, which are never garbage, again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
