"""Measure the wall time and the peak memory of the command line, on Linux."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from harness import parse_data_folder, read_documents
from results import write_table


def measure(arguments: list[str], **environment: str) -> list[str]:
    started, command = perf_counter(), [sys.executable, "-m", "streamspec", *arguments]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env=os.environ | environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return [f"{perf_counter() - started:.1f}", f"{usage.ru_maxrss / 1024:.0f}"]


def main() -> None:
    records, rows = read_documents(parse_data_folder(__doc__), "20newsgroups"), []
    with TemporaryDirectory() as folder:
        demo = ["demo", "--report", f"{folder}/demo.html"]
        for cache in ("empty", "filled"):
            cells = measure(demo, NUMBA_CACHE_DIR=f"{folder}/cache")
            rows.append([f"`demo`, numba's cache {cache}", *cells])
        source = Path(folder, "posts.jsonl")
        source.write_text("".join(json.dumps(record) + "\n" for record in records))
        cells = measure(["learn", "topics", str(source), "-k", "50", "--state", f"{folder}/state"])
        rows.append([f"`learn topics -k 50`, {len(records):,} posts", *cells])
        small, state = f"{folder}/small.jsonl", f"{folder}/small"
        Path(small).write_text("".join(json.dumps(record) + "\n" for record in records[::20]))
        measure(["learn", "topics", small, "-k", "10", "--state", state])
        rows.append(["`show`, 10 topics of a twentieth of them", *measure(["show", state])])
        measure(["predict", state, small])  # compiles
        rows.append(["`predict`, for the same", *measure(["predict", state, small])])
    write_table("footprint", ["Run", "Wall s", "Peak MB"], rows)


if __name__ == "__main__":
    main()
