"""The command line. Only `arguments` is imported up front, so that --help is instant."""

import io
import sys

from streamspec.cli import process
from streamspec.cli.arguments import app
from streamspec.cli.terminal import say


def main() -> None:
    process.tune()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may lack some of the letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="streamspec")
    except (ValueError, OSError) as error:
        for line in (f"error: {error}", *getattr(error, "__notes__", ())):
            say(line)
        sys.exit(1)
