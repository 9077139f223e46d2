"""Run every benchmark in turn, which takes more than an hour. Prints their Markdown tables."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
COMMANDS = """
race.py {data} 20newsgroups
race.py {data} 20newsgroups -k 50
race.py {data} arxiv -k 50
race.py {data} reuters -k 50
race.py {data} news_t -k 50
plot.py {data} race.png
models.py {data} 20newsgroups
small.py {data}
text.py {data} 20newsgroups --rounds 2 --repeats 8
latency.py {data}
scale.py growth {data}
scale.py papers {data}
footprint.py {data} 20newsgroups
daemon.py {data} arxiv {broker} --records 200000
spark_shards.py {data}
rankings.py planted
rankings.py real {data} jester
rankings.py real {data} movielens
million.py
experts.py planted
experts.py growth
experts.py real {data} --repeats 3
change.py alarms {data}
change.py arrivals {data}
change.py k {data}
gpu.py
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the data sets, at any depth")
    parser.add_argument("broker", help="Kafka's HOST:PORT, as `tests/broker.sh start` prints it")
    parser.add_argument("--only", default="", help="run just the commands that contain this")
    options, failed = parser.parse_args(), []
    for command in COMMANDS.strip().splitlines():
        if options.only in command:
            line = command.format(data=shlex.quote(str(options.folder)), broker=options.broker)
            print(f"\n## {line}\n", flush=True)
            script, *arguments = shlex.split(line)
            if subprocess.run([sys.executable, HERE / script, *arguments]).returncode:
                failed.append(line)
    if failed:
        raise SystemExit("\nNo figures from: " + "; ".join(failed))


if __name__ == "__main__":
    main()
