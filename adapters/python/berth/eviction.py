# SPDX-License-Identifier: MIT
"""What eviction reports, and evictions that run in the background."""

from __future__ import annotations

import contextlib
import ctypes
import select
import threading
from dataclasses import dataclass
from typing import Any

from . import _abi, _arrays, _values, errors
from ._handle import Handle, on_collection
from ._library import lib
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
    for address, size in _arrays.spans(things):
        getattr(lib, "await")(address, size)


def _finish(_pool: Handle, job: Any) -> None:
    with contextlib.suppress(errors.Error):
        lib.job_wait(job)


class Job:
    """From Pool.start_evict(), start_restore() or start_back_up(). Dropping it waits for it."""

    def __init__(self, handle: Handle, job: Any) -> None:
        self._job = job
        self._open = on_collection(self, _finish, handle, job)
        self._lock = threading.Lock()  # keeps the C job while a call uses it
        self._waiting = threading.Lock()
        self._progress = (0, 0)
        self._error: errors.Error | None = None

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
        _arguments = self._open.detach()  # They keep the pool until the job is freed.
        try:
            lib.job_wait(self._job)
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
