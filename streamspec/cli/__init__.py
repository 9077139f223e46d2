"""The command line. A command imports its code only when it runs, so that --help is instant."""

import ctypes
import io
import os
import platform
import sys

from streamspec.cli.arguments import create_app
from streamspec.cli.terminal import say

M_ARENA_MAX = -8  # a parameter of glibc's `mallopt`
THREAD_SWITCH_SECONDS = 1e-4
"""The longest that a solve waits for the reading thread to yield, after each call to NumPy."""


def main() -> None:
    """Run the command in `sys.argv`."""
    _configure_process()
    try:
        create_app()(prog_name="streamspec")
    except (ValueError, OSError) as error:
        for line in (f"error: {error}", *getattr(error, "__notes__", ())):
            say(line)
        sys.exit(1)


def _configure_process() -> None:
    """Choose what a command may and a library may not. NumPy must not be imported yet."""
    if platform.libc_ver()[0] == "glibc":  # or each thread would hoard the memory that it frees
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # more would spin, and starve the reader
    sys.setswitchinterval(THREAD_SWITCH_SECONDS)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may lack some of the letters
        sys.stdout.reconfigure(errors="backslashreplace")
