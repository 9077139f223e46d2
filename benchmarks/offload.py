"""Measure, without a GPU, how much of a large run would go to one. It needs the `test` extra.

The run is made on the CPU, and again with array-api-strict's second device in place of the GPU.
What the second run spends outside that library is the time that would stay on the host.
"""

import sys
from contextlib import ExitStack
from inspect import isfunction
from pathlib import Path
from time import process_time
from unittest.mock import patch

import array_api_strict as xp
import synthetic
from harness import timed
from results import write_table
from threadpoolctl import threadpool_limits

import streamspec

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import strict_device

K, N_DOCUMENTS, LENGTH = 100, 300_000, 100
LARGE = 10**6  # bytes


def learn(batches, device: str) -> None:
    model = streamspec.AnchorTopics(K, max_vocabulary=synthetic.WORDS, device=device)
    for batch in batches:
        model.learn_many(batch)
    model.refresh()


class DeviceClock(ExitStack):
    """While it is open, it sums the time in the device's functions and in its arrays' methods."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds, self._is_running, kind = 0.0, False, type(xp.asarray(0))
        # So that an array's memory is also freed in one of its methods.
        free = patch.object(kind, "__del__", lambda a: delattr(a, "_array"), create=True)
        self.enter_context(free)
        for owner in (xp, xp.linalg, kind, strict_device.StrictCsr):
            for name, member in list(vars(owner).items()):
                if isfunction(member) and name != "__new__":
                    self.enter_context(patch.object(owner, name, self._wrap(member)))

    def _wrap(self, function):
        def timed_function(*arguments, **options):
            if self._is_running:
                return function(*arguments, **options)
            self._is_running, started = True, process_time()
            try:
                return function(*arguments, **options)
            finally:
                self._is_running, self.seconds = False, self.seconds + process_time() - started

        return timed_function


def main() -> None:
    batches = list(synthetic.batches(synthetic.zipf_topics(K), N_DOCUMENTS, LENGTH))
    learn([batches[0][:, :3000]], "cpu")  # compiles
    _, on_cpu = timed(learn, batches, "cpu")

    with (
        patch("streamspec.solvers.device._gpu", lambda: strict_device.STRICT),
        DeviceClock() as on_device,
        strict_device.count_transfers() as transfers,
    ):
        on_host = timed(learn, batches, "cuda")[1] - on_device.seconds
    row = [f"{on_cpu:.1f}", f"{on_host:.1f}", f"{1 - on_host / on_cpu:.0%}"]
    write_table("offload", ["CPU s", "Left on the host", "Share that moves"], [row], n_labels=0)

    rows = [
        [name, f"{len(sizes):,}", f"{sum(n > LARGE for n in sizes):,}", f"{sum(sizes) / 1e6:,.0f}"]
        for name, sizes in zip(("Sent", "Fetched"), transfers, strict=True)
    ]
    write_table("transfers", ["Arrays", "Number", "Over 1 MB", "MB in all"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
