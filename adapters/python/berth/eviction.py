# SPDX-License-Identifier: MIT
"""What eviction reports, and evictions that run in the background."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
import select
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _abi, _arrays, _guards, _handle, _values, errors
from ._handle import Handle, on_collection
from ._library import lib, never_free
from ._values import Tier


@dataclass(frozen=True)
class EvictInfo:
    """struct berth_evict_info. `state` is resident, evicting, evicted, restoring or partial."""

    state: str
    backup_node: str | None
    pins: int
    generation: int
    evictions: int
    ram_bytes: int
    pinned_bytes: int
    disk_bytes: int
    discarded_bytes: int
    returned_bytes: int
    io: frozenset[str]
    staging_bytes: int
    present_bytes: int = 0
    absent_bytes: int = 0
    sealed_bytes: int = 0
    file_bytes: int = 0
    copied_bytes: int = 0
    written_bytes: int = 0
    restores: int = 0
    evict_ns: int = 0
    restore_ns: int = 0


@dataclass(frozen=True)
class Want:
    """struct berth_want. With `sleep`, "berth sleep" asks, and nobody waits for room."""

    bytes: int
    priority: int
    sleep: bool


_Wanted: Any = dict(_abi.EvictOpts._fields_)["wanted"]  # type: ignore[arg-type]


def _call_wanted(pool: Any, want: Any, _data: Any) -> None:
    handle = _handle.find(_values.address(pool))
    if callback := handle and handle.wanted:
        sleep = "sleep" in _values.flag_names("WANT", want.contents.flags)
        callback(_values.record(Want, want.contents, sleep=sleep))


def _end_callbacks() -> None:
    """The library's threads must not enter an interpreter that is shutting down."""
    for handle in _handle.known():
        with contextlib.suppress(errors.Error):
            if handle.wanted:
                opts = _values.ask(_abi.EvictOpts, lib.pool_get_evict_opts, handle)
                opts.wanted = _Wanted()
                lib.pool_set_evict_opts(handle, opts)


@functools.cache
def _wanted_for_all() -> Any:
    """One C function serves every pool, since a pool may outlive its objects in Python."""
    atexit.register(_end_callbacks)
    never_free(function := _Wanted(_call_wanted))
    return function


def set_wanted(handle: Handle, opts: Any, callback: Callable[[Want], object] | None) -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"wanted must be a function or None, not a {type(callback).__name__}")
    handle.wanted, opts.wanted = callback, _wanted_for_all() if callback else _Wanted()


def request(tier: Tier, only: Any) -> Any:
    """A struct berth_request for the memory of `only`, or for the whole pool if that is None."""
    result = _abi.Request(tier=_values.enum("TIER", tier))
    if only is not None:
        spans = _arrays.spans(only)
        result.ranges = (_abi.Range * len(spans))(*(_abi.Range(*span) for span in spans))
        result.range_count = len(spans)
    return result


def wait_for(things: Any) -> None:
    """Returns once `things` are present: berth_await(). It takes what Pool.evict(only=) takes.

    They go to the front of a running restore, or else only they are restored.
    """
    _guards.unlock_all()
    await_spans(_arrays.spans(things))


def await_spans(spans: list[tuple[int, int]]) -> None:
    for address, size in spans:
        getattr(lib, "await")(address, size)


def _finish(pool: Handle, job: Any, until_end: contextlib.ExitStack) -> None:
    with until_end:
        until_end.callback(pool.guards.refresh)
        lib.job_wait(job)


def _abandon(*arguments: Any) -> None:
    with contextlib.suppress(errors.Error):
        _finish(*arguments)


class Job:
    """From Pool.start_evict(), start_restore() or start_back_up(). Dropping it waits for it."""

    def __init__(
        self, handle: Handle, job: Any, until_end: contextlib.ExitStack | None = None
    ) -> None:
        self._job = job
        self._open = on_collection(self, _abandon, handle, job, until_end or contextlib.ExitStack())
        self._lock = threading.Lock()  # keeps the C job while a call uses it
        self._waiting = threading.Lock()
        self._progress = (0, 0)
        self._error: errors.Error | None = None
        _jobs.add(self)

    def fileno(self) -> int:
        """Readable once the job has ended, for select() or an event loop. wait() closes it."""
        with self._lock:
            if not self._open.alive:
                raise errors.invalid("the job has been waited for, so it has no descriptor")
            return int(lib.job_fd(self._job))

    def done(self) -> bool:
        with self._lock:
            return not self._open.alive or self._poll(0)

    def _poll(self, milliseconds: int | None) -> bool:
        poller = select.poll()
        poller.register(lib.job_fd(self._job), select.POLLIN)
        return bool(poller.poll(milliseconds))

    def _read_progress(self) -> None:
        done, total = ctypes.c_uint64(), ctypes.c_uint64()
        lib.job_progress(self._job, ctypes.byref(done), ctypes.byref(total))
        self._progress = (done.value, total.value)

    def progress(self) -> tuple[int, int]:
        """Bytes done and bytes in all. The latter is 0 until it is known."""
        with self._lock:
            if self._open.alive:
                self._read_progress()
            return self._progress

    def cancel(self) -> None:
        """Unless it is too late, wait() then raises ECANCELED and the pool is as it was."""
        with self._lock:
            if self._open.alive:
                lib.job_cancel(self._job)

    def _collect(self) -> None:
        self._read_progress()
        finalizer = self._open.detach()
        try:
            if finalizer:
                _finish(*finalizer[2])
        except errors.Error as error:
            self._error = error

    def wait(self) -> None:
        """Raises the job's error, each time. Ctrl-C interrupts the wait, not the job."""
        with self._waiting:
            if self._open.alive:
                self._poll(None)
                with self._lock:
                    self._collect()
        if self._error:
            raise self._error


_jobs: weakref.WeakSet[Job] = weakref.WeakSet()


@atexit.register
def _end_jobs() -> None:
    """A job must not outlive the interpreter, or the driver that it uses."""
    for job in list(_jobs):
        with contextlib.suppress(errors.Error):
            job.cancel()
            job.wait()


os.register_at_fork(after_in_child=_jobs.clear)
