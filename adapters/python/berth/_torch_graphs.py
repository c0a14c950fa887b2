# SPDX-License-Identifier: MIT
"""Follows PyTorch's graph captures, so that a graph's memory can come from a pool.

A graph uses the addresses of its temporaries again at each replay, long after PyTorch has freed
them. So what is allocated during a capture comes from caches that serve only that graph, and those
that share its memory. PyTorch tells nobody of a capture, so methods of CUDAGraph are wrapped.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from . import _torch_cache, _torch_private, _values, _workspace, errors
from ._torch_cache import Cache
from ._torch_private import cuda
from ._wrapping import wrap

# Called on the capturing thread.
after_capture: list[Callable[[], None]] = []


class _Memory:
    """The caches of the graphs that share memory, by pool. Each of those graphs holds this."""

    def __init__(self) -> None:
        self.caches: dict[int, Cache] = {}
        weakref.finalize(self, _retire, self.caches).atexit = False

    def cache(self, pool: int, kind: str, device: int) -> Cache:
        if pool not in self.caches or self.caches[pool].retired:
            self.caches[pool] = Cache(pool, kind, device, for_graphs=True)
        return self.caches[pool]


def _retire(caches: dict[int, Cache]) -> None:
    for cache in caches.values():
        cache.retire()


class _Thread(threading.local):
    def __init__(self) -> None:
        # By device. None is a capture whose memory must stay PyTorch's own.
        self.captures: dict[int, _Memory | None] = {}
        self.graph: Any = None  # the one that is being captured
        self.began_in: int | None = None  # the pool that was in use() when the last one began


_thread = _Thread()
# By what CUDAGraph.pool() gives, which is how a program asks for memory to be shared.
_shared: weakref.WeakValueDictionary[Any, _Memory] = weakref.WeakValueDictionary()


def _records_first() -> bool:
    """Before 2.10 the earliest of a thread's recordings wins, and so the graph's own does."""
    return _torch_private.older_than("2.10")


def _begin(begin: Callable[[Any], Any], graph: Any, shared_with: Any, pool: int | None) -> None:
    """`begin` starts the capture, and takes what the graph shares memory with."""
    device, key = cuda().current_device(), getattr(shared_with, "id", shared_with)
    memory = (key and _shared.get(tuple(key))) or _Memory()
    compiling = _torch_private.called_by_compiler()
    # A use() may yet begin inside the capture, when it would be too late for this.
    _workspace.make(device)
    if pool and not compiling and _records_first():
        # A graph can be told to allocate from any MemPool, but only before it begins.
        with _torch_cache.lock:
            shared_with = memory.cache(pool, _torch_private.built_for(), device).id
        # The random generator's state serves all graphs, and must not be made in the pool.
        graph.register_generator_state(cuda().default_generators[device])
    begin(shared_with)
    if key:
        _shared[tuple(key)] = memory
    graph._berth_capture, graph._berth_memory = device, memory
    _torch_cache.captures.append(device)
    _thread.captures[device] = None if compiling else memory
    _thread.graph, _thread.began_in = graph, pool
    graph._berth_pools = set()


def _ended(graph: Any) -> None:
    device = vars(graph).pop("_berth_capture", None)
    if device is not None:
        _torch_cache.captures.remove(device)
        _thread.captures.pop(device, None)
        _thread.graph = None
        graph._berth_pools.update(graph._berth_memory.caches)


def note_use(pool: int, its_graphs: weakref.WeakSet[Any]) -> None:
    """If this thread is capturing a graph, that graph needs the pool."""
    if _thread.graph is not None:
        _thread.graph._berth_pools.add(pool)
        its_graphs.add(_thread.graph)


def pools_of(graph: Any) -> set[int]:
    return getattr(graph, "_berth_pools", set())


@functools.cache
def follow(
    paused: Callable[[], AbstractContextManager[None]], pool_in_use: Callable[[int], int | None]
) -> None:
    """`paused` stops the thread's recording, and then has it choose its caches anew."""

    def capture_begin(inner: Any, graph: Any, pool: Any = None, *rest: Any, **options: Any) -> None:
        in_use = pool_in_use(cuda().current_device())
        # This also makes the random generator's state, which all graphs share: it must not sleep.
        with paused():
            _begin(lambda shared: inner(graph, shared, *rest, **options), graph, pool, in_use)

    def capture_end(inner: Any, graph: Any) -> None:
        with paused():
            try:
                inner(graph)
            finally:
                _ended(graph)
        if hasattr(graph, "_berth_memory"):
            _shared[tuple(graph.pool())] = graph._berth_memory
        for hook in after_capture:
            hook()

    wrap(cuda().CUDAGraph, "capture_begin", capture_begin)
    # From 2.14 on a program may also end a capture in two steps, of which this is the first.
    for name in ("capture_end", "capture_end_pre"):
        if hasattr(cuda().CUDAGraph, name):
            wrap(cuda().CUDAGraph, name, capture_end)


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
    if not _records_first():
        return memory.cache(pool, kind, device)
    if pool != _thread.began_in:
        raise errors.unsupported(
            "before PyTorch 2.10 a graph's memory is chosen when its capture begins; "
            "enter use() first, and the capture inside it"
        )
    return None
