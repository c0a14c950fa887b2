# SPDX-License-Identifier: MIT
"""Sends a thread's PyTorch allocations to the pool of its innermost use() on each GPU."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

from . import _torch_cache, _torch_graphs, _torch_private
from ._handle import Handle
from ._library import lib
from ._torch_private import cuda


class _Route:
    """One open use(). It pins its pool, as PyTorch allocates from a cache without asking Berth."""

    def __init__(self, handle: Handle, kind: str, device: int) -> None:
        self.handle, self.kind, self.device = handle, kind, device
        self._pinned = False

    def pin(self) -> None:
        if not self._pinned:
            lib.pool_pin(self.handle)
            self._pinned = True

    def unpin(self) -> None:
        if self._pinned:
            self._pinned = False
            lib.pool_unpin(self.handle)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.routes: list[_Route] = []
        self.recording: list[_torch_cache.Cache] = []


_thread = _Thread()


def _stop_recording() -> None:
    with _torch_cache.lock:
        while _thread.recording:
            _thread.recording.pop().end_recording()


def _record_innermost() -> None:
    """Releases differ on which of two nested MemPools wins, so only one records on each GPU."""
    with _torch_cache.lock:
        _stop_recording()
        for route in {route.device: route for route in _thread.routes}.values():
            cache = _torch_graphs.cache_to_record(route.handle.pointer, route.kind, route.device)
            if cache:
                cache.begin_recording()
                _thread.recording.append(cache)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Makes this thread's caches idle, and so lets PyTorch empty them and its own."""
    _stop_recording()
    try:
        yield
    finally:
        _record_innermost()


def routes_to(handle: Handle) -> list[_Route]:
    return [route for route in _thread.routes if route.handle is handle]


def _cache_crowds_gpu(device: int) -> bool:
    """Whether more of the GPU's memory lies unused in PyTorch's caches than is free."""
    stats = cuda().memory_stats_as_nested_dict(device)
    if not stats:
        return False
    reserved, active, split = (
        stats[name + "_bytes"]["all"]["current"]
        for name in ("reserved", "active", "inactive_split")
    )
    unused = reserved - active - split
    return bool(unused and unused > cuda().mem_get_info(device)[0])


@contextlib.contextmanager
def route(handle: Handle, kind: str, device: int) -> Iterator[None]:
    _torch_private.check(kind)
    if cuda().get_allocator_backend() == "pluggable":
        yield  # Every allocation reaches the allocator as it is.
        return

    _torch_graphs.follow(paused)
    # While a MemPool records, PyTorch reports that it is out of memory without emptying its cache.
    if not _thread.routes and _cache_crowds_gpu(device):
        _torch_cache.empty_cache()
    ours = _Route(handle, kind, device)
    ours.pin()
    _thread.routes.append(ours)
    try:
        _record_innermost()
        yield
    finally:
        # The child of a fork has forgotten its parent's routes.
        if ours in _thread.routes:
            _thread.routes.remove(ours)
            _record_innermost()
            ours.unpin()


def _after_fork() -> None:
    _thread.routes.clear()
    _thread.recording.clear()


os.register_at_fork(after_in_child=_after_fork)
