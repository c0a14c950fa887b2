# SPDX-License-Identifier: MIT
"""Routes PyTorch's allocations to the current pool, through a torch.cuda.MemPool.

PyTorch caches what a MemPool's allocator gave it, so Berth's pools never share a MemPool. It
lets one thread at a time record to a MemPool, so a pool has as many as it has had users at once.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

from . import errors
from ._library import library_path, never_free

# Re-entrant, because a collection may release a pool at any point.
_lock = threading.RLock()
_idle: dict[int, list[Any]] = {}
_retired: list[Any] = []
_routes: list[_Route] = []

# A MemPool's destructor calls into its allocator and the driver, which are gone at shutdown.
never_free((_idle, _retired))


class _Route:
    def __init__(self, mem_pool: Any, device: int) -> None:
        self.mem_pool = mem_pool
        self.place = (threading.get_ident(), device)
        self._recording = contextlib.ExitStack()

    def begin(self) -> None:
        self._recording.enter_context(_cuda().use_mem_pool(self.mem_pool, self.place[1]))

    def end(self) -> None:
        self._recording.close()


def _cuda() -> Any:
    return importlib.import_module("torch").cuda


@functools.cache
def _allocator(kind: str) -> Any:
    allocator = _cuda().memory.CUDAPluggableAllocator(
        library_path(), f"berth_torch_{kind}_alloc", "berth_torch_free"
    )
    # Older MemPools do not own their allocator.
    never_free(allocator)
    return allocator.allocator()


def _check_settings(kind: str) -> None:
    version = importlib.import_module("torch").version
    built_for = "hip" if version.hip else "cuda" if version.cuda else "the CPU"
    if built_for != kind:
        raise errors.unsupported(f"this PyTorch is built for {built_for}, but the pool is {kind}'s")
    if _cuda().get_allocator_backend() == "cudaMallocAsync" or not hasattr(_cuda(), "MemPool"):
        raise errors.unsupported("this PyTorch has no MemPool; use a recent one's native allocator")
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"):
        if re.search(r"expandable_segments\s*:\s*True", os.environ.get(name, "")):
            raise errors.unsupported(
                f"with expandable_segments PyTorch would bypass the pool; take it out of {name}"
            )


def _take_mem_pool(pool: int, kind: str, device: int) -> Any:
    if _idle.get(pool):
        return _idle[pool].pop()
    # A MemPool belongs to the device that is current when it is made.
    with _cuda().device(device):
        return _cuda().MemPool(_allocator(kind))


def _drop_retired() -> None:
    # Some releases abort if a MemPool is destroyed while any is being recorded to.
    if _retired and not _routes and not _cuda().is_current_stream_capturing():
        _retired.clear()
        _cuda().empty_cache()


def release(pool: int) -> None:
    """Makes PyTorch give back the segments of `pool` that hold no tensor."""
    with _lock:
        _retired.extend(_idle.pop(pool, ()))
        _drop_retired()


def _innermost(place: tuple[int, int]) -> _Route | None:
    return next((route for route in reversed(_routes) if route.place == place), None)


@contextlib.contextmanager
def route(pool: int, kind: str, device: int) -> Iterator[None]:
    _check_settings(kind)
    if _cuda().get_allocator_backend() == "pluggable":
        yield  # Every allocation reaches the allocator as it is.
        return

    with _lock:
        inner = _Route(_take_mem_pool(pool, kind, device), device)
        outer = _innermost(inner.place)
        _routes.append(inner)
    try:
        # Releases differ on which of two nested MemPools wins, so only one records.
        if outer:
            outer.end()
        inner.begin()
        yield
    finally:
        inner.end()
        with _lock:
            _routes.remove(inner)
            _idle.setdefault(pool, []).append(inner.mem_pool)
            if outer in _routes and outer:
                outer.begin()
            _drop_retired()
