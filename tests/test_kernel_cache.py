"""Cached machine code is reused until a source that went into it changes."""

import json
import os
import shutil
import subprocess
import sys

import numba
import pytest

SOURCES = {
    "__init__": "",
    "constants": "FACTOR = 2\n",
    "unrelated": "",
    "helper": """
from streamspec.kernels.compiling import kernel
from . import constants

@kernel
def scale(x):
    return constants.FACTOR * x
""",
    "main": """
from streamspec.kernels.compiling import kernel
from toy.helper import scale

@kernel
def compute(x):
    return scale(x) + 1
""",
}
PROBE = "from toy.main import compute as f; print([f(10), len(f.stats.cache_hits)])"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "first" / "toy"
    folder.mkdir(parents=True)
    for name, source in SOURCES.items():
        (folder / f"{name}.py").write_text(source)
    return folder


def run(package, **variables):
    """Return the kernel's result in a new process, and whether it came from the cache."""
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    command = [sys.executable, "-B", "-c", PROBE]
    return json.loads(subprocess.check_output(command, cwd=package.parent, env=environment))


@pytest.mark.thorough
def test_a_kernel_is_compiled_again_only_if_something_that_it_imports_changes(package, tmp_path):
    assert run(package) == [21, False]

    copy = shutil.copytree(package, tmp_path / "second" / "toy", copy_function=shutil.copy)
    (copy / "unrelated.py").write_text("FACTOR = 5\n")
    assert run(copy) == [21, True]

    (copy / "constants.py").write_text("FACTOR = 3\n")
    assert run(copy) == [31, False]


def test_a_kernel_runs_where_no_cache_can_be_written(package):
    # With this locator alone, numba finds no place for the cache of a module in a file.
    assert run(package, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator") == [21, False]
    assert not list(package.rglob("*.nbi"))


def test_other_libraries_keep_the_stamp_that_numba_gives_them():
    import streamspec.kernels.sparse  # noqa: F401

    cache = numba.njit(cache=True)(lambda: 0)._cache
    assert cache._cache_file._source_stamp == cache._impl.locator.get_source_stamp()
