# SPDX-License-Identifier: MIT
"""Gives back PyTorch's cache when a member of a group sleeps for another.

The library's own threads do such an eviction. They must not wait for the GIL or for PyTorch's
allocator, whose holders may be waiting for them, so a thread here looks at the pools instead. It
also frees the cache of a member that is only idle: the others cannot see that room, and so would
not ask for a sleep that needs it.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import weakref

from . import _frameworks, _handle, _torch_cache, errors, group
from ._handle import Handle
from ._torch_private import cuda

_TICK = 0.05
_IDLE_TICKS = 20

_stop = threading.Event()
_thread: threading.Thread | None = None
_starting = threading.Lock()


def _automatic_gpu_pools() -> list[Handle]:
    found = []
    for handle in _handle.known():
        with contextlib.suppress(errors.Error):
            if handle.guards.auto and handle.node()[0] in _frameworks.KINDS:
                found.append(handle)
    return found


class _Watch:
    def __init__(self) -> None:
        # For each pool: its evictions, its uses, and the ticks since those last changed.
        self._seen: weakref.WeakKeyDictionary[Handle, tuple[int, int, int]]
        self._seen = weakref.WeakKeyDictionary()

    def _is_due(self, handle: Handle) -> bool:
        info, uses = handle.evict_info(), handle.guards.uses
        evictions, earlier_uses, ticks = self._seen.get(handle, (0, -1, 0))
        ticks = 0 if info.pins or uses != earlier_uses else ticks + 1
        self._seen[handle] = info.evictions, uses, ticks
        return bool(info.evictions != evictions or ticks == _IDLE_TICKS)

    def tick(self) -> None:
        pools = _automatic_gpu_pools()
        due = [handle for handle in pools if self._is_due(handle)]
        # The cache of a process that is at work is about to be used again.
        if not due or any(handle.evict_info().pins for handle in pools):
            return
        if sys.modules.get("torch") and cuda().is_initialized():
            with _torch_cache.lock, cuda().device(due[0].node()[1]):
                _torch_cache.empty_cache()


def _run() -> None:
    watch = _Watch()
    while not _stop.wait(_TICK):
        with contextlib.suppress(errors.Error):
            watch.tick()


def follow() -> None:
    """Starts the thread, if the process is in a group and has an automatic pool on a GPU."""
    global _thread
    with _starting:
        if not _thread and sys.modules.get("torch") and group.joined() and _automatic_gpu_pools():
            _thread = threading.Thread(target=_run, name="berth-cache", daemon=True)
            _thread.start()


@atexit.register
def _end() -> None:
    _stop.set()
    if _thread:
        _thread.join()


def _after_fork() -> None:
    global _thread, _starting
    _thread, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
group.after_join.append(follow)
