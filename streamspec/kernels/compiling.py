"""The `kernel` decorator, and the cache of its machine code.

numba copies imported constants, helpers and intrinsics into a function's machine code, but checks
only the function's own file for changes. The cache here also checks the modules of the same
package that the file imports, which is why a kernel must take nothing from outside its package.
"""

import ast
import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.util import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.experimental import structref
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}
_EXACT_OPTIONS = _OPTIONS | {"fastmath": {"nnan", "ninf", "nsz"}}


def kernel(function: Function) -> Function:
    """Compile a function on first use, to run on one thread without the GIL."""
    return _compile(function, _OPTIONS)


def exact_kernel(function: Function) -> Function:
    """Do as `kernel`, but round every operation as it is written.

    A loop that writes to an array runs in vector or in scalar form according to how close its
    arrays lie in memory. The two may otherwise round differently, and runs would not repeat.
    """
    return _compile(function, _EXACT_OPTIONS)


def _compile(function: Function, options: dict[str, Any]) -> Function:
    dispatcher: Any = numba.njit(nogil=True, **options)(function)
    # With no folder to write to, or no source to read, each process compiles for itself.
    with suppress(RuntimeError, OSError):
        # numba has no public hook for the stamp that would leave other libraries unaffected.
        stamped = FunctionCache(function)
        stamped._cache_file._source_stamp = _hash_sources(function.__module__)
        dispatcher._cache = stamped
    return cast(Function, dispatcher)


def subroutine(function: Function) -> Function:
    """Let kernels call a function that allocates nothing. Python runs it as it is written.

    It keeps no counts of references, which would cost more than its work if it takes many arrays.
    """
    register_jitable(_nrt=False, **_OPTIONS)(function)
    return function


def exact_subroutine(function: Function) -> Function:
    """Do as `subroutine`, with the rounding of `exact_kernel`."""
    register_jitable(_nrt=False, forceinline=True, **_EXACT_OPTIONS)(function)
    return function


def specialize(dispatcher: Function, *arguments: Any) -> Function:
    """Return a kernel's machine code for arguments of exactly these types, which are not checked.

    Finding the types of a few dozen arrays takes longer than a kernel does for one record.
    """
    return cast(Function, cast(Any, dispatcher).compile(tuple(map(numba.typeof, arguments))))


@structref.register
class _HandleType(numba.types.StructRef):
    """numba's type for a `Handle`."""


class Handle(structref.StructRefProxy):
    """A tuple of arrays in the form that kernels take, as `handle.value`. It shares their memory.

    Converting a few dozen arrays at each call would take longer than the work for one record.
    A kernel makes one by calling `Handle(value)`.
    """

    value: Any

    if TYPE_CHECKING:

        def __new__(cls, value: Any) -> "Handle": ...  # noqa: D102


structref.define_proxy(Handle, _HandleType, ["value"])


@cache
def _hash_sources(module: str) -> str:
    """Hash the source of a module and of the siblings that it imports, directly or not."""
    package, _, name = module.rpartition(".")
    sources: dict[str, bytes] = {}
    pending = [name]
    while pending:
        name = pending.pop()
        if name not in sources:
            sources[name] = (files(package) / f"{name}.py").read_bytes()
            pending.extend(_find_imported_siblings(sources[name], package))
    return hashlib.sha256(b"\0".join(sources[name] for name in sorted(sources))).hexdigest()


@cache
def _find_imported_siblings(source: bytes, package: str) -> list[str]:
    """List the modules of `package` that the source imports, by their short names."""
    paths = (path.rpartition(".") for path in _list_imports(source, package))
    names = (name for parent, _, name in paths if parent == package)
    return [name for name in names if (files(package) / f"{name}.py").is_file()]


def _list_imports(source: bytes, package: str) -> Iterator[str]:
    """Yield the full name of everything that the source imports at its top level."""
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            origin = resolve_name("." * statement.level + (statement.module or ""), package)
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in statement.names)
