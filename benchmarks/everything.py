"""Run every benchmark in turn. Each writes its tables into docs/benchmarks.md."""

import argparse
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SCRIPTS = [
    "race.py",
    "plot.py",
    "models.py",
    "small.py",
    "embeddings.py",
    "interfaces.py",
    "text.py",
    "latency.py",
    "scale.py",
    "footprint.py",
    "rankings.py",
    "leaderboard.py",
    "experts.py",
    "drift.py",
    "change.py",
    "alerts.py",
    "server.py",
    "spark_shards.py",
    "ablation/topics.py",
    "ablation/preferences.py",
    "ablation/experts.py",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the data sets, at any depth")
    parser.add_argument("--broker", help="Kafka's HOST:PORT, to measure the daemon too")
    parser.add_argument("--gpu", action="store_true", help="measure the GPU too")
    options = parser.parse_args()

    commands = [[script, options.folder] for script in SCRIPTS]
    commands.append(["formats.py"])  # it needs `tests/registry.sh start`
    commands += [["frames.py"], ["offload.py"]]
    if options.broker:
        commands.append(["daemon.py", options.folder, options.broker])
        commands.append(["workers.py", options.folder, options.broker])
        commands.append(["soak.py", options.broker])
    if options.gpu:
        commands.append(["gpu.py"])

    failed = []
    for script, *arguments in commands:
        print(f"== {script}", flush=True)
        if subprocess.run([sys.executable, HERE / script, *arguments]).returncode:
            failed.append(script)
    if failed:
        raise SystemExit(f"These failed, so their tables may be out of date: {', '.join(failed)}")


if __name__ == "__main__":
    main()
