# SPDX-License-Identifier: MIT
"""Finds libberth on first use, and turns its failures into exceptions."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
import threading
from pathlib import Path
from typing import Any

from . import _abi, _messages, errors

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


def explain_faults() -> None:
    """From now on, a crash on evicted or sealed memory first names the pool and its state.

    BERTH_EXPLAIN_FAULTS=1 does the same. `faulthandler` may be enabled before or after.
    """
    lib.explain_faults()


class _Failures(threading.local):
    """The library keeps one message for each thread. This tells whose call it came from."""

    seen = b""  # the library's message when it was last read
    message = ""  # the last failure that the user should hear of
    in_callback = ""  # the same, if C code such as a framework's allocator made the call


_failures = _Failures()


def last_error() -> str:
    """This thread's last failure, such as the reason behind a framework's out-of-memory error."""
    latest = lib.last_error()
    if latest != _failures.seen:
        _failures.seen = latest
        _failures.message = _failures.in_callback = _messages.for_python(text(latest) or "")
    return _failures.message


def text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="replace")


def check(result: int, *_: object) -> int:
    if result < 0:
        _failures.seen = lib.last_error()
        _failures.message = _messages.for_python(text(_failures.seen) or "")
        raise errors.from_errno(-result, _failures.message)
    return result


def query(address: int) -> _abi.PtrInfo | None:
    """The live block that holds `address`. Finding none does not count as a failure."""
    message, info = last_error(), _abi.PtrInfo()
    try:
        lib.query(address, ctypes.byref(info))
    except errors.Error as error:
        if error.errno != errno.ENOENT:
            raise
        _failures.message = message
        return None
    return info


def watch_callbacks() -> None:
    """Makes failure_in_callback() tell only of what happens from now on."""
    # This replaces the library's message, so that the same failure again is seen as a new one.
    query(0)
    _failures.in_callback = ""


def failure_in_callback() -> str:
    last_error()
    return _failures.in_callback


class _Calls:
    """lib.pool_trim(...) is berth_pool_trim(...). Calls release the GIL."""

    def __getattr__(self, name: str) -> Any:
        if name not in _abi.CALLS:
            raise AttributeError(name)
        function: Any = _library()["berth_" + name]
        function.restype, *parameters = _abi.CALLS[name]
        function.argtypes = parameters
        if function.restype is ctypes.c_int:
            function.errcheck = check
        setattr(self, name, function)
        return function


lib = _Calls()


@functools.cache
def unchecked_call(name: str) -> Any:
    """A function of the library whose result the caller passes to check()."""
    return ctypes.CFUNCTYPE(*_abi.CALLS[name])(("berth_" + name, _library()))


@functools.cache
def python_call(name: str) -> Any:
    """A function of the library that needs the GIL."""
    return ctypes.PYFUNCTYPE(*_abi.CALLS[name])(("berth_" + name, _library()))


def c_api(name: str, result: Any, *parameters: Any) -> Any:
    """A function of the interpreter. Those in ctypes.pythonapi share their types with everyone."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def never_free(thing: object) -> None:
    """Keeps `thing` past the interpreter's shutdown, which frees objects in no useful order."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
