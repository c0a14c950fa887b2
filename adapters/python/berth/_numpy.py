# SPDX-License-Identifier: MIT
"""Sets NumPy's data handler, which only its C interface can do."""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import functools
import importlib
import os
import sys
from collections.abc import Iterator
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_void_p, py_object
from typing import Any

from . import errors
from ._handle import Handle
from ._library import c_api, check, python_call

# PyDataMem_SetHandler's place in NumPy's table of functions, since 1.22.
SET_HANDLER = 304

# The handler from before the first use(), then that of each open one. NumPy keeps the current
# handler in a context variable too, so each asyncio task has its own.
_handlers: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar("berth", default=())


def _release() -> tuple[int, ...]:
    return tuple(int(part) for part in importlib.import_module("numpy").__version__.split(".")[:2])


def _core() -> Any:
    package = "numpy._core" if _release() >= (2, 0) else "numpy.core"
    return importlib.import_module(package + "._multiarray_umath")


def wants_huge_pages() -> bool:
    """False if the user has told NumPy not to ask for them, whether or not it is imported yet."""
    if sys.modules.get("numpy") and hasattr(_core(), "_get_madvise_hugepage"):
        return bool(_core()._get_madvise_hugepage())
    return os.environ.get("NUMPY_MADVISE_HUGEPAGE", "").strip() != "0"


@functools.cache
def _set_handler() -> Any:
    if _release() < (1, 22):
        version = importlib.import_module("numpy").__version__
        raise errors.unsupported(f"NumPy {version} has no data handlers; install 1.22 or later")
    get_pointer = c_api("PyCapsule_GetPointer", POINTER(c_void_p), py_object, c_char_p)
    return PYFUNCTYPE(py_object, py_object)(get_pointer(_core()._ARRAY_API, None)[SET_HANDLER])


def _new_capsule(handle: Handle) -> object:
    result = c_void_p()
    check(python_call("numpy_handler")(handle, id(handle), ctypes.byref(result)))
    capsule = ctypes.cast(result, py_object).value
    # The cast has taken a reference of its own.
    ctypes.pythonapi.Py_DecRef(result)
    return capsule


@contextlib.contextmanager
def route(handle: Handle) -> Iterator[None]:
    set_handler, ours = _set_handler(), _new_capsule(handle)
    previous = set_handler(ours)
    _handlers.set((*_handlers.get()[:-1], previous, ours))
    try:
        yield
    finally:
        # Generators can leave their uses in any order.
        left = tuple(handler for handler in _handlers.get() if handler is not ours) or (previous,)
        set_handler(left[-1])
        _handlers.set(left if len(left) > 1 else ())
