"""Speed and peak memory of MixedRankings as a million users vote on 1,000 items."""

import resource
import sys
from pathlib import Path
from time import process_time

from threadpoolctl import threadpool_limits

from streamspec import MixedRankings

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from voting import Crowd

AT_ONCE, EACH = 5000, 20


def main() -> None:
    crowd, model, seconds = Crowd(10, 1000, 0.1), MixedRankings(), 0.0
    print("| Users | Votes per CPU s | Peak MB | Kendall distance |\n|--:|--:|--:|--:|")
    for users in range(AT_ONCE, 1_000_001, AT_ONCE):
        table = crowd.table(range(users - AT_ONCE, users), EACH, concentration=1)
        crowd.mixes.clear()
        started = process_time()
        for user, left, right, won in zip(*table, strict=True):
            model.learn_one({"user": user, "left": left, "right": right}, won)
        seconds += process_time() - started
        if users in (250_000, 500_000, 1_000_000):
            error, peak = crowd.error(model), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            speed = round(model.n_seen / seconds, -3)
            print(f"| {users:,} | {speed:,.0f} | {peak / 1024:.0f} | {error:.4f} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
