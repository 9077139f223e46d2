"""Where the solvers run, and how arrays get there and back."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_cupy_array, is_numpy_array

from streamspec.types import Array

DEVICES = ("auto", "cpu", "cuda")
GPU_PAYS_FROM = 1_000_000
"""Entries in the model (words x topics) below which `auto` expects launches to cost too much."""


@dataclass(frozen=True)
class Device:
    namespace: Any
    place: Any = None

    def put(self, array: Array) -> Array:
        placement = {} if self.place is None else {"device": self.place}
        return self.namespace.asarray(array, **placement)


CPU = Device(np)


def choose(name: str, size: int) -> Device:
    """The device for a problem of `size` entries."""
    if name not in DEVICES:
        raise ValueError(f"device must be one of {DEVICES}, not {name!r}")
    if name == "cpu" or (name == "auto" and size < GPU_PAYS_FROM):
        return CPU
    gpu = _gpu()
    if isinstance(gpu, Device):
        return gpu
    if name == "auto":
        return CPU
    raise RuntimeError(
        f"device='cuda' needs a working GPU and CuPy ({gpu}). "
        "Install the cuda12 or cuda13 extra, or use device='cpu'."
    )


@cache
def _gpu() -> Device | str:
    """The GPU if a kernel, cuBLAS and cuSOLVER all work on it; otherwise why not."""
    try:
        import cupy

        square = cupy.eye(2) + 1
        float(cupy.linalg.eigh(square @ square)[0][0])
    except Exception as error:  # CuPy has a different error for each missing piece
        return f"{type(error).__name__}: {error}"
    return Device(cupy)


def eye(n: int, like: Array) -> Array:
    """The identity matrix, of this array's type and on its device."""
    return array_namespace(like).eye(n, dtype=like.dtype, device=device(like))


def to_host(array: Array) -> Any:
    if is_numpy_array(array):
        return array
    if is_cupy_array(array):
        return array.get()
    host = array_namespace(array).asarray(0).device
    return np.array(np.from_dlpack(array.to_device(host)))
