# SPDX-License-Identifier: MIT
"""A stand-in for the part of PyTorch that Berth and its example use. It is not PyTorch.

Like PyTorch, it loads an allocator by name, caches segments in a MemPool, and gives them back
only in empty_cache() after that MemPool has gone, or before it reports out of memory.
"""

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

import gpu
import numpy as np

version = SimpleNamespace(hip="6.3" if gpu.IS_HIP else None, cuda=None if gpu.IS_HIP else "12.8")

_SEGMENT_STEP = 2 << 20


class OutOfMemoryError(RuntimeError):
    pass


class _Segment(NamedTuple):
    address: int
    size: int
    device: int
    stream: int


class _Pluggable:
    def __init__(self, path: str, alloc_name: str, free_name: str) -> None:
        library = ctypes.CDLL(path)
        self.alloc = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)((alloc_name, library))
        self.free = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(
            (free_name, library)
        )

    def allocator(self) -> "_Pluggable":
        return self


class _Cache:
    def __init__(self, alloc: Any, free: Any) -> None:
        self.alloc, self.free = alloc, free
        self.device = gpu.current.device
        self.idle: list[_Segment] = []

    def take(self, size: int) -> _Segment:
        wanted = (size + -size % _SEGMENT_STEP, gpu.current.device, gpu.stream().ptr)
        for segment in self.idle:
            if segment[1:] == wanted:
                self.idle.remove(segment)
                return segment
        address = self.alloc(*wanted)
        if not address:
            _empty_cache()
            address = self.alloc(*wanted)
        if not address:
            raise OutOfMemoryError("CUDA out of memory")
        return _Segment(address, *wanted)


_native = _Cache(lambda size, *_: gpu.driver_alloc(size), lambda at, *_: gpu.driver_free(at))
_releasable = [_native]
_recording: list[tuple[int, _Cache]] = []


def _empty_cache() -> None:
    for cache in _releasable:
        while cache.idle:
            cache.free(*cache.idle.pop())


class _MemPool:
    def __init__(self, allocator: _Pluggable) -> None:
        self.cache = _Cache(allocator.alloc, allocator.free)
        weakref.finalize(self, _releasable.append, self.cache)


@contextlib.contextmanager
def _use_mem_pool(pool: _MemPool, device: int) -> Iterator[None]:
    if device != pool.cache.device or any(cache is pool.cache for _, cache in _recording):
        raise RuntimeError("the MemPool is another device's, or is already being recorded to")
    entry = (threading.get_ident(), pool.cache)
    _recording.append(entry)
    try:
        yield
    finally:
        _recording.remove(entry)


def _current_cache() -> _Cache:
    place = (threading.get_ident(), gpu.current.device)
    return next((cache for by, cache in _recording if (by, cache.device) == place), _native)


class Tensor:
    def __init__(self, count: int, device: int) -> None:
        self.count, self.device = count, device
        with gpu.switch("device", device):
            cache = _current_cache()
            self._segment = cache.take(count * gpu.ITEM)
        weakref.finalize(self, cache.idle.append, self._segment)

    def data_ptr(self) -> int:
        return self._segment.address

    def zero_(self) -> None:
        gpu.fill_later(self.data_ptr(), 0, self.count * gpu.ITEM)

    def copy_(self, source: "Tensor") -> None:
        gpu.copy_later(self.data_ptr(), source.data_ptr(), self.count * gpu.ITEM)

    def sum(self) -> int:
        with gpu.switch("device", self.device):
            return int(gpu.download(self.data_ptr(), self.count).sum())


def empty_like(tensor: Tensor) -> Tensor:
    return Tensor(tensor.count, tensor.device)


def arange(count: int, device: str) -> Tensor:
    tensor = Tensor(count, int(device.removeprefix("cuda:")))
    with gpu.switch("device", tensor.device):
        gpu.upload(tensor.data_ptr(), np.arange(count, dtype=np.int64))
    return tensor


class _Graph:
    def __init__(self) -> None:
        self.ready = c_void_p()

    def replay(self) -> None:
        gpu.call("GraphLaunch", self.ready, c_void_p(gpu.stream().ptr))


@contextlib.contextmanager
def _capture(graph: _Graph) -> Iterator[None]:
    side, captured = gpu.Stream(), c_void_p()
    gpu.call("StreamBeginCapture_v2", c_void_p(side.ptr), 0)
    with gpu.switch("stream", side):
        yield
    gpu.call("StreamEndCapture", c_void_p(side.ptr), byref(captured))
    gpu.call("GraphInstantiateWithFlags", byref(graph.ready), captured, c_uint64(0))


def _is_capturing() -> bool:
    status = c_int()
    gpu.call("StreamIsCapturing", c_void_p(gpu.stream().ptr), byref(status))
    return bool(status.value)


cuda = SimpleNamespace(
    CUDAGraph=_Graph,
    MemPool=_MemPool,
    device=lambda index: gpu.switch("device", index),
    empty_cache=_empty_cache,
    get_allocator_backend=lambda: "native",
    graph=_capture,
    is_current_stream_capturing=_is_capturing,
    mem_get_info=gpu.memory_info,
    memory=SimpleNamespace(CUDAPluggableAllocator=_Pluggable),
    use_mem_pool=_use_mem_pool,
)
