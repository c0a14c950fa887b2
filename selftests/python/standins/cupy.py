# SPDX-License-Identifier: MIT
"""A stand-in for the part of CuPy that Berth and its example use. It is not CuPy."""

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Iterator
from ctypes import c_int, c_size_t, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

import gpu
import numpy as np


class _UnownedMemory(NamedTuple):
    ptr: int
    size: int
    owner: object
    device_id: int


class _MemoryPointer:
    def __init__(self, mem: _UnownedMemory, offset: int) -> None:
        self.mem, self.ptr = mem, mem.ptr + offset


def _from_the_driver(size: int) -> _MemoryPointer:
    pointer = _MemoryPointer(_UnownedMemory(gpu.driver_alloc(size), size, None, -1), 0)
    weakref.finalize(pointer, gpu.driver_free, pointer.ptr)
    return pointer


class _CFunctionAllocator:
    def __init__(self, param: int, malloc_func: int, free_func: int, owner: object) -> None:
        self._param, self._owner = param, owner
        self._malloc = ctypes.PYFUNCTYPE(c_void_p, c_void_p, c_size_t, c_int)(malloc_func)
        self._free = ctypes.PYFUNCTYPE(None, c_void_p, c_void_p, c_int)(free_func)

    def malloc(self, size: int) -> _MemoryPointer:
        device = gpu.current.device
        address = self._malloc(self._param, size, device)
        pointer = _MemoryPointer(_UnownedMemory(address, size, None, device), 0)
        weakref.finalize(pointer, self._free, self._param, address, device)
        return pointer


class _Chosen(threading.local):
    allocator: Any = staticmethod(_from_the_driver)


_chosen = _Chosen()


def _set_allocator(allocator: Any) -> None:
    _Chosen.allocator = allocator


@contextlib.contextmanager
def _using_allocator(allocator: Any) -> Iterator[None]:
    previous, _chosen.allocator = _chosen.allocator, allocator
    try:
        yield
    finally:
        _chosen.allocator = previous


class ndarray:
    def __init__(self, count: int) -> None:
        self.size = count
        self.data = _chosen.allocator(count * gpu.ITEM)
        self.__cuda_array_interface__ = {"data": (self.data.ptr, False)}

    def sum(self) -> int:
        return int(gpu.download(self.data.ptr, self.size).sum())


def arange(count: int) -> ndarray:
    array = ndarray(count)
    gpu.upload(array.data.ptr, np.arange(count, dtype=np.int64))
    return array


cuda = SimpleNamespace(
    CFunctionAllocator=_CFunctionAllocator,
    MemoryPointer=_MemoryPointer,
    UnownedMemory=_UnownedMemory,
    get_allocator=lambda: _chosen.allocator,
    get_current_stream=gpu.stream,
    runtime=SimpleNamespace(
        is_hip=gpu.IS_HIP, getDevice=lambda: gpu.current.device, memGetInfo=gpu.memory_info
    ),
    set_allocator=_set_allocator,
    using_allocator=_using_allocator,
)
