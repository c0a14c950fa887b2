# SPDX-License-Identifier: MIT
"""Sets NumPy's data handler, which only its C interface can do."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
from collections.abc import Iterator
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_int, c_void_p, py_object
from typing import Any

from . import errors
from ._handle import Handle
from ._library import check, python_call

# PyDataMem_SetHandler's place in NumPy's table of functions, since 1.22.
SET_HANDLER = 304


@functools.cache
def _set_handler() -> Any:
    version = importlib.import_module("numpy").__version__
    release = tuple(int(part) for part in version.split(".")[:2])
    if release < (1, 22):
        raise errors.unsupported(f"NumPy {version} has no data handlers; install 1.22 or later")
    core = "numpy._core" if release >= (2, 0) else "numpy.core"
    capsule = importlib.import_module(core + "._multiarray_umath")._ARRAY_API
    get_pointer: Any = PYFUNCTYPE(POINTER(c_void_p), py_object, c_char_p)
    table = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return PYFUNCTYPE(py_object, py_object)(table[SET_HANDLER])


def _new_capsule(handle: Handle) -> object:
    result = c_void_p()
    make = python_call("numpy_handler", c_int, c_void_p, py_object, c_void_p)
    check(make(handle, py_object(handle), ctypes.byref(result)))
    capsule = ctypes.cast(result, py_object).value
    # The cast has taken a reference of its own.
    ctypes.pythonapi.Py_DecRef(result)
    return capsule


@contextlib.contextmanager
def route(handle: Handle) -> Iterator[None]:
    previous = _set_handler()(_new_capsule(handle))
    try:
        yield
    finally:
        _set_handler()(previous)
