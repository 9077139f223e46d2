"""How hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use: serial, free of the GIL, and cached where a folder can be written."""
    return _compiled(function, nogil=True, fastmath=True)


def python_kernel(function: F) -> F:
    """The same for a loop over Python objects: it holds the GIL, and can tell a NaN."""
    return _compiled(function)


def _compiled(function: F, **options: Any) -> F:
    try:
        return cast(F, numba.njit(cache=True, error_model="numpy", **options)(function))
    except RuntimeError:  # a read-only container
        return cast(F, numba.njit(error_model="numpy", **options)(function))
