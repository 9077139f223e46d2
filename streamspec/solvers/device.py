"""Where the solvers run, and how arrays get there and back."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from threading import Event
from typing import Any, TypeVar

import numpy as np
from array_api_compat import array_namespace, device, is_cupy_array, is_numpy_array

from streamspec.errors import Unsolvable
from streamspec.types import Array

DEVICES = ("auto", "cpu", "cuda")
MIN_GPU_ENTRIES = 1_000_000
"""Entries in the model (words x topics) below which `auto` expects launches to cost too much."""

T = TypeVar("T")
log = logging.getLogger(__name__)

_gpu_has_failed = Event()
_auto_may_use_gpu = ContextVar("auto_may_use_gpu", default=True)
_auto_has_used_gpu = ContextVar("auto_has_used_gpu", default=False)


@dataclass(frozen=True)
class Device:
    """An array library, and the place where it is to keep arrays."""

    namespace: Any
    place: Any = None

    def put(self, array: Array) -> Array:
        """Move a NumPy array to the device."""
        placement = {} if self.place is None else {"device": self.place}
        return self.namespace.asarray(array, **placement)


CPU = Device(np)


def choose_device(name: str, size: int) -> Device:
    """Choose the device for a problem of `size` entries."""
    if name not in DEVICES:
        raise ValueError(f"device must be one of {DEVICES}, not {name!r}")
    is_allowed = _auto_may_use_gpu.get() and not _gpu_has_failed.is_set()
    if name == "cpu" or (name == "auto" and (size < MIN_GPU_ENTRIES or not is_allowed)):
        return CPU
    gpu = _gpu()
    if isinstance(gpu, Device):
        _auto_has_used_gpu.set(name == "auto")
        return gpu
    if name == "auto":
        return CPU
    raise RuntimeError(
        f"device='cuda' needs a working GPU and CuPy ({gpu}). "
        "Install the cuda12 or cuda13 extra, or use device='cpu'."
    )


def usable_device(name: str) -> str:
    """Adapt a saved device setting to this machine, which may have no GPU."""
    return "auto" if name == "cuda" and not isinstance(_gpu(), Device) else name


def with_cpu_fallback(solve: Callable[[], T]) -> T:
    """Run a `solve` that has no side effects, and repeat it on the CPU if "auto"'s GPU fails.

    CuPy has many unrelated errors, so a failure counts as the GPU's if the CPU then succeeds.
    "auto" then keeps to the CPU for the rest of the process.
    """
    _auto_has_used_gpu.set(False)
    try:
        return solve()
    except Exception as error:
        if isinstance(error, Unsolvable) or not _auto_has_used_gpu.get():
            raise
        cause = f"{type(error).__name__}: {error}"
    allowed = _auto_may_use_gpu.set(False)
    try:
        result = solve()
    finally:
        _auto_may_use_gpu.reset(allowed)
    _gpu_has_failed.set()
    log.warning("the GPU has failed, so solving goes on with the CPU. %s", cause)
    return result


@cache
def _gpu() -> Device | str:
    """Return the GPU if a kernel, cuBLAS and cuSOLVER all work on it, and otherwise why not."""
    try:
        import cupy

        square = cupy.eye(2) + 1
        float(cupy.linalg.eigh(square @ square)[0][0])
    except Exception as error:  # CuPy has a different error for each missing piece
        return f"{type(error).__name__}: {error}"
    return Device(cupy)


def eye(n: int, like: Array) -> Array:
    """Return the identity matrix, of this array's type and on its device."""
    return array_namespace(like).eye(n, dtype=like.dtype, device=device(like))


def to_host(array: Array) -> Any:
    """Move an array of any library to NumPy."""
    if is_numpy_array(array):
        return array
    if is_cupy_array(array):
        return array.get()
    host = array_namespace(array).asarray(0).device
    return np.array(np.from_dlpack(array.to_device(host)))
