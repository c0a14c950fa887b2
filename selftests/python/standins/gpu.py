# SPDX-License-Identifier: MIT
"""What the stand-ins for PyTorch and CuPy share: the CUDA model, through the driver's own API.

The model runs no kernels, so arrays hold 64-bit integers and NumPy does their arithmetic.
"""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

IS_HIP = "BERTH_MODEL_HIP" in os.environ
ITEM = 8

_driver = ctypes.CDLL("libcuda.so.1")
_NON_BLOCKING = 1


class _Current(threading.local):
    device = 0
    stream: Any = None


current = _Current()


def call(name: str, *arguments: object) -> None:
    """A driver call in the current device's primary context."""
    context = c_void_p()
    result = (
        _driver.cuInit(0)
        or _driver.cuDevicePrimaryCtxRetain(byref(context), current.device)
        or _driver.cuCtxPushCurrent_v2(context)
        or _driver["cu" + name](*arguments)
    )
    _driver.cuCtxPopCurrent_v2(byref(context))
    if result:
        raise RuntimeError(f"cu{name} gave {result}")


@contextlib.contextmanager
def switch(name: str, value: object) -> Iterator[None]:
    """Makes a device or a stream the thread's current one."""
    previous = getattr(current, name)
    setattr(current, name, value)
    try:
        yield
    finally:
        setattr(current, name, previous)


class Stream:
    def __init__(self, ptr: Any = None) -> None:
        handle = c_void_p(ptr)
        if ptr is None:
            call("StreamCreate", byref(handle), _NON_BLOCKING)
        self.ptr = handle.value or 0

    def synchronize(self) -> None:
        call("StreamSynchronize", c_void_p(self.ptr))


def stream() -> Stream:
    return current.stream or Stream(0)


def memory_info() -> tuple[int, int]:
    free, total = c_size_t(), c_size_t()
    call("MemGetInfo_v2", byref(free), byref(total))
    return free.value, total.value


def copy_later(to: int, source: int, size: int) -> None:
    call("MemcpyAsync", c_uint64(to), c_uint64(source), c_size_t(size), c_void_p(stream().ptr))


def fill_later(address: int, byte: int, size: int) -> None:
    call("MemsetD8Async", c_uint64(address), byte, c_size_t(size), c_void_p(stream().ptr))


def upload(address: int, values: Any) -> None:
    copy_later(address, values.ctypes.data, values.nbytes)
    stream().synchronize()


def download(address: int, count: int) -> Any:
    values = np.empty(count, np.int64)
    copy_later(values.ctypes.data, address, values.nbytes)
    stream().synchronize()
    return values


def driver_alloc(size: int) -> int:
    address = c_uint64()
    call("MemAlloc_v2", byref(address), c_size_t(size))
    return address.value


def driver_free(address: int) -> None:
    call("CtxSynchronize")
    call("MemFree_v2", c_uint64(address))
