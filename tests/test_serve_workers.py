"""`streamspec serve --workers`, as real processes on loopback."""

import os
import re
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from planted import fit
from running import ask, eventually, metrics, new_model
from test_serve import TEXTS, post, server_process

from streamspec.pipeline.export import Exporter

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(sys.platform != "linux", reason="the workers are found through /proc"),
]


def list_workers(port):
    pattern = r'process_resident_memory_bytes\{pid="(\d+)"\}'
    return set(map(int, re.findall(pattern, ask(port, "/metrics")[1])))


def wait_for_two_workers(port, without=None):
    eventually(lambda: metrics(port)["workers"] == len(list_workers(port) - {without}) == 2)
    return list_workers(port)


@contextmanager
def paused(pid):
    """Leave the requests to the other worker."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_workers_share_snapshots_and_metrics_are_replaced_and_end_with_the_parent(tmp_path):
    (export := tmp_path / "export").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    model, exporter, question = new_model(), Exporter(export, keep=2), {"text": TEXTS[0]}
    exporter.publish(fit(model, TEXTS[:200]).snapshot())
    environment = os.environ | {"TMPDIR": str(scratch)}
    with server_process(export, "--workers", "2", env=environment) as (port, parent):
        first, second = wait_for_two_workers(port)
        with paused(first):
            exporter.publish(fit(model, TEXTS[200:]).snapshot())
            eventually(lambda: '"snapshot": 2' in ask(port, "/events")[1])
            assert [post(port, question)[1]["snapshot"] for _ in range(3)] == [2] * 3
            assert metrics(port)["snapshot_number"] == 1
        eventually(lambda: metrics(port)["snapshot_number"] == 2)
        with paused(second):
            assert [post(port, question)[1]["snapshot"] for _ in range(4)] == [2] * 4
            found = metrics(port)
        assert (found["predictions_total"], found["model_records"], found["ready"]) == (7, 500, 1)
        assert found["snapshot_age_seconds"] > 0

        os.kill(first, signal.SIGKILL)
        (third,) = wait_for_two_workers(port, without=first) - {second}
        with paused(second):
            assert post(port, question)[1]["snapshot"] == 2
            text = ask(port, "/metrics")[1]
        assert "streamspec_predictions_total 8.0" in text
        assert 'request_seconds_count{route="/predict",status="200"} 8.0' in text

        assert list(scratch.iterdir())
        parent.kill()
        eventually(lambda: not any(map(is_running, (second, third))))
        assert ask(port, "/healthz")[0] is None
        assert not list(scratch.iterdir())


def test_each_worker_needs_the_token_and_ends_at_sigterm(tmp_path):
    (export := tmp_path / "export").mkdir()
    token = "a-token-for-the-workers"
    environment = os.environ | {"TMPDIR": str(tmp_path), "STREAMSPEC_SERVE_TOKEN": token}
    with server_process(export, "--workers", "2", env=environment) as (port, parent):
        assert ask(port, "/metrics")[0] == 401
        text = ask(port, "/metrics", Authorization=f"Bearer {token}")[1]
        assert "streamspec_snapshot_age_seconds NaN" in text
    assert parent.returncode == 0
    assert ask(port, "/healthz")[0] is None
    assert list(tmp_path.iterdir()) == [export]


def is_running(pid):
    """An orphan that has ended may stay listed, in a container whose first process reaps none."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
