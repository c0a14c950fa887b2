# SPDX-License-Identifier: MIT
"""Gives CuPy an allocator. Unlike the C one it can ask for the stream, so no free has to wait."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import threading
from collections.abc import Iterator
from typing import Any

from . import errors
from ._handle import Handle, on_collection
from ._library import lib

_ALIGN = 512
_PER_THREAD_STREAM = 2


class _Lease:
    """CuPy keeps this as the owner of an array's memory."""

    def __init__(self, handle: Handle, size: int, stream: Any) -> None:
        result = ctypes.c_void_p()
        lib.alloc_on(handle, size, _ALIGN, stream.ptr, ctypes.byref(result))
        self.address = result.value or 0
        on_collection(self, _free, handle, self.address, stream, threading.current_thread())


def _free(handle: Handle, address: int, stream: Any, thread: threading.Thread) -> None:
    if stream.ptr == _PER_THREAD_STREAM and thread is not threading.current_thread():
        # Here the same number names another stream.
        lib.cupy_free(handle, address, 0)
    elif address:
        lib.free_on(address, stream.ptr)


@contextlib.contextmanager
def route(handle: Handle, kind: str, device: int) -> Iterator[None]:
    cuda = importlib.import_module("cupy").cuda
    built_for = "hip" if cuda.runtime.is_hip else "cuda"
    if built_for != kind:
        raise errors.unsupported(f"this CuPy is built for {built_for}, but the pool is {kind}'s")
    previous = cuda.get_allocator()

    def allocate(size: int) -> Any:
        if cuda.runtime.getDevice() != device:
            return previous(size)
        lease = _Lease(handle, size, cuda.get_current_stream())
        return cuda.MemoryPointer(cuda.UnownedMemory(lease.address, size, lease, device), 0)

    with cuda.using_allocator(allocate):
        yield
