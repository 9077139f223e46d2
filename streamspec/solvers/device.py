"""Where a step runs, and how arrays get there and back.

A step runs where its large arrays are. A vector with one number for each word, topic or document
stays on the host, and is sent along when a step needs it.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from threading import Event
from typing import Any, TypeVar, cast

import numpy as np
from array_api_compat import (
    array_namespace,
    device,
    is_array_api_obj,
    is_cupy_array,
    is_numpy_array,
)
from scipy.sparse import csr_array

from streamspec.errors import Unsolvable
from streamspec.types import Array, Integers

DEVICES = ("auto", "cpu", "cuda")
MIN_GPU_ENTRIES = 1_000_000
"""Entries in the model (words x topics) below which `auto` expects launches to cost too much."""

T = TypeVar("T")
log = logging.getLogger(__name__)

_gpu_has_failed = Event()


@dataclass(frozen=True)
class Device:
    """An array library, and the place where it is to keep arrays."""

    namespace: Any
    place: Any = None
    csr_matrix: Any = csr_array  # the library's own class, for its products
    raising_errors: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Gives a context in which linear algebra raises when it fails, as NumPy's does."""

    def put(self, array: Array) -> Array:
        """Move an array to the device, unless it is there."""
        if self.namespace is np:
            return to_host(array)
        placement = {} if self.place is None else {"device": self.place}
        return self.namespace.asarray(array, **placement)


CPU = Device(np)


@dataclass
class _Attempt:
    """One run of a step under `with_cpu_fallback`."""

    auto_may_use_gpu: bool = True
    auto_has_used_gpu: bool = False
    contexts: ExitStack = field(default_factory=ExitStack)

    def run(self, step: Callable[[], T]) -> T:
        with self.contexts:
            self.contexts.callback(_attempt.reset, _attempt.set(self))
            return step()


_attempt: ContextVar[_Attempt | None] = ContextVar("attempt", default=None)


def choose_device(name: str, size: int) -> Device:
    """Choose the device for a problem of `size` entries."""
    if name not in DEVICES:
        raise ValueError(f"device must be one of {DEVICES}, not {name!r}")
    attempt = _attempt.get()
    is_allowed = (attempt is None or attempt.auto_may_use_gpu) and not _gpu_has_failed.is_set()
    if name == "cpu" or (name == "auto" and (size < MIN_GPU_ENTRIES or not is_allowed)):
        return CPU
    gpu = _gpu()
    if isinstance(gpu, Device):
        if attempt:
            attempt.auto_has_used_gpu = name == "auto"
            attempt.contexts.enter_context(gpu.raising_errors())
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


def with_cpu_fallback(step: Callable[[], T]) -> T:
    """Run a step that has no side effects, and repeat it on the CPU if "auto"'s GPU fails.

    CuPy has many unrelated errors, so a failure counts as the GPU's if the CPU then succeeds.
    "auto" then keeps to the CPU for the rest of the process.
    """
    attempt = _Attempt()
    try:
        return attempt.run(step)
    except Exception as error:
        if isinstance(error, Unsolvable) or not attempt.auto_has_used_gpu:
            raise
        cause = f"{type(error).__name__}: {error}"
    result = _Attempt(auto_may_use_gpu=False).run(step)
    _gpu_has_failed.set()
    log.warning("the GPU has failed, so learning goes on with the CPU. %s", cause)
    return result


def check_against_cpu(on: Device) -> None:
    """Solve a small problem with each kind of operation, and raise unless the CPU agrees."""
    data = np.random.default_rng(0).random((64, 8), np.float32)

    def solve(on: Device) -> Any:
        rows, given = on.put(data), csr_array(data)
        arrays = tuple(map(on.put, (given.data, given.indices, given.indptr)))
        sparse = on.csr_matrix(arrays, shape=data.shape)
        return to_host(on.namespace.linalg.eigh(rows.T @ rows + sparse.T @ rows)[0])

    if not np.allclose(solve(on), solve(CPU), rtol=1e-2):
        raise ArithmeticError("its answer to a small problem is not the CPU's")


@cache
def _gpu() -> Device | str:
    """Return the GPU if it works, and otherwise why not."""
    try:
        import cupy
        import cupyx.scipy.sparse

        raising_errors = partial(cupyx.errstate, linalg="raise")
        gpu = Device(cupy, None, cupyx.scipy.sparse.csr_matrix, raising_errors)
        check_against_cpu(gpu)
    except Exception as error:  # CuPy has a different error for each missing piece
        reason = f"{type(error).__name__}: {error}"
        has_cupy = not (isinstance(error, ModuleNotFoundError) and error.name == "cupy")
        level = logging.WARNING if has_cupy else logging.DEBUG
        log.log(level, "the GPU cannot be used. %s", reason)
        return reason
    log.info("the GPU agrees with the CPU on a small problem, and will be used")
    return gpu


def device_of(array: Array) -> Device:
    """Return the device that holds an array."""
    return CPU if is_numpy_array(array) else cast(Device, _gpu())


def put_like(array: Array, like: Array) -> Array:
    """Move a NumPy array to the device of another, and give it that one's type."""
    return array_namespace(like).asarray(array, dtype=like.dtype, device=device(like))


def take(array: Array, indices: Integers, axis: int = 0) -> Array:
    """Select along an axis, by indices that are on the host."""
    return array_namespace(array).take(array, device_of(array).put(indices), axis=axis)


def leading_columns(matrix: Array, n: int) -> Array:
    """Return at most n columns. The standard does not let a slice pass the end."""
    return matrix[:, : min(n, matrix.shape[1])]


def contiguous(array: Array, dtype: str) -> Array:
    """Convert an array, which on the CPU is put in row order so that it always rounds alike."""
    if is_numpy_array(array):
        return np.ascontiguousarray(array, dtype)
    xp = array_namespace(array)
    return xp.astype(array, getattr(xp, dtype), copy=False)


def eye(n: int, like: Array) -> Array:
    """Return the identity matrix, of this array's type and on its device."""
    return array_namespace(like).eye(n, dtype=like.dtype, device=device(like))


def to_host(array: Array) -> Any:
    """Move an array of any library to NumPy."""
    if is_cupy_array(array):
        return array.get()
    if is_numpy_array(array) or not is_array_api_obj(array):
        return np.asarray(array)
    host = array_namespace(array).asarray(0).device
    return np.array(np.from_dlpack(array.to_device(host)))
