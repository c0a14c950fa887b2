# SPDX-License-Identifier: MIT
"""What PyTorch caches of Berth's pools.

PyTorch takes large blocks, which it calls segments, and cuts tensors from them. A cache is a
torch.cuda.MemPool with the segments of one pool. It serves one thread or one graph at a time, so a
pool may have several. PyTorch gives segments back only from a cache that is retired, and never
allocates from that one again.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from . import _torch_private
from ._library import library_path, never_free
from ._torch_private import cuda

# Guards the caches and their states. It is re-entrant, because a collection can come at any point.
lock = threading.RLock()
# By the address of the pool, until that is destroyed.
_caches: dict[int, list[Cache]] = {}
# The devices of the graph captures that are under way, once for each.
captures: list[int] = []


@functools.cache
def _allocator(kind: str) -> Any:
    allocator = cuda().memory.CUDAPluggableAllocator(
        library_path(), f"berth_torch_{kind}_alloc", "berth_torch_free_segment"
    )
    # A MemPool does not own its allocator.
    never_free(allocator)
    return allocator.allocator()


class Cache:
    def __init__(self, pool: int, kind: str, device: int, *, for_graphs: bool = False) -> None:
        # A MemPool belongs to the device that is current when it is made.
        with cuda().device(device):
            self._mem_pool = cuda().MemPool(_allocator(kind))
        # Its destructor aborts the process if any thread is capturing or using any MemPool.
        never_free(self._mem_pool)
        self.device = device
        self.for_graphs = for_graphs
        self.recording = False
        self.retired = False
        _caches.setdefault(pool, []).append(self)

    @property
    def idle(self) -> bool:
        return not (self.recording or self.retired or self.for_graphs)

    @property
    def id(self) -> _torch_private.PoolId:
        first, second = self._mem_pool.id
        return first, second

    def begin_recording(self) -> None:
        _torch_private.begin_recording(self.device, self.id)
        self.recording = True

    def end_recording(self) -> None:
        self.recording = False
        _torch_private.end_recording(self.device, self.id)

    def retire(self) -> None:
        with lock:
            if not self.retired:
                self.retired = True
                _torch_private.release(self.device, self.id)

    def segments(self) -> list[dict[str, Any]]:
        return list(self._mem_pool.snapshot())

    def has_free_segment(self) -> bool:
        return any(not segment["allocated_size"] for segment in self.segments())


def of(pool: int) -> list[Cache]:
    return list(_caches.get(pool, ()))


def pools() -> list[int]:
    return list(_caches)


def forget(pool: int) -> None:
    """For a pool that is destroyed. Only a graph that allocated nothing can still have a cache."""
    for cache in _caches.pop(pool, ()):
        cache.retire()


def idle_cache(pool: int, kind: str, device: int) -> Cache:
    """The caller holds the lock until it has begun recording."""
    usable = [cache for cache in of(pool) if cache.idle and cache.device == device]
    return usable[0] if usable else Cache(pool, kind, device)


def retire_idle(pool: int, *, only_to_free: bool = False) -> None:
    """Retiring strands the free part of each segment, so `only_to_free` does it only for a gain."""
    with lock:
        for cache in of(pool):
            if cache.idle and (not only_to_free or cache.has_free_segment()):
                cache.retire()


def empty_cache() -> None:
    """Frees what it can of retired caches, and of PyTorch's own unless a thread is recording."""
    # PyTorch's frees wait for the GPU, which would ruin a capture.
    if not captures:
        cuda().empty_cache()


def free_retired(pool: int) -> None:
    """Leaves PyTorch's own cache alone if the pool has nothing to gain."""
    with lock:
        for cache in of(pool):
            if cache.retired and cache.has_free_segment():
                empty_cache()
            if cache.retired and not cache.segments() and cache in of(pool):
                _caches[pool].remove(cache)


def unused_ranges(pool: int) -> Iterator[tuple[int, int]]:
    """The address and size of each gap between tensors. The caller holds the lock."""
    # What looks unused in a graph's cache may carry one graph's output to the next.
    for cache in [cache for cache in of(pool) if cache.idle or cache.retired]:
        for segment in cache.segments():
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] != "active_allocated":
                    yield address, block["size"]
                address += block["size"]


def _after_fork() -> None:
    """CUDA does not work in the child, so it must leave its parent's caches alone."""
    global lock
    lock = threading.RLock()
    for caches in _caches.values():
        for cache in caches:
            cache.retired = True
    _caches.clear()
    captures.clear()


os.register_at_fork(after_in_child=_after_fork)
