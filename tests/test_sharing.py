"""Files that a reader has open. Elsewhere than on Windows, its refusals are injected."""

import errno
import os
import threading
from pathlib import Path

import pytest
from running import daemon, eventually, new_model, stop_timers, stored, texts

import streamspec
from streamspec.errors import FileInUse
from streamspec.serve.watcher import SnapshotWatcher
from streamspec.storage import sharing

TEXTS = texts(300)


@pytest.fixture
def hold(monkeypatch, tmp_path):
    """Give a dict of open files by path, none of which can be replaced or deleted."""

    class Held(dict):
        def __call__(self, path):
            self[Path(path)] = Path(path).open("rb")  # noqa: SIM115

        def release(self):
            while self:
                self.popitem()[1].close()

    held = Held()

    def refusing(real):
        def call(*paths, **options):
            if paths[-1] in held:
                raise PermissionError(errno.EACCES, "Access is denied")
            return real(*paths, **options)

        return call

    if os.name != "nt":
        monkeypatch.setattr(sharing, "OPEN_FILES_BLOCK", True)
        monkeypatch.setattr(Path, "replace", refusing(Path.replace))
        monkeypatch.setattr(Path, "unlink", refusing(Path.unlink))
    monkeypatch.setattr(sharing, "WAIT_SECONDS", 0.03)
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        stop_timers(patch)
        streamspec.learn(new_model(), TEXTS[:100], state="state", export="export")
    yield held
    held.release()


def test_a_writer_waits_for_a_reader(hold, monkeypatch):
    monkeypatch.setattr(sharing, "WAIT_SECONDS", 90)
    monkeypatch.setattr(sharing, "sleep", lambda _: hold.release())
    hold("state/model.safetensors")
    streamspec.learn(new_model(), TEXTS, state="state")
    assert (stored("state"), hold) == (300, {})


def test_a_reader_that_stays_delays_checkpoints_and_not_the_learning(hold, caplog, monkeypatch):
    stop_timers(monkeypatch)

    def stream():
        yield from TEXTS
        assert stored("state") == 100
        hold.release()

    hold("state/model.safetensors")
    streamspec.learn(new_model(), stream(), state="state", export="export", checkpoint_every=50)
    assert caplog.text.count("open in another program") == 1
    assert [each.n_seen for each in streamspec.list_checkpoints("state")] == [300, 100]


def test_a_run_that_cannot_save_at_its_end_says_why(hold):
    hold("state/model.safetensors")
    with pytest.raises(FileInUse, match=r"open in another program.*model\.safetensors"):
        streamspec.learn(new_model(), TEXTS, state="state")
    assert stored("state") == 100


def test_an_open_snapshot_is_deleted_later(hold):
    hold(first := Path("export/snapshot-00000001.json"))
    streamspec.learn(new_model(), TEXTS[:200], state="state", export="export", keep=1)
    assert (stored("export"), first.exists()) == (200, True)
    hold.release()
    streamspec.learn(new_model(), TEXTS, state="state", export="export", keep=1)
    assert not first.exists()


@pytest.mark.thorough
@pytest.mark.usefixtures("quick_timer")
def test_an_open_pointer_delays_the_export(hold, monkeypatch, caplog):
    monkeypatch.setattr("streamspec.pipeline.checkpointer.USUAL_INTERVAL_SECONDS", 0.1)
    done = threading.Event()

    def stream():
        yield from TEXTS
        done.wait(90)

    hold("export/latest.json")
    with daemon(new_model(), stream(), state="state", export="export", checkpoint_seconds=0.1):
        try:
            eventually(lambda: caplog.text.count("latest.json") >= 2 and stored("state") == 300)
            assert len(list(Path("export").glob("snapshot-*.json"))) <= 2
            hold.release()
            eventually(lambda: stored("export") == 300)
        finally:
            done.set()


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_no_reader_keeps_a_file_open_or_mapped(hold, tmp_path):
    kept = [streamspec.load("state"), streamspec.load("export"), SnapshotWatcher(Path("export"))]
    kept += streamspec.list_checkpoints("state")
    descriptors = [str(path.resolve()) for path in Path("/proc/self/fd").iterdir()]
    assert str(tmp_path) not in Path("/proc/self/maps").read_text() + "".join(descriptors)
