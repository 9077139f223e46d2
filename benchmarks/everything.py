"""Run every benchmark. Each writes its tables into docs/benchmarks.md."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic

HERE = Path(__file__).parent
ON_ONE_CORE = [
    "ablation/topics.py",
    "ablation/preferences.py",
    "ablation/experts.py",
    "interfaces.py",
    "scale.py",
    "change.py",
    "race.py",
    "plot.py",
    "alerts.py",
    "embeddings.py",
    "rankings.py",
    "models.py",
    "small.py",
    "leaderboard.py",
    "experts.py",
    "drift.py",
]
"""These count the CPU time of one thread, and so may share a machine."""
ALONE = ["text.py", "latency.py", "footprint.py", "server.py", "spark_shards.py"]


def run(command: list) -> str | None:
    """Run a script, and return its name if it fails."""
    (script, *arguments), started = command, monotonic()
    status = subprocess.run([sys.executable, HERE / script, *arguments]).returncode
    print(f"== {script}: status {status} after {monotonic() - started:.0f} s", flush=True)
    return script if status else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the data sets, at any depth")
    parser.add_argument("--broker", help="Kafka's HOST:PORT, to measure the daemon too")
    parser.add_argument("--gpu", action="store_true", help="measure the GPU too")
    parser.add_argument("--jobs", type=int, default=1, help="one-core scripts to run at a time")
    options = parser.parse_args()

    shared = [["offload.py"], *([script, options.folder] for script in ON_ONE_CORE), ["frames.py"]]
    commands = [[script, options.folder] for script in ALONE]
    commands.append(["formats.py"])  # it needs `tests/registry.sh start`
    if options.broker:
        commands.append(["daemon.py", options.folder, options.broker])
        commands.append(["workers.py", options.folder, options.broker])
        commands.append(["soak.py", options.broker])
    if options.gpu:
        commands.append(["gpu.py"])

    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(run, shared))
    if failed := list(filter(None, [*outcomes, *map(run, commands)])):
        raise SystemExit(f"These failed, so their tables may be out of date: {', '.join(failed)}")


if __name__ == "__main__":
    main()
