"""Simulate which checkpoints a state folder keeps, for the table in docs/rollback.md."""

from argparse import ArgumentParser
from datetime import datetime, timedelta
from statistics import median

from streamspec.pipeline.folder import DEFAULT_KEEP
from streamspec.storage.history import choose_to_drop

MINUTE = timedelta(minutes=1)
N_MINUTES = 100 * 24 * 60
NEEDED = {"10 minutes": 10, "1 hour": 60, "1 day": 24 * 60}


def simulate(keep: int) -> dict[str, list[float]]:
    """Save one a minute. List the age, in minutes, of the newest that meets each need."""
    times: list[datetime] = []
    found: dict[str, list[float]] = {name: [] for name in NEEDED}
    for step in range(N_MINUTES):
        times.insert(0, datetime(2024, 1, 1) + step * MINUTE)
        if len(times) > keep:
            del times[choose_to_drop(times)]
        ages = [(times[0] - time) / MINUTE for time in times]
        for name, minutes in NEEDED.items():
            if ages[-1] >= minutes:
                found[name].append(min(age for age in ages if age >= minutes))
    return found


def format_minutes(minutes: float) -> str:
    for unit, size in (("days", 24 * 60), ("hours", 60)):
        if minutes >= 2 * size:
            return f"{float(f'{minutes / size:.2g}'):g} {unit}"
    return f"{minutes:.0f} minutes"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--keep-checkpoints", type=int, default=DEFAULT_KEEP)
    print("| Needed | Median | At worst |\n|---|---|---|")
    for name, ages in simulate(parser.parse_args().keep_checkpoints).items():
        if ages:
            print(f"| {name} | {format_minutes(median(ages))} | {format_minutes(max(ages))} |")


if __name__ == "__main__":
    main()
