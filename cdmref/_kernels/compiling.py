"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba

# Kernels allocate nothing, so they do without reference counts, whose atomic operations
# would make threads that share a data set wait for each other.
_OPTIONS = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # Numba files its cache under this name and watches only the function's own file, so a
    # change to a callee elsewhere would otherwise go unnoticed.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    return cast(F, numba.njit(cache=True, **_OPTIONS)(function))


def _internal[F: Callable[..., Any]](function: F, **options: object) -> F:
    dispatcher = numba.njit(no_cpython_wrapper=True, **{**_OPTIONS, **options})(function)
    # Numba would compile a new copy for each constant that a caller passes.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, keywords: template(
        tuple(map(numba.types.unliteral, given)), keywords
    )
    return cast(F, dispatcher)


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call."""
    return _internal(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a function into each of its callers, where constant arguments cost nothing."""
    return _internal(function, forceinline=True)


def summing[F: Callable[..., Any]](function: F) -> F:
    """Compile a subroutine whose sums may be reordered into vector instructions."""
    return _internal(function, fastmath={"contract", "reassoc"})
