# SPDX-License-Identifier: MIT
"""Sends a thread's PyTorch allocations to the pool of its innermost use() on each GPU.

Libraries hand work to other threads. So a thread that is started inside use(), and a task that is
submitted there to a ThreadPoolExecutor, inherit that use() until it ends.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import _torch_cache, _torch_graphs, _torch_private, _values, _workspace
from ._handle import Handle
from ._library import lib
from ._torch_private import cuda, torch_module
from ._wrapping import wrap

# Transformers reserves room for all of a model on the calling thread, where its workers could not
# use it. This has it load on that thread too.
_SERIAL_LOADS = "HF_DEACTIVATE_ASYNC_LOAD"


class _Route:
    """One open use(). It pins its pool, as PyTorch allocates from a cache without asking Berth."""

    def __init__(self, handle: Handle, kind: str, device: int) -> None:
        self.handle, self.kind, self.device = handle, kind, device
        self.heirs: list[_Recorder] = []
        self.pinned = False

    def pin(self) -> None:
        if not self.pinned:
            lib.pool_pin(self.handle)
            self.pinned = True
            self.handle.guards.hold()

    def unpin(self) -> None:
        """The heirs leave for good, since nothing can make another thread record again."""
        with _torch_cache.lock:
            was_pinned, self.pinned = self.pinned, False
            while self.heirs:
                self.heirs.pop().leave(self)
        if was_pinned:
            self.handle.unpin()


class _Recorder:
    """What one thread records. Only that thread can begin a recording, but any can end one."""

    def __init__(self) -> None:
        self.inherited: list[_Route] = []
        self.routes: list[_Route] = []
        self.recording: dict[_Route, _torch_cache.Cache] = {}
        self.settings = contextlib.ExitStack()  # what holds while the thread has a route

    def innermost(self) -> list[_Route]:
        """Releases differ on which of two nested MemPools wins, so only one records on each GPU."""
        return list({route.device: route for route in (*self.inherited, *self.routes)}.values())

    def leave(self, route: _Route) -> None:
        """Gives up an inherited route. The caller holds the caches' lock."""
        self.inherited.remove(route)
        if route in self.recording:
            self.recording.pop(route).end_recording()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.recorder = _Recorder()


_thread = _Thread()
# The threads with a route, while the package has set _SERIAL_LOADS.
_serial: list[_Recorder] = []


def _stop_recording() -> None:
    with _torch_cache.lock:
        while _thread.recorder.recording:
            _thread.recorder.recording.popitem()[1].end_recording()


def _record_innermost() -> None:
    with _torch_cache.lock:
        _stop_recording()
        for route in _thread.recorder.innermost():
            cache = _torch_graphs.cache_to_record(route.handle.pointer, route.kind, route.device)
            if cache:
                cache.begin_recording()
                _thread.recorder.recording[route] = cache


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Makes this thread's caches idle, and so lets PyTorch empty them and its own."""
    _stop_recording()
    try:
        yield
    finally:
        _record_innermost()


def _make_workspaces() -> None:
    for route in _thread.recorder.innermost():
        with paused():
            _workspace.make(route.device)


def _capturing() -> bool:
    return bool(_thread.recorder.innermost() and cuda().is_current_stream_capturing())


def _set_stream(inner: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
    inner(*arguments, **keywords)
    # A pause in a capture that began unseen would make another cache.
    if not torch_module().compiler.is_dynamo_compiling() and not _capturing():
        _make_workspaces()


def _disinherit(routes: list[_Route]) -> None:
    with _torch_cache.lock:
        for route in routes:
            if _thread.recorder in route.heirs:
                route.heirs.remove(_thread.recorder)
                _thread.recorder.leave(route)


def _run_as_heir(routes: list[_Route], work: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
    recorder = _thread.recorder
    with contextlib.ExitStack() as stack:
        with _torch_cache.lock:
            routes = [each for each in routes if each.pinned and each not in recorder.inherited]
            stack.callback(_disinherit, routes)
            for route in routes:
                node = _values.node(f"{route.kind}{route.device}")
                lib.current_push(node, route.handle)
                stack.callback(lib.current_pop, node)
                route.heirs.append(recorder)
                recorder.inherited.append(route)
            _record_innermost()
        stack.enter_context(_workspace.before_computing(_make_workspaces))
        return work(*args, **kw)


def _start(inner: Callable[..., None], thread: Any) -> None:
    routes = _thread.recorder.innermost()
    if routes and not thread.name.startswith("berth-"):
        thread.run = functools.partial(_run_as_heir, routes, thread.run)
    inner(thread)


def _submit(inner: Callable[..., Any], executor: Any, work: Any, /, *args: Any, **kw: Any) -> Any:
    recorder, routes = _thread.recorder, _thread.recorder.innermost()
    if not routes:
        return inner(executor, work, *args, **kw)
    # A worker that starts now will serve other callers too, so only the task inherits.
    _thread.recorder = _Recorder()
    try:
        return inner(executor, _run_as_heir, routes, work, *args, **kw)
    finally:
        _thread.recorder = recorder


@functools.cache
def _follow_threads_and_streams() -> None:
    wrap(threading.Thread, "start", _start)
    wrap(ThreadPoolExecutor, "submit", _submit)
    wrap(cuda(), "set_stream", _set_stream)


@contextlib.contextmanager
def _loading_serially(recorder: _Recorder) -> Iterator[None]:
    with _torch_cache.lock:
        if _serial or _SERIAL_LOADS not in os.environ:
            _serial.append(recorder)
            os.environ[_SERIAL_LOADS] = "1"
    try:
        yield
    finally:
        with _torch_cache.lock:
            if recorder in _serial:
                _serial.remove(recorder)
                if not _serial:
                    os.environ.pop(_SERIAL_LOADS, None)


def follow_captures() -> None:
    _torch_graphs.follow(paused, _pool_in_use)


def _pool_in_use(device: int) -> int | None:
    routes = _thread.recorder.innermost()
    return next((route.handle.pointer for route in routes if route.device == device), None)


def routes_to(handle: Handle) -> list[_Route]:
    return [route for route in _thread.recorder.routes if route.handle is handle]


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
        # Every allocation reaches the allocator as it is.
        function = ctypes.cast(lib.torch_record_stream, ctypes.c_void_p)
        _torch_private.report_recorded_streams(function.value or 0)
        yield
        return

    follow_captures()
    _follow_threads_and_streams()
    recorder, ours = _thread.recorder, _Route(handle, kind, device)
    # While a MemPool records, PyTorch reports that it is out of memory without emptying its cache.
    if not recorder.routes and _cache_crowds_gpu(device):
        _torch_cache.empty_cache()
    recorder.routes.append(ours)
    try:
        ours.pin()
        if len(recorder.routes) == 1:
            # Autograd's own threads would allocate the gradients outside the pool.
            autograd = torch_module().autograd
            recorder.settings.enter_context(autograd.set_multithreading_enabled(False))
            recorder.settings.enter_context(_loading_serially(recorder))
        _stop_recording()
        _workspace.make(device)
        _record_innermost()
        yield
    finally:
        # The child of a fork has forgotten its parent's routes.
        if recorder is _thread.recorder:
            recorder.routes.remove(ours)
            _record_innermost()
            ours.unpin()
            if not recorder.routes:
                recorder.settings.close()


def _after_fork() -> None:
    _thread.recorder = _Recorder()


os.register_at_fork(after_in_child=_after_fork)
