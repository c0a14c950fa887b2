# SPDX-License-Identifier: MIT
"""Finds libberth on first use, and turns its failures into exceptions."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
from pathlib import Path
from typing import Any

from . import _abi, errors

SONAME = "libberth.so.0"


@functools.cache
def library_path() -> str:
    """The name under which the package loads libberth, for frameworks that want a file."""
    chosen = os.environ.get("BERTH_LIBRARY")
    if chosen:
        return chosen
    # A second copy would not know the first one's pointers.
    with contextlib.suppress(OSError):
        ctypes.CDLL(SONAME, mode=os.RTLD_NOLOAD)
        return SONAME
    carried = Path(__file__).with_name(SONAME)
    return str(carried) if carried.exists() else SONAME


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(library_path())
    except OSError as error:
        raise errors.Error(
            errno.ELIBACC, f"cannot load Berth: {error}; install it, or set BERTH_LIBRARY to it"
        ) from None


def version() -> str:
    """Of the library that is loaded."""
    return text(lib.version()) or ""


def last_error() -> str:
    """This thread's last failure, such as the reason behind a framework's out-of-memory error."""
    return text(lib.last_error()) or ""


def text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="replace")


def check(result: int, *_: object) -> int:
    if result < 0:
        raise errors.from_errno(-result, last_error())
    return result


class _Calls:
    """lib.pool_trim(...) is berth_pool_trim(...). Calls release the GIL."""

    def __getattr__(self, name: str) -> Any:
        if name not in _abi.CALLS:
            raise AttributeError(name)
        signature = _abi.CALLS[name]
        function: Any = _library()["berth_" + name]
        function.restype, *parameters = (_abi.TYPES[code] for code in signature)
        function.argtypes = parameters
        if signature[0] == "i":
            function.errcheck = check
        setattr(self, name, function)
        return function


lib = _Calls()


def python_call(name: str, result: Any, *parameters: Any) -> Any:
    """A function of the library that needs the GIL."""
    return ctypes.PYFUNCTYPE(result, *parameters)(("berth_" + name, _library()))


def never_free(thing: object) -> None:
    """Keeps `thing` past the interpreter's shutdown, which frees objects in no useful order."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
