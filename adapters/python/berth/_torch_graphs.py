# SPDX-License-Identifier: MIT
"""Follows PyTorch's graph captures, so that a graph's memory can come from a pool.

A graph uses the addresses of its temporaries again at each replay, long after PyTorch has freed
them. So what is allocated during a capture comes from caches that serve only that graph, and those
that share its memory. PyTorch tells nobody of a capture, so two methods of CUDAGraph are wrapped.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from . import _torch_cache, _torch_private, _values
from ._torch_cache import Cache
from ._torch_private import cuda

# Called on the capturing thread.
after_capture: list[Callable[[], None]] = []


class _Memory:
    """The caches of the graphs that share memory, by pool. Each of those graphs holds this."""

    def __init__(self) -> None:
        self.caches: dict[int, Cache] = {}
        weakref.finalize(self, _retire, self.caches).atexit = False


def _retire(caches: dict[int, Cache]) -> None:
    for cache in caches.values():
        cache.retire()


class _Thread(threading.local):
    def __init__(self) -> None:
        # By device. None is a capture whose memory must stay PyTorch's own.
        self.captures: dict[int, _Memory | None] = {}


_thread = _Thread()
# By what CUDAGraph.pool() gives, which is how a program asks for memory to be shared.
_shared: weakref.WeakValueDictionary[Any, _Memory] = weakref.WeakValueDictionary()


def _begun(graph: Any, shared_with: Any) -> None:
    device = cuda().current_device()
    memory = _shared.get(shared_with and tuple(shared_with)) or _Memory()
    graph._berth_capture = device
    graph._berth_memory = memory
    _torch_cache.captures.append(device)
    _thread.captures[device] = None if _torch_private.called_by_compiler() else memory


def _ended(graph: Any) -> None:
    device = vars(graph).pop("_berth_capture", None)
    if device is not None:
        _torch_cache.captures.remove(device)
        _thread.captures.pop(device, None)


@functools.cache
def follow(paused: Callable[[], AbstractContextManager[None]]) -> None:
    """`paused` stops the thread's recording, and then has it choose its caches anew."""
    graphs = cuda().CUDAGraph
    begin, end = graphs.capture_begin, graphs.capture_end

    @functools.wraps(begin)
    def capture_begin(graph: Any, pool: Any = None, *arguments: Any, **options: Any) -> None:
        # This also makes the random generator's state, which all graphs share: it must not sleep.
        with paused():
            begin(graph, pool, *arguments, **options)
            _begun(graph, pool)

    @functools.wraps(end)
    def capture_end(graph: Any) -> None:
        with paused():
            try:
                end(graph)
            finally:
                _ended(graph)
        if hasattr(graph, "_berth_memory"):
            _shared[tuple(graph.pool())] = graph._berth_memory
        for hook in after_capture:
            hook()

    graphs.capture_begin, graphs.capture_end = capture_begin, capture_end


def capturing_on(node: int) -> bool:
    if not _torch_cache.captures:
        return False
    kind, device = _values.split_node(_values.node_name(node))
    return kind == _torch_private.built_for() and device in _torch_cache.captures


def cache_to_record(pool: int, kind: str, device: int) -> Cache | None:
    """The cache for what this thread allocates now. The caller holds the caches' lock."""
    if device not in _thread.captures:
        with cuda().device(device):
            unseen_capture = cuda().is_current_stream_capturing()
        if unseen_capture:
            # Its graph is unknown, so only release_captured() can retire this one.
            return Cache(pool, kind, device, for_graphs=True)
        return _torch_cache.idle_cache(pool, kind, device)
    memory = _thread.captures[device]
    if memory is None:
        return None
    cache = memory.caches.get(pool)
    if cache is None or cache.retired:
        cache = memory.caches[pool] = Cache(pool, kind, device, for_graphs=True)
    return cache
