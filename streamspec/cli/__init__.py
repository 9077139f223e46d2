"""The command line. Only `arguments` is imported up front, so that --help is instant."""

import sys

from streamspec.cli.arguments import app
from streamspec.cli.terminal import say


def main() -> None:
    try:
        app(prog_name="streamspec")
    except (ValueError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
