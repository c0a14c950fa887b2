# SPDX-License-Identifier: MIT
"""Gives CuPy an allocator. Unlike the C one it can ask for the stream, so no free has to wait."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from . import errors
from ._handle import Handle, on_collection
from ._library import lib

_ALIGN = 512
_PER_THREAD_STREAM = 2

# The pool and the device of each live array's memory, by its address.
_arrays: dict[int, tuple[int, int]] = {}


class _Thread(threading.local):
    def __init__(self) -> None:
        self.routes: list[_Route] = []
        self.usual_allocator: Any = None
        self.switched = contextlib.ExitStack()


_thread = _Thread()


@functools.cache
def _cuda() -> Any:
    return importlib.import_module("cupy").cuda


@functools.cache
def _out_of_memory() -> type[errors.Error]:
    """An error that handlers for Berth's and for CuPy's both catch."""
    bases = (errors.OutOfMemoryError, _cuda().memory.OutOfMemoryError)
    return type("OutOfMemoryError", bases, {"__reduce__": _as_berths_error})


def _as_berths_error(error: errors.Error) -> Any:
    return errors.OutOfMemoryError, error.args


class _Lease:
    """CuPy keeps this as the owner of an array's memory."""

    def __init__(self, handle: Handle, size: int, device: int) -> None:
        result, stream = ctypes.c_void_p(), _cuda().get_current_stream()
        lib.alloc_on(handle, size, _ALIGN, stream.ptr, ctypes.byref(result))
        self.address = result.value or 0
        if self.address:
            _arrays[self.address] = (handle.pointer, device)
            on_collection(self, _free, handle, self.address, stream, threading.current_thread())


def _free(handle: Handle, address: int, stream: Any, thread: threading.Thread) -> None:
    del _arrays[address]
    # On another thread, the per-thread stream's number names another stream.
    elsewhere = stream.ptr == _PER_THREAD_STREAM and thread is not threading.current_thread()
    # The owner of an external stream may have destroyed it, unless it is still the current one.
    external = isinstance(stream, _cuda().ExternalStream)
    if elsewhere or (external and stream.ptr != _cuda().get_current_stream().ptr):
        lib.cupy_free(handle.pointer, address, 0)
    else:
        lib.free_on(address, stream.ptr)


class _Route:
    def __init__(self, handle: Handle, device: int, make_room: Callable[[], None]) -> None:
        self.handle, self.device, self.make_room = handle, device, make_room

    def lease(self, size: int) -> _Lease:
        with contextlib.suppress(errors.OutOfMemoryError):
            return _Lease(self.handle, size, self.device)
        self.make_room()
        try:
            return _Lease(self.handle, size, self.device)
        except errors.OutOfMemoryError as error:
            raise _out_of_memory()(*error.args) from None


def _allocate(size: int) -> Any:
    cuda = _cuda()
    device = cuda.runtime.getDevice()
    for route in reversed(_thread.routes):
        if route.device == device:
            lease = route.lease(size)
            return cuda.MemoryPointer(cuda.UnownedMemory(lease.address, size, lease, device), 0)
    return _thread.usual_allocator(size)


@contextlib.contextmanager
def route(handle: Handle, kind: str, device: int, make_room: Callable[[], None]) -> Iterator[None]:
    """An allocation that fails calls `make_room` and tries again, as CuPy's own does."""
    cuda = _cuda()
    built_for = "hip" if cuda.runtime.is_hip else "cuda"
    if built_for != kind:
        raise errors.unsupported(f"this CuPy is built for {built_for}, but the pool is {kind}'s")
    # Uses may end in any order, so the first to begin switches over, and the last to end back.
    if not _thread.routes:
        _thread.usual_allocator = cuda.get_allocator()
    with contextlib.ExitStack() as own:
        if cuda.get_allocator() is not _allocate:
            (own if _thread.routes else _thread.switched).enter_context(
                cuda.using_allocator(_allocate)
            )
        ours = _Route(handle, device, make_room)
        _thread.routes.append(ours)
        try:
            yield
        finally:
            _thread.routes.remove(ours)
            if not _thread.routes:
                _thread.switched.close()


def arrays_in(pool: int) -> list[tuple[int, int]]:
    """The address and the device of each."""
    return [(address, device) for address, (home, device) in _arrays.copy().items() if home == pool]


def empty_cache(device: int) -> None:
    """Gives back what CuPy's own allocator holds unused."""
    cupy = sys.modules.get("cupy")
    if cupy:
        with cupy.cuda.Device(device):
            # The frees wait for the GPU, which would ruin a capture.
            if cupy.cuda.runtime.is_hip or not cupy.cuda.get_current_stream().is_capturing():
                cupy.get_default_memory_pool().free_all_blocks()
