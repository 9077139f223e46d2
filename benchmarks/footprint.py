"""Peak memory and wall time of the command line, on Linux. Prints a Markdown table."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from corpus import read


def measure(label: str, arguments: list[str], **environment: str) -> None:
    started, command = perf_counter(), [sys.executable, "-m", "streamspec", *arguments]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env=os.environ | environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    print(
        f"| {label} | {perf_counter() - started:.1f} | {usage.ru_maxrss / 1024:.0f} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds JSON Lines files with a text field")
    parser.add_argument("name", help="how the file's name starts")
    options = parser.parse_args()
    records = read(options.folder, options.name)
    print("| Run | Wall s | Peak MB |\n|---|--:|--:|")
    with TemporaryDirectory() as folder:
        demo = ["demo", "--report", f"{folder}/demo.html"]
        for label in ("empty", "filled"):
            measure(f"`demo`, numba cache {label}", demo, NUMBA_CACHE_DIR=f"{folder}/cache")
        for repeats in (1, 10):
            source = Path(folder, f"{repeats}.jsonl")
            with source.open("w") as file:
                file.writelines(json.dumps(record) + "\n" for record in records * repeats)
            arguments = ["learn", "topics", str(source), "-k", "50", "--state", f"{source}.state"]
            measure(f"`learn topics -k 50`, {len(records) * repeats:,} documents", arguments)


if __name__ == "__main__":
    main()
