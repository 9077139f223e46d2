"""Run `streamspec.learn` in a thread, probe it, and inject a fault at each step that it takes."""

import os
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from planted import World
from prometheus_client.parser import text_string_to_metric_families

import streamspec
from streamspec.pipeline.checkpointer import Checkpointer
from streamspec.storage import atomic


def texts(n):
    return World(3, prefix="word").texts(n)


def new_model(**settings):
    return streamspec.AnchorTopics(3, tokenizer=streamspec.Tokenizer(), **settings)


def stored(path):
    """Count the records of the model at a path, or return 0 if there is none."""
    with suppress(FileNotFoundError, IsADirectoryError):
        return streamspec.load(path).n_seen
    return 0


def eventually(condition, seconds=90):
    """Wait until a function returns a true value, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


@contextmanager
def daemon(model, *sources, **options):
    """Learn in a thread until the block ends. Yield the future of the run's summary."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        summary = pool.submit(streamspec.learn, model, *sources, stop=stop, **options)
        try:
            yield summary
        except AssertionError as failure:
            raise failure from summary.exception() if summary.done() else None
        finally:
            stop.set()


def stop_timers(monkeypatch):
    """Leave only the checkpoints that a count of records or the end of a run brings."""
    monkeypatch.setattr(Checkpointer, "tick", lambda *_: None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def ask(port, path, body=None, **headers):
    """Send a request, and return its status and text. The status is None if nothing listens."""
    headers = {"Content-Type": "application/json"} | headers
    try:
        with urlopen(Request(f"http://127.0.0.1:{port}{path}", body, headers), timeout=60) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return None, ""


def metrics(port):
    """Return each metric's sum over its labels."""
    sums = {}
    for family in text_string_to_metric_families(ask(port, "/metrics")[1]):
        for sample in family.samples:
            name = sample.name.removeprefix("streamspec_")
            sums[name] = sums.get(name, 0) + sample.value
    return sums


@contextmanager
def at_each_step(monkeypatch, act, *more):
    """Call `act(name)` before and after each step by which a file or a message becomes durable."""
    steps = [(os, "fsync"), (Path, "replace"), (Path, "hardlink_to"), (atomic, "open"), *more]
    with monkeypatch.context() as patch:
        for owner, name in steps:
            real = open if owner is atomic else getattr(owner, name)

            def step(*args, name=name, real=real, **kwargs):
                act(f"before {name}")
                result = real(*args, **kwargs)
                act(f"after {name}")
                return result

            patch.setattr(owner, name, step, raising=False)
        yield


@contextmanager
def images_of_kills(monkeypatch, folder):
    """Yield a list that gets a copy of each distinct state in which a kill could leave a folder."""
    images, seen = [], set()

    def copy_folder(step):
        files = {path: path.stat() for path in sorted(folder.rglob("*")) if path.is_file()}
        # A draft matters only by being there.
        content = tuple(
            path.parent if path.suffix == ".draft" else (path, status.st_ino, status.st_mtime_ns)
            for path, status in files.items()
        )
        if content in seen:
            return
        seen.add(content)
        images.append(folder.with_name(f"{folder.name} {len(images)} {step}"))
        copies = {}

        def copy_file(source, target):  # a hard link stays one
            first = copies.setdefault(Path(source).stat().st_ino, target)
            shutil.copy2(source, target) if first == target else os.link(first, target)

        shutil.copytree(folder, images[-1], copy_function=copy_file)

    with at_each_step(monkeypatch, copy_folder):
        yield images
