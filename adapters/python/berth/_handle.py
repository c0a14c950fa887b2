# SPDX-License-Identifier: MIT
"""The life of a C pool. It is destroyed only when nothing can use its memory any more."""

from __future__ import annotations

import ctypes
import gc
import threading
import weakref
from collections.abc import Callable
from typing import Any

from . import _abi, _torch_cache, _torch_graphs, _values, errors
from ._guards import Guards
from ._library import lib, text

# Pools without a handle, in which C code (PyTorch, oneDNN) still has blocks.
_lingering: list[int] = []
_reaping = threading.Lock()
_handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()


def _typed(pointer: int) -> Any:
    return ctypes.cast(pointer, ctypes.POINTER(_abi.Pool))


class Handle:
    """Held by a Pool and by each of its blocks, NumPy and CuPy arrays, and jobs."""

    def __init__(self, pointer: int, *, owns: bool = True) -> None:
        self.pointer = pointer
        self._as_parameter_ = _typed(pointer)
        self.guards = Guards(self)
        self.timeout: float | None = None  # how long its calls wait for room, if they do
        self.chose_no_discard = False  # whether the program has set that option itself
        self.wanted: Callable[[Any], object] | None = None
        if owns:
            on_collection(self, _let_go, pointer)
        _handles[pointer] = self

    def info(self) -> Any:
        return _values.ask(_abi.PoolInfo, lib.pool_info, self)

    def name(self) -> str:
        return text(self.info().name) or ""

    def evict_info(self) -> Any:
        return _values.ask(_abi.EvictInfo, lib.pool_evict_info, self)

    def unpin(self) -> None:
        """Ends a pin that Guards.hold() was told of."""
        try:
            self.guards.release()
        finally:
            lib.pool_unpin(self)

    def node(self) -> tuple[str, int]:
        """The kind and the index. A migration changes them."""
        return _values.split_node(_values.node_name(self.info().node))


def known() -> list[Handle]:
    """Those that exist already."""
    return [handle for ref in _handles.valuerefs() if (handle := ref())]


def find(pointer: int) -> Handle | None:
    return _handles.get(pointer)


def every() -> list[Handle]:
    """One for each pool of the process. Those made here for C code's pools destroy nothing."""
    count = ctypes.c_size_t(16)
    while True:
        entries = (ctypes.POINTER(_abi.Pool) * count.value)()
        lib.pool_list(entries, len(entries), ctypes.byref(count))
        if count.value <= len(entries):
            pointers = map(_values.address, entries[: count.value])
            return [_handles.get(each) or Handle(each, owns=False) for each in pointers]


def on_collection(thing: object, action: Any, *arguments: object) -> weakref.finalize:
    """Not at exit: other threads and exit handlers may still use the memory."""
    finalizer = weakref.finalize(thing, action, *arguments)
    finalizer.atexit = False
    return finalizer


def _let_go(pointer: int) -> None:
    _torch_cache.retire_idle(pointer)
    _lingering.append(pointer)
    reap()


def _destroy_if_empty(pointer: int) -> bool:
    pool = _typed(pointer)
    try:
        # Giving memory back waits for the GPU, which would ruin the capture.
        if _torch_graphs.capturing_on(_values.ask(_abi.PoolInfo, lib.pool_info, pool).node):
            return False
        _torch_cache.free_retired(pointer)
        if _values.ask(_abi.PoolStats, lib.pool_stats, pool).live_blocks:
            return False
        lib.pool_destroy(pool)
    except errors.NoDeviceError:
        pass  # It belongs to the parent of a fork.
    except errors.Error:
        return False  # The driver refused, so try again later.
    _torch_cache.forget(pointer)
    return True


def _after_collection(phase: str, info: dict[str, int]) -> None:
    if phase == "stop" and info["generation"] == 2:
        reap()


def reap() -> None:
    """Destroys the lingering pools that have become empty."""
    # A collection can begin inside this function, so it must not wait for itself.
    if not _reaping.acquire(blocking=False):
        return
    try:
        for pointer in list(_lingering):
            if _destroy_if_empty(pointer):
                _lingering.remove(pointer)
    finally:
        _reaping.release()


gc.callbacks.append(_after_collection)
_torch_graphs.after_capture.append(reap)
