"""Measure, without a GPU, how much of a large run would go to one. It needs the `test` extra.

The run is made on the CPU, and again with array-api-strict's second device in place of the GPU.
What the second run spends outside that library is the time that would stay on the host.
"""

import cProfile
import pstats
from pathlib import Path
from time import process_time
from unittest.mock import patch

import array_api_strict
import synthetic
from harness import timed
from results import write_table
from threadpoolctl import threadpool_limits

import streamspec
from streamspec.solvers.device import Device

K, N_DOCUMENTS, LENGTH = 100, 300_000, 100
LIBRARY = str(Path(array_api_strict.__file__).parent)
SOURCE = str(Path(streamspec.__file__).parent)
PLACE = array_api_strict.Device("device1")


class SparseOnDevice:
    """Stands for CuPy's sparse matrix, since the portable one would need tens of gigabytes."""

    def __init__(self, matrix):
        self.matrix = matrix

    def __matmul__(self, dense):
        return array_api_strict.asarray(self.matrix @ dense._array, device=PLACE)


def learn(batches, device: str) -> None:
    model = streamspec.AnchorTopics(K, max_vocabulary=synthetic.WORDS, device=device)
    for batch in batches:
        model.learn_many(batch)
    model.refresh()


def is_on_device(function: tuple[str, int, str]) -> bool:
    path, _, name = function
    return path.startswith(LIBRARY) or (path, name) == (__file__, "__matmul__")


def main() -> None:
    batches = list(synthetic.batches(synthetic.zipf_topics(K), N_DOCUMENTS, LENGTH))
    learn([batches[0][:, :3000]], "cpu")  # compiles
    _, on_cpu = timed(learn, batches, "cpu")

    device, profile = (
        Device(array_api_strict, PLACE, SparseOnDevice),
        cProfile.Profile(process_time),
    )
    with patch("streamspec.solvers.device._gpu", lambda: device):
        profile.runcall(learn, batches, "cuda")
    found = pstats.Stats(profile)
    on_device = sum(
        times[3]
        for function, (*_, callers) in found.stats.items()
        for caller, times in callers.items()
        if is_on_device(function) and caller[0].startswith(SOURCE)
    )
    calls = {
        name: counts[1]
        for (path, _, name), counts in found.stats.items()
        if path.startswith(SOURCE)
    }
    on_host, n_sent = (
        found.total_tt - on_device,
        calls["put"] + calls["put_like"] + calls["put_sparse"],
    )
    header = ["CPU s", "Left on the host", "Share that moves", "Arrays sent", "Arrays fetched"]
    row = [
        f"{on_cpu:.1f}",
        f"{on_host:.1f}",
        f"{1 - on_host / on_cpu:.0%}",
        f"{n_sent:,}",
        f"{calls['to_host']:,}",
    ]
    write_table("offload", header, [row], n_labels=0)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
