"""The command line. Only `arguments` is imported up front, so that --help is instant."""

import ctypes
import io
import os
import platform
import sys

from streamspec.cli.arguments import app
from streamspec.cli.terminal import say

M_ARENA_MAX = -8


def main() -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # spinning BLAS threads would starve the reader
    if platform.libc_ver()[0] == "glibc":  # or each thread would hoard the memory that it frees
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may lack some of the letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="streamspec")
    except (ValueError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
